//! Faults on the nodes' links.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use forebay_testkit::{Gate, Proxy};

use super::Nemesis;
use crate::report::LOST_REPLIES;

/// Requests whose replies matter most: scripts, deletes, the queue, and commits.
const REDIS_REQUESTS: [&str; 4] = ["EVALSHA", "DEL", "push", "trim"];
const COMMIT: &str = "COMMIT";

pub(super) fn one_way(link: &Proxy, random: &mut Rng) {
    if random.bool() { link.blackhole_requests() } else { link.blackhole_replies() }
}

/// A round trip takes up to a little over the Redis timeout.
pub(super) fn slow(link: &Proxy, random: &mut Rng) {
    link.delay(Duration::from_millis(random.u64(20..600)));
}

impl<'a> Nemesis<'a> {
    /// Breaks the links of one node or all: to Redis, one of its servers, the database, or everything.
    pub(super) fn break_links(&mut self, harm: impl Fn(&Proxy, &mut Rng)) {
        let nodes =
            if self.random.u8(..3) == 0 { &self.world.nodes[..] } else { std::slice::from_ref(self.node()) };
        let servers = nodes[0].redis_links.len();
        let server = self.random.usize(..servers);
        let choices = [0..servers, 0..servers, server..server + 1, servers..servers + 1, 0..servers + 1];
        let chosen = choices[self.random.usize(..choices.len())].clone();
        let indexes = Vec::from_iter(nodes.iter().map(|node| node.index));
        self.world
            .say(format_args!("  links {chosen:?} of nodes {indexes:?}, where {servers} is to the database"));
        let links =
            Vec::from_iter(nodes.iter().flat_map(|node| node.links().take(chosen.end).skip(chosen.start)));
        links.iter().for_each(|link| harm(link, &mut self.random));
        self.linger();
        links.iter().for_each(|link| link.heal());
    }

    /// The request is carried out, and its connection closes in place of the reply.
    pub(super) fn lose_replies(&mut self) {
        let mut gates: Vec<Gate> = Vec::new();
        for _ in 0..12 {
            let node = self.node();
            let request = REDIS_REQUESTS[self.random.usize(..REDIS_REQUESTS.len())];
            gates.extend(node.redis_links.iter().map(|link| link.lose_reply_to(request)));
            gates.push(node.database_link.lose_reply_to(COMMIT));
            self.pause(100..400);
        }
        self.world.nodes.iter().flat_map(|node| node.links()).for_each(Proxy::disarm);
        self.world.tally.add(LOST_REPLIES, gates.iter().map(Gate::arrivals).sum());
    }

    /// Each node in turn is far from the database and near Redis, so that invalidations overtake its loads.
    pub(super) fn slow_loads(&mut self) {
        for node in &self.world.nodes {
            node.database_link.delay(Duration::from_millis(self.random.u64(40..200)));
            sleep(Duration::from_secs(2));
            node.database_link.heal();
        }
    }
}
