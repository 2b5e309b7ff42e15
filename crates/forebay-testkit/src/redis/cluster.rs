//! A Redis Cluster of three shards.

use super::server::{Redis, addresses};
use crate::port::Port;
use crate::wait::{eventually_blocking, until};

const SHARDS: [[&str; 2]; 3] = [["0", "5460"], ["5461", "10922"], ["10923", "16383"]];

/// A validity factor of 0 lets a replica take over however far behind it is.
const SETTINGS: [[&str; 2]; 4] = [
    ["--cluster-enabled", "yes"],
    ["--cluster-replica-validity-factor", "0"],
    ["--cluster-allow-replica-migration", "no"],
    ["--repl-ping-replica-period", "1"],
];

/// Three primaries that share the slots evenly, each with a replica or without.
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<Redis>,
    bus_ports: Vec<Port>,
}

impl Cluster {
    /// Starts three primaries.
    pub fn start() -> Self {
        Self::with_args(false, &[])
    }

    /// Starts three primaries and a replica of each, which takes over about 4 seconds after its primary stops.
    pub fn with_replicas() -> Self {
        Self::with_args(true, &[])
    }

    /// Gives every node more arguments, such as `["--requirepass", "secret"]`.
    pub fn with_args(replicas: bool, args: &[&str]) -> Self {
        let count = SHARDS.len() * if replicas { 2 } else { 1 };
        let bus_ports: Vec<Port> = (0..count).map(|_| Port::reserve()).collect();
        // A shorter one would start failovers by itself on a busy machine. With no replicas it could only do harm.
        let timeout = ["--cluster-node-timeout", if replicas { "2000" } else { "60000" }];
        let start = |bus: &Port| {
            Redis::with_args(
                &[SETTINGS.as_flattened(), &timeout, &["--cluster-port", &bus.number.to_string()], args]
                    .concat(),
            )
        };
        let cluster = Self { nodes: bus_ports.iter().map(start).collect(), bus_ports };
        cluster.introduce();
        cluster.attach_replicas();
        cluster.wait_until_healthy();
        cluster
    }

    fn introduce(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            if let Some([first, last]) = SHARDS.get(index) {
                node.run(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
            }
            for (other, bus) in self.nodes[..index].iter().zip(&self.bus_ports) {
                node.run(&[
                    "CLUSTER",
                    "MEET",
                    "127.0.0.1",
                    &other.port().to_string(),
                    &bus.number.to_string(),
                ]);
            }
        }
        let ids: Vec<String> = self.nodes.iter().map(id).collect();
        eventually_blocking("the nodes of the cluster to meet", || {
            self.nodes.iter().map(table).all(|table| ids.iter().all(|id| table.contains(id)))
        });
    }

    fn attach_replicas(&self) {
        let (primaries, replicas) = self.nodes.split_at(SHARDS.len());
        for (primary, replica) in primaries.iter().zip(replicas) {
            replica.run(&["CLUSTER", "REPLICATE", &id(primary)]);
        }
        for (primary, replica) in primaries.iter().zip(replicas) {
            replica.catch_up_with(primary);
        }
        // A primary votes only for a node that it knows to be a replica.
        eventually_blocking("every node to know the replicas", || {
            self.nodes.iter().all(|node| table(node).matches("slave").count() == replicas.len())
        });
    }

    /// Waits until every node that is up says that all slots are served.
    pub fn wait_until_healthy(&self) {
        eventually_blocking("the cluster to be healthy", || {
            self.running().all(|node| node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok"))
        });
    }

    /// The URL, which lists the three first primaries.
    pub fn url(&self) -> String {
        format!("redis+cluster://{}{}", self.nodes[0].credentials(), addresses(&self.nodes[..SHARDS.len()]))
    }

    /// Every node: the three first primaries, then their replicas in the same order.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// The nodes that are up and take themselves for primaries.
    pub fn primaries(&self) -> Vec<&Redis> {
        self.nodes.iter().filter(|node| node.is_primary()).collect()
    }

    /// The primary that serves `key`. Waits until it is up and every running node names it, so after the
    /// primary was killed or frozen this waits for the failover.
    pub fn primary_of(&self, key: &str) -> &Redis {
        let slot = self.slot(key);
        until("the cluster to agree on a primary that is up", || {
            let owners: Vec<_> = self.running().map(|node| owner(&table(node), slot)).collect();
            self.running().find(|node| owners.iter().all(|&owner| owner == Some(node.port())))
        })
    }

    /// The other node of the shard that serves `key`.
    pub fn replica_of(&self, key: &str) -> &Redis {
        let primary = self.primary_of(key).port();
        let index = self.nodes.iter().position(|node| node.port() == primary).expect("one of the nodes");
        assert!(self.nodes.len() > SHARDS.len(), "start the cluster with Cluster::with_replicas");
        &self.nodes[(index + SHARDS.len()) % self.nodes.len()]
    }

    /// Promotes the replica of `key`'s shard while its primary runs, and returns it.
    pub fn failover(&self, key: &str) -> &Redis {
        let replica = self.replica_of(key);
        replica.run(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
        eventually_blocking("the promotion", || self.primary_of(key).port() == replica.port());
        replica
    }

    /// Moves the slot of `key`, with its keys, to the primary `to`.
    pub fn move_slot(&self, key: &str, to: &Redis) {
        self.move_slot_with(key, to, || ());
    }

    /// As [`move_slot`](Self::move_slot), calling `midway` when the keys have moved and the slot has not,
    /// which is when the old primary answers `ASK`.
    pub fn move_slot_with(&self, key: &str, to: &Redis, midway: impl FnOnce()) {
        let (from, slot) = (self.primary_of(key), self.slot(key).to_string());
        to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
        from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
        loop {
            let keys: Vec<Vec<u8>> = from.query(&["CLUSTER", "GETKEYSINSLOT", &slot, "1000"]);
            if keys.is_empty() {
                break;
            }
            let mut migrate = redis::cmd("MIGRATE");
            migrate.arg(("127.0.0.1", to.port(), "", 0, 60_000, "REPLACE"));
            migrate.arg(to.password().map(|password| ("AUTH", password))).arg("KEYS").arg(keys);
            migrate.exec(&mut from.connect()).expect("migrate the slot's keys");
        }
        midway();
        for node in [to, from] {
            node.run(&["CLUSTER", "SETSLOT", &slot, "NODE", &id(to)]);
        }
        eventually_blocking("every node to see the move", || self.primary_of(key).port() == to.port());
    }

    fn slot(&self, key: &str) -> u16 {
        self.running().next().expect("a running node").query(&["CLUSTER", "KEYSLOT", key])
    }

    fn running(&self) -> impl Iterator<Item = &Redis> {
        self.nodes.iter().filter(|node| node.is_up())
    }
}

fn id(node: &Redis) -> String {
    node.query(&["CLUSTER", "MYID"])
}

fn table(node: &Redis) -> String {
    node.query(&["CLUSTER", "NODES"])
}

/// The port of the node that has `slot`. A line is `id host:port@bus`, six more fields, and ranges of slots.
fn owner(table: &str, slot: u16) -> Option<u16> {
    let holds = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&slot))
    };
    let line = table.lines().find(|line| line.split(' ').skip(8).any(holds))?;
    line.split([':', '@']).nth(1)?.parse().ok()
}
