//! Crowds, and what the database says it was sent for them.

use std::collections::BTreeSet;
use std::thread::{self, ScopedJoinHandle, sleep};
use std::time::{Duration, Instant};

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::Nemesis;
use crate::clients::session::{PATIENT, Session, listed};
use crate::history::{Key, What};
use crate::report::SHED;
use crate::wire::Wire;
use crate::world::database::{CROWD, block_on};
use crate::world::node::Node;

/// Within this time no request to Redis times out, and no lease lapses.
const CALM: Duration = Duration::from_secs(1);
const FLOOD: u32 = 80;
/// Far more than the waits that the limits allow a request.
const FLOOD_PATIENCE: Duration = Duration::from_secs(40);

impl Nemesis<'_> {
    /// Keys that nobody has read, none of which is part of another.
    fn fresh_keys(&mut self, count: u32) -> Vec<Key> {
        let first = self.random.u32(100_000_000..900_000_000);
        (first..first + count).collect()
    }

    /// G4 holds only while Redis is in reach. So a stampede counts if it was quick and no node complained, and is
    /// tried again if not.
    pub(super) fn stampede(&mut self) {
        let (world, primary) = (self.world, self.world.databases.primary());
        let complaints = || world.nodes.each_ref().map(|node| node.process.log().len());
        let has_redis = |node: &Node| node.stats().is_some_and(|stats| stats["redis_fault"].is_null());
        for _ in 0..5 {
            let keys = self.fresh_keys(40);
            let rows = keys.iter().step_by(2).map(|key| format!("({key}, 1)")).collect::<Vec<_>>().join(",");
            block_on(primary.run(&format!("INSERT INTO shop.{CROWD} VALUES {rows}")));
            let (before, log) = (complaints(), block_on(primary.log_statements()));
            let ready = Session::to_each(world, PATIENT).iter_mut().all(Session::sync)
                && world.nodes.iter().all(has_redis);
            let (began, start) = (world.history.now(), Instant::now());
            let answered = self.rush(&keys);
            let calm = ready && answered && start.elapsed() < CALM && complaints() == before;
            block_on(primary.run("SET GLOBAL general_log = 0"));
            if calm {
                let keys_of = |sql: &String| {
                    Vec::from_iter(keys.iter().copied().filter(|key| sql.contains(&key.to_string())))
                };
                let mut statements: Vec<_> = block_on(log.all()).iter().map(keys_of).collect();
                statements.retain(|keys| !keys.is_empty());
                return world.history.record(began, What::Stampede { keys, statements });
            }
        }
    }

    /// Three clients of each node read the keys at once, while loads take long enough to overlap.
    fn rush(&self, keys: &[Key]) -> bool {
        let (world, command) = (self.world, &format!("MGET{}", listed(&format!(" {CROWD}:"), keys)));
        world.nodes.iter().for_each(|node| node.database_link.delay(Duration::from_millis(10)));
        let answered = thread::scope(|scope| {
            let sessions = (0..3).flat_map(|_| Session::to_each(world, PATIENT));
            let clients =
                Vec::from_iter(sessions.map(|mut session| scope.spawn(move || session.command(command))));
            clients.into_iter().all(|client| client.join().expect("a client").is_some())
        });
        world.nodes.iter().for_each(|node| node.database_link.heal());
        answered
    }

    /// G5: a table stays locked until a node has failed far more reads and writes of it than it may send.
    pub(super) fn flood(&mut self) {
        let (world, node, keys) = (self.world, self.node(), self.fresh_keys(FLOOD));
        let (began, endpoint) = (world.history.now(), node.endpoint());
        let mut connection = block_on(world.databases.primary().connect());
        block_on(connection.query_drop(format!("LOCK TABLES shop.{CROWD} WRITE"))).expect("lock the table");
        let ask = |key: Key| {
            let command = match key % 4 {
                0 => format!("GET {CROWD}:{key}"),
                _ => format!("HSET {CROWD}:{key} version 2"),
            };
            Wire::connect(endpoint.resp, FLOOD_PATIENCE)
                .and_then(|mut wire| wire.command(&command))
                .ok()?
                .err()
        };
        let (running, errors) = thread::scope(|scope| {
            let clients = Vec::from_iter(keys.iter().map(|&key| scope.spawn(move || ask(key))));
            let (mut most, mut earlier) = (0, BTreeSet::new());
            while !clients.iter().all(ScopedJoinHandle::is_finished) {
                // The list is no snapshot, but those in two lists were all running in between.
                let now = blocked(&mut connection, node);
                most = most.max(now.intersection(&earlier).count());
                earlier = now;
                sleep(Duration::from_millis(50));
            }
            (most, Vec::from_iter(clients.into_iter().filter_map(|client| client.join().expect("a client"))))
        });
        block_on(connection.disconnect()).expect("unlock the table");
        world.tally.add(SHED, errors.iter().filter(|error| error.starts_with("-OVERLOADED")).count());
        world.say(format_args!("  at most {running} statements ran"));
        world
            .history
            .record(began, What::Flood { node: endpoint.id, running, unanswered: keys.len() - errors.len() });
    }
}

/// The node's connections that wait for the table.
fn blocked(connection: &mut Conn, node: &Node) -> BTreeSet<u64> {
    let sql = format!(
        "SELECT ID FROM information_schema.PROCESSLIST WHERE USER = 'node{}' AND COMMAND <> 'Killed' \
         AND STATE = 'Waiting for table metadata lock'",
        node.index
    );
    block_on(connection.query(sql)).expect("list the connections").into_iter().collect()
}
