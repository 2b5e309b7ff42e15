//! One deployment under test: three nodes, a Redis of some topology, and a database with its replica.

pub(crate) mod database;
pub(crate) mod node;
pub(crate) mod redis;

use std::sync::atomic::{AtomicBool, AtomicU32};

use forebay_testkit::eventually_blocking;
use parking_lot::Mutex;

use self::database::Databases;
use self::node::Node;
use self::redis::{Deployment, Reign, Topology};
use crate::Options;
use crate::clients::keys::Keys;
use crate::history::{Recorder, Time, What, seconds};
use crate::report::Tally;

pub(crate) const NAMESPACE: &str = "torture";

pub(crate) struct World<'a> {
    pub(crate) options: &'a Options,
    pub(crate) topology: Topology,
    pub(crate) nodes: [Node<'a>; 3],
    pub(crate) redis: Deployment,
    pub(crate) databases: Databases,
    pub(crate) history: Recorder,
    pub(crate) tally: Tally,
    /// By table.
    pub(crate) keys: [Keys; 3],
    /// Counts erasures, after which those who write behind take new keys.
    pub(crate) erasures: AtomicU32,
    pub(crate) stopping: AtomicBool,
    /// The primaries of Redis, as they were at this time or later.
    reign: Mutex<(Time, Reign)>,
}

impl<'a> World<'a> {
    pub(crate) fn start(options: &'a Options, topology: Topology) -> Self {
        let (redis, databases) = (Deployment::start(topology), Databases::start());
        let nodes = std::array::from_fn(|index| Node::start(options, index, &redis, &databases));
        let feed = |node: &Node| Some(node.stats()?["feeds"][0]["id"].as_str()?.to_owned());
        eventually_blocking("the nodes to share a feed, and so a follower", || {
            nodes.iter().all(|node| feed(node).is_some_and(|id| Some(id) == feed(&nodes[0])))
        });
        Self {
            options,
            topology,
            nodes,
            reign: Mutex::new((0, redis.settle())),
            redis,
            databases,
            history: Recorder::new(),
            tally: Tally::default(),
            keys: Default::default(),
            erasures: 0.into(),
            stopping: false.into(),
        }
    }

    /// Waits for Redis to settle. It also fails over unasked, so the history goes by what is found.
    pub(crate) fn settle(&self) {
        let found = (self.history.now(), self.redis.settle());
        let mut known = self.reign.lock();
        if found.1.succeeds(&known.1) {
            self.say("  Redis has failed over");
            self.history.record(known.0, What::Failover);
        }
        *known = found;
    }

    /// Says what is happening, on the history's clock.
    pub(crate) fn say(&self, text: impl std::fmt::Display) {
        println!("{:<8} {:>10}  {text}", self.topology, seconds(self.history.now()));
    }
}
