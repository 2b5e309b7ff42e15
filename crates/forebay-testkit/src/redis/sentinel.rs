//! A primary and a replica under three Sentinels.

use std::collections::HashMap;

use super::server::{Redis, addresses};
use crate::wait::{eventually_blocking, until};

/// A primary, a replica and three Sentinels, which fail over about 3 seconds after the primary stops.
#[derive(Debug)]
pub struct Sentinel {
    sentinels: [Redis; 3],
    nodes: [Redis; 2],
}

impl Sentinel {
    /// The name under which the Sentinels know the primary.
    pub const SERVICE: &str = "main";

    /// Starts the servers, and waits until a failover would succeed.
    pub fn start() -> Self {
        Self::with_args(&[])
    }

    /// As [`start`](Self::start), for a test that stops no server: however busy the machine, no failover begins unasked.
    pub fn steady() -> Self {
        let this = Self::start();
        for sentinel in &this.sentinels {
            sentinel.run(&["SENTINEL", "SET", Self::SERVICE, "down-after-milliseconds", "60000"]);
        }
        this
    }

    /// Gives the primary and the replica more arguments, such as `["--requirepass", "secret"]`.
    pub fn with_args(args: &[&str]) -> Self {
        let nodes = [Redis::with_args(args), Redis::with_args(args)];
        let [primary, replica] = &nodes;
        replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
        replica.catch_up_with(primary);

        let config = config(primary);
        let this = Self { sentinels: std::array::from_fn(|_| Redis::sentinel(&config)), nodes };
        for sentinel in &this.sentinels {
            // A Sentinel that was short of CPU for 2 seconds would otherwise do nothing for 30.
            sentinel.run(&["SENTINEL", "DEBUG", "TILT-PERIOD", "1000"]);
            eventually_blocking("the Sentinels to find each other and the replica", || {
                let state = state(sentinel);
                state["num-other-sentinels"] == "2" && state["num-slaves"] == "1"
            });
        }
        this
    }

    /// The URL, which lists every Sentinel.
    pub fn url(&self) -> String {
        let credentials = self.nodes[0].credentials();
        format!("redis+sentinel://{credentials}{}/{}", addresses(&self.sentinels), Self::SERVICE)
    }

    /// The Sentinels themselves.
    pub fn sentinels(&self) -> &[Redis] {
        &self.sentinels
    }

    /// The two servers that hold data. The first starts as the primary.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// The primary. Waits until it is up and every running Sentinel names it, so after the primary was
    /// killed or frozen this waits for the failover.
    pub fn primary(&self) -> &Redis {
        until("the Sentinels to agree on a primary that is up", || {
            self.nodes.iter().find(|node| node.is_primary() && self.all_name(node))
        })
    }

    /// The server that is not the [`primary`](Self::primary).
    pub fn replica(&self) -> &Redis {
        &self.nodes[usize::from(self.primary().port() == self.nodes[0].port())]
    }

    /// Promotes the replica while the primary runs, and returns it once the old primary follows it.
    pub fn failover(&self) -> &Redis {
        let (old, new) = (self.primary(), self.replica());
        self.begin_failover();
        eventually_blocking("the promotion", || new.is_primary() && self.all_name(new));
        // The Sentinels would do this themselves, some 10 seconds later.
        old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
        new
    }

    /// Has a Sentinel promote the replica. The old primary goes on taking writes for some 10 seconds.
    pub fn begin_failover(&self) {
        let sentinel = self.sentinels.iter().find(|sentinel| sentinel.is_up()).expect("a running Sentinel");
        eventually_blocking("a Sentinel to begin the failover", || {
            redis::cmd("SENTINEL").arg("FAILOVER").arg(Self::SERVICE).exec(&mut sentinel.connect()).is_ok()
        });
    }

    fn all_name(&self, node: &Redis) -> bool {
        let mut running = self.sentinels.iter().filter(|sentinel| sentinel.is_up());
        running.all(|sentinel| {
            let state = state(sentinel);
            state["port"] == node.port().to_string() && !state["flags"].contains("failover_in_progress")
        })
    }
}

fn state(sentinel: &Redis) -> HashMap<String, String> {
    sentinel.query(&["SENTINEL", "MASTER", Sentinel::SERVICE])
}

/// A shorter `down-after-milliseconds` would start failovers by itself on a busy machine.
fn config(primary: &Redis) -> String {
    let (service, port) = (Sentinel::SERVICE, primary.port());
    let password = primary.password().map(|password| format!("sentinel auth-pass {service} {password:?}\n"));
    format!(
        "sentinel monitor {service} 127.0.0.1 {port} 2\n\
         sentinel down-after-milliseconds {service} 2000\n\
         sentinel failover-timeout {service} 4000\n{}",
        password.unwrap_or_default()
    )
}
