//! A client that writes keys of its own in one way, and reads each write back from the node that took it.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::keys::{SLOTS, busy_slot};
use super::session::{Protocol, Session};
use crate::history::{Cache, Key, NodeId, Table, Version, What, Write};
use crate::world::World;
use crate::world::database::Sql;

/// Short enough that writes go on through the other nodes while one is frozen.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    /// Plain SQL, which the binlog tells of.
    Sql,
    Through,
    /// Plain SQL, then an invalidation or a clear.
    Aside,
    Behind,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Put,
    Update,
    Increment,
    Delete,
}

#[derive(Clone, Copy)]
struct Owned {
    key: Key,
    version: Version,
    exists: bool,
    /// It is only added to, so that no later write covers up one that was lost or repeated.
    is_counter: bool,
}

pub(super) struct Writer<'a> {
    world: &'a World<'a>,
    way: Way,
    table: Table,
    slots: Range<usize>,
    owned: [Option<Owned>; SLOTS],
    erasures: u32,
    sessions: [Session<'a>; 3],
    sql: Sql,
}

impl<'a> Writer<'a> {
    pub(super) fn new(world: &'a World, way: Way) -> Self {
        let (table, slots) = match way {
            Way::Sql => (Table::Followed, 0..SLOTS / 2),
            Way::Through => (Table::Followed, SLOTS / 2..SLOTS),
            Way::Aside => (Table::Called, 0..SLOTS),
            Way::Behind => (Table::Queued, 0..SLOTS),
        };
        let (sessions, sql) = (Session::to_each(world, TIMEOUT), world.databases.client());
        Self { world, way, table, slots, owned: [None; SLOTS], erasures: 0, sessions, sql }
    }

    /// Writes a key once or a few times. A later write of a burst overtakes the loads that an earlier one set off.
    pub(super) fn step(&mut self, random: &mut Rng) {
        let erasures = self.world.erasures.load(Relaxed);
        if self.way == Way::Behind && std::mem::replace(&mut self.erasures, erasures) != erasures {
            self.owned = [None; SLOTS];
        }
        let slot = self.slots.start + busy_slot(random, self.slots.len());
        let mut owned = self.owned[slot].take().filter(|_| random.u8(..30) > 0).unwrap_or_else(|| {
            let key = self.world.keys[self.table as usize].take(slot);
            Owned { key, version: 0, exists: false, is_counter: random.bool() }
        });
        loop {
            if !self.write(&mut owned, random) {
                return;
            }
            if random.bool() {
                break;
            }
            sleep(Duration::from_millis(random.u64(..250)));
        }
        self.owned[slot] = Some(owned);
    }

    /// False if the outcome is in doubt.
    fn write(&mut self, owned: &mut Owned, random: &mut Rng) -> bool {
        let verb = match owned {
            Owned { exists: false, .. } => Verb::Put,
            Owned { is_counter: true, .. } => Verb::Increment,
            _ => [Verb::Put, Verb::Update, Verb::Update, Verb::Increment, Verb::Delete][random.usize(..5)],
        };
        let (index, key, version) = (random.usize(..3), owned.key, owned.version + 1);
        let began = self.world.history.now();
        let sent = match self.way {
            Way::Sql | Way::Aside => self.by_sql(verb, key, version),
            Way::Through | Way::Behind => self.by_node(index, verb, (key, version), random),
        };
        let Some((node, acknowledged)) = sent else { return true };
        let (table, deletes) = (self.table, verb == Verb::Delete);
        self.world
            .history
            .record(began, What::Write(Write { table, key, version, deletes, node, acknowledged }));
        (owned.version, owned.exists) = (version, !deletes);
        if acknowledged {
            self.follow_up(index, key, random);
        }
        acknowledged
    }

    fn follow_up(&mut self, index: usize, key: Key, random: &mut Rng) {
        let (session, table) = (&mut self.sessions[index], self.table);
        let mut synced = false;
        match (self.way, random.u8(..50)) {
            (Way::Aside, 0) => _ = session.invalidate(table, None),
            (Way::Aside, _) | (Way::Sql, 0..10) => _ = session.invalidate(table, Some(key)),
            (Way::Sql, 10..25) => synced = true,
            _ => {}
        }
        if random.u8(..4) > 0 {
            session.read(Cache::Of(table), &[key], synced, random);
        }
    }

    /// `None` if nothing was sent.
    fn by_sql(&mut self, verb: Verb, key: Key, version: Version) -> Option<(Option<NodeId>, bool)> {
        let table = self.table.name();
        let sql = match verb {
            Verb::Put => format!("REPLACE INTO {table} (id, version) VALUES ({key}, {version})"),
            Verb::Update => format!("UPDATE {table} SET version = {version} WHERE id = {key}"),
            Verb::Increment => format!("UPDATE {table} SET version = version + 1 WHERE id = {key}"),
            Verb::Delete => format!("DELETE FROM {table} WHERE id = {key}"),
        };
        self.sql.connect().then(|| (None, self.sql.query::<u8>(&sql).is_some()))
    }

    fn by_node(
        &mut self,
        index: usize,
        verb: Verb,
        (key, version): (Key, Version),
        random: &mut Rng,
    ) -> Option<(Option<NodeId>, bool)> {
        let (session, cache) = (&mut self.sessions[index], self.table.name());
        let protocol = if random.bool() { Protocol::Redis } else { Protocol::Http };
        let node = session.connect(protocol)?;
        let (path, row) = (format!("/v1/rows/{cache}/{key}"), format!(r#"{{"version":{version}}}"#));
        let (command, line, body) = match verb {
            Verb::Put => (format!("SET {cache}:{key} '{row}'"), format!("PUT {path}"), row.as_str()),
            Verb::Update => {
                (format!("HSET {cache}:{key} version {version}"), format!("PATCH {path}"), row.as_str())
            }
            Verb::Increment => (
                format!("HINCRBY {cache}:{key} version 1"),
                format!("POST {path}/increment"),
                r#"{"version":1}"#,
            ),
            Verb::Delete => (format!("FB.DELETE {cache}:{key}"), format!("DELETE {path}"), ""),
        };
        let done = session.call(protocol, |wire| {
            Ok(match protocol {
                Protocol::Redis => wire.command(&command)?.is_ok(),
                Protocol::Http => {
                    wire.request(&line, "Content-Type: application/json\r\n", body)?.status < 300
                }
            }
            .then_some(()))
        });
        Some((Some(node), done.is_some()))
    }
}
