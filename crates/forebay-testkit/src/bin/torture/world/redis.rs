//! Redis in each of its topologies, behind one face.

use std::fmt;

use forebay_testkit::{Cluster, Redis, Sentinel, eventually_blocking};

/// What write-behind needs of Redis 7.0 by default.
const DURABLE: [&str; 4] = ["--appendonly", "yes", "--appendfsync", "always"];
/// Keys in the slots of the log and of the write queue.
pub(crate) const LOG: &str = "torture:fb1:{torture}:log";
pub(crate) const QUEUE: &str = "{queued}";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Topology {
    Single,
    Sentinel,
    Cluster,
}

impl fmt::Display for Topology {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

pub(crate) enum Deployment {
    Single(Box<Redis>),
    Sentinel(Box<Sentinel>),
    Cluster(Cluster),
}

/// Who the primaries are: each one's port, the id of its process, and its replication id.
pub(crate) struct Reign(Vec<(u16, Option<String>, Option<String>)>);

impl Reign {
    /// Whether a replica was promoted in between. A primary that only restarted was not.
    pub(crate) fn succeeds(&self, earlier: &Self) -> bool {
        let goes_on = |(port, run, id): &(_, _, _)| {
            earlier.0.iter().any(|old| old.0 == *port && (old.1 != *run || old.2 == *id))
        };
        !self.0.iter().all(goes_on)
    }
}

impl Deployment {
    pub(super) fn start(topology: Topology) -> Self {
        match topology {
            Topology::Single => Self::Single(Redis::with_args(&DURABLE).into()),
            Topology::Sentinel => Self::Sentinel(Sentinel::with_args(&DURABLE).into()),
            Topology::Cluster => Self::Cluster(Cluster::with_args(true, &DURABLE)),
        }
    }

    pub(super) fn url(&self) -> String {
        match self {
            Self::Single(redis) => redis.url(),
            Self::Sentinel(sentinel) => sentinel.url(),
            Self::Cluster(cluster) => cluster.url(),
        }
    }

    /// The servers that hold data.
    pub(crate) fn stores(&self) -> &[Redis] {
        match self {
            Self::Single(redis) => std::slice::from_ref(redis),
            Self::Sentinel(sentinel) => sentinel.nodes(),
            Self::Cluster(cluster) => cluster.nodes(),
        }
    }

    /// Those, and the Sentinels.
    pub(crate) fn servers(&self) -> Vec<&Redis> {
        let sentinels = if let Self::Sentinel(sentinel) = self { sentinel.sentinels() } else { &[] };
        self.stores().iter().chain(sentinels).collect()
    }

    pub(crate) fn primaries(&self) -> Vec<&Redis> {
        self.stores().iter().filter(|store| store.is_primary()).collect()
    }

    /// After a primary was killed or frozen, this waits for the failover.
    pub(crate) fn primary_of(&self, key: &str) -> &Redis {
        match self {
            Self::Single(redis) => redis,
            Self::Sentinel(sentinel) => sentinel.primary(),
            Self::Cluster(cluster) => cluster.primary_of(key),
        }
    }

    /// The other server of a primary's or a replica's shard.
    pub(crate) fn partner(&self, store: &Redis) -> &Redis {
        let stores = self.stores();
        let index = stores.iter().position(|known| known.port() == store.port()).expect("a store");
        &stores[(index + stores.len() / 2) % stores.len()]
    }

    /// Waits until each shard has one primary that all agree on, and a replica that keeps up with it.
    pub(crate) fn settle(&self) -> Reign {
        let shards = self.stores().len() / 2;
        eventually_blocking("Redis to settle", || {
            if let Self::Sentinel(sentinel) = self {
                // A server that restarts takes itself for a primary, until the Sentinels get round to it.
                let primary = sentinel.primary();
                if self.partner(primary).is_primary() {
                    self.partner(primary).run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
                }
            }
            let has_replica = |primary: &&Redis| {
                primary.info("slave0").is_some_and(|replica| replica.contains("state=online"))
                    && self.partner(primary).info("master_link_status").is_some_and(|link| link == "up")
            };
            shards == 0 || self.primaries().into_iter().filter(has_replica).count() == shards
        });
        if let Self::Cluster(cluster) = self {
            cluster.wait_until_healthy();
        }
        let describe =
            |primary: &Redis| (primary.port(), primary.info("run_id"), primary.info("master_replid"));
        Reign(self.primaries().into_iter().map(describe).collect())
    }
}
