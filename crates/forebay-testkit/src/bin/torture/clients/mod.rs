//! The clients, each a thread that keeps to a pace and records what it sees.

mod holder;
pub(crate) mod keys;
pub(crate) mod session;
mod writer;

use std::iter::repeat_n;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Scope, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use forebay_testkit::eventually_blocking;

use self::session::Session;
use self::writer::{Way, Writer};
use crate::history::{Cache, Key, Table, Version, What, Write};
use crate::world::World;
use crate::world::database::{Sql, block_on};
use crate::world::node::Node;

/// How many of a table's latest keys most reads take, and how many the bulk readers do.
const FEW: u32 = 12;
const MANY: u32 = 400;

/// Starts every client. They end soon after [`World::stopping`] is set.
pub(crate) fn start<'s>(world: &'s World, scope: &'s Scope<'s, '_>, seeds: &mut Rng) {
    Table::ALL.into_iter().for_each(|table| populate(world, table));
    let mut every = |millis: u64, mut step: Box<dyn FnMut(&mut Rng) + Send + 's>| {
        let mut random = seeds.fork();
        scope.spawn(move || {
            while !world.stopping.load(Relaxed) {
                step(&mut random);
                sleep(Duration::from_millis(random.u64(..2 * millis)));
            }
        });
    };
    for node in &world.nodes {
        // These give up early, so that a frozen node wakes to a request that is not much older than the freeze's end.
        let bulk = if node.endpoint().strict { world.options.bulk_readers } else { 0 };
        for (pause, recent) in repeat_n((15, MANY), bulk).chain([(80, FEW)]) {
            let mut session = Session::new(world, node, Duration::from_millis(1500));
            every(
                pause,
                Box::new(move |random| read_many(world, &mut session, (node, recent), false, random)),
            );
        }
        let mut session = Session::new(world, node, session::PATIENT);
        every(500, Box::new(move |random| read_many(world, &mut session, (node, FEW), true, random)));
        let mut session = Session::new(world, node, session::PATIENT);
        every(
            100,
            Box::new(move |random| {
                let cache = any_cache(node, random);
                session.read(cache, &[world.keys[cache.table() as usize].pick(random)], false, random);
            }),
        );
        every(6000, Box::new(move |random| holder::hold(world, node, random)));
    }
    for way in [Way::Sql, Way::Through, Way::Aside, Way::Behind] {
        let mut writer = Writer::new(world, way);
        every(250, Box::new(move |random| writer.step(random)));
    }
    let mut sessions = Session::to_each(world, session::PATIENT);
    let mut sql = world.databases.client();
    every(
        700,
        Box::new(move |random| {
            let session = &mut sessions[random.usize(..3)];
            if random.bool() {
                session.flush()
            } else {
                session.sync()
            };
            let table = Table::ALL[random.usize(..6).min(Table::Queued as usize)];
            select(world, &mut sql, table, &world.keys[table as usize].in_play(FEW));
        }),
    );
}

/// Writes rows that never change, and so must never be missing.
fn populate(world: &World, table: Table) {
    let (keys, began) = (world.keys[table as usize].reserve(MANY), world.history.now());
    let rows = keys.iter().map(|key| format!("({key}, 1)")).collect::<Vec<_>>().join(",");
    block_on(world.databases.primary().run(&format!("INSERT INTO shop.{} VALUES {rows}", table.name())));
    for key in keys {
        let write = Write { table, key, version: 1, deletes: false, node: None, acknowledged: true };
        world.history.record(began, What::Write(write));
    }
    let mut session = Session::new(world, &world.nodes[0], session::PATIENT);
    eventually_blocking("the first clear", || session.invalidate(table, None) && session.flush());
}

fn any_cache(node: &Node, random: &mut Rng) -> Cache {
    let count = Table::ALL.len() + usize::from(node.endpoint().has_twin);
    Table::ALL.get(random.usize(..count)).map_or(Cache::Twin, |&table| Cache::Of(table))
}

fn read_many(
    world: &World,
    session: &mut Session,
    (node, recent): (&Node, u32),
    synced: bool,
    random: &mut Rng,
) {
    let cache = any_cache(node, random);
    let (keys, began) = (world.keys[cache.table() as usize].in_play(recent), Instant::now());
    let answered = session.read(cache, &keys, synced, random);
    // Failing in bulk would only take the machine from the other clients.
    if recent == MANY && !answered {
        sleep(began.elapsed().max(Duration::from_millis(500)));
    }
}

/// Reads rows from the primary.
fn select(world: &World, sql: &mut Sql, table: Table, keys: &[Key]) -> bool {
    let list = keys.iter().map(Key::to_string).collect::<Vec<_>>().join(",");
    let began = world.history.now();
    sql.connect();
    let found = sql
        .query::<(Key, Version)>(&format!("SELECT id, version FROM {} WHERE id IN ({list})", table.name()));
    let Some(found) = found else { return false };
    let rows =
        keys.iter().map(|&key| (key, found.iter().find(|row| row.0 == key).map(|row| row.1))).collect();
    world.history.record(began, What::Stored { table, rows });
    true
}

/// Once the clients have stopped: flushes, and reads every key that was ever used from the database and each node.
pub(crate) fn sweep(world: &World, random: &mut Rng) {
    let (mut sessions, mut sql) = (Session::to_each(world, session::PATIENT), world.databases.client());
    eventually_blocking("the last flush", || sessions[0].flush());
    for table in Table::ALL {
        for keys in Vec::from_iter(0..=world.keys[table as usize].last()).chunks(500) {
            eventually_blocking("the last reads", || {
                select(world, &mut sql, table, keys)
                    && sessions.iter_mut().all(|session| session.read(Cache::Of(table), keys, true, random))
            });
        }
    }
}
