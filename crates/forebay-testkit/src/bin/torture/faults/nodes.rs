//! Faults of the nodes themselves.

use forebay_testkit::eventually_blocking;

use super::Nemesis;
use crate::report::{FOLLOWERS, WRONG_CLOCKS};
use crate::world::node::{Node, SKEWED};

impl<'a> Nemesis<'a> {
    pub(super) fn node(&mut self) -> &'a Node<'a> {
        &self.world.nodes[self.random.usize(..3)]
    }

    /// Most often the follower.
    fn victim(&mut self) -> &'a Node<'a> {
        let follows = |node: &&Node| node.stats().is_some_and(|stats| stats["feeds"][0]["following"] == true);
        let (any, aims) = (self.node(), self.random.u8(..4) > 0);
        let follower = self.world.nodes.iter().filter(|_| aims).find(follows);
        self.world.tally.add(FOLLOWERS, follower.is_some().into());
        let node = follower.unwrap_or(any);
        self.world.say(format_args!("  node {}", node.index));
        node
    }

    pub(super) fn kill_node(&mut self) {
        let node = self.victim();
        node.process.kill();
        self.linger();
        node.restart(node.endpoint().has_twin);
    }

    pub(super) fn freeze_node(&mut self) {
        let node = self.victim();
        node.process.freeze();
        self.linger();
        node.process.thaw();
    }

    /// The clock jumps, and stays wrong through the faults that follow.
    pub(super) fn set_clock(&mut self) {
        let (skewed, other) = (&self.world.nodes[SKEWED], &self.world.nodes[0]);
        let hour = |node: &Node| node.get("/healthz")?.date.get(17..19)?.parse::<i32>().ok();
        let lead = || Some((hour(skewed)? - hour(other)?).rem_euclid(24));
        let (offset, expected) = if lead() == Some(1) { ("-1h", 23) } else { ("+1h", 1) };
        skewed.set_clock(offset);
        eventually_blocking("the node to show the wrong time", || lead() == Some(expected));
        self.world.tally.add(WRONG_CLOCKS, 1);
        self.linger();
    }

    /// One node has one more cache for a while, and so other watches than the follower's.
    pub(super) fn deploy(&mut self) {
        let node = self.node();
        for has_twin in [true, false] {
            node.process.terminate();
            node.process.wait();
            node.restart(has_twin);
            if has_twin {
                self.outlast_staleness();
            }
        }
    }
}
