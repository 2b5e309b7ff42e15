//! Whole caches over the binlog, on two nodes that share Redis.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use forebay::{Cache, Forebay};
use forebay_testkit::{Proxy, Redis, eventually};
use futures_util::future::join_all;
use mysql_async::prelude::Queryable;
use serde::{Deserialize, Serialize};

use super::*;
use crate::fixture::patient;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Counter {
    pub n: u64,
}

pub(super) async fn node(database: &Database, redis: &Redis) -> Forebay {
    // The default bound, so that reads in these tests go by real proofs.
    patient(database.name()).redis(redis.url()).max_staleness(Duration::from_secs(5)).connect().await.unwrap()
}

pub(super) async fn counters(node: &Forebay, database: &Database, table: &str) -> Cache<u64, Counter> {
    node.cache(table).source(database.table::<Counter>(table).columns(["n"]).await.unwrap()).build().unwrap()
}

/// Has 8 writers add to 4 rows with plain SQL, while 64 readers check that no read begun after a `sync` is older than
/// what had been committed before it. Returns how many reads were checked.
pub(super) async fn race(updates: u64) -> u64 {
    const ROWS: u64 = 4;
    let (db, database) = private(&[], &format!("{A_AND_B}; {} UPDATE a SET n = 0", doubled("a", 2))).await;
    let redis = Redis::start();
    let mut nodes = Vec::new();
    for _ in 0..2 {
        let node = node(&database, &redis).await;
        nodes.push((counters(&node, &database, "a").await, node));
    }
    let committed: [AtomicU64; ROWS as usize] = Default::default();
    let (is_done, reads) = (AtomicBool::new(false), AtomicU64::new(0));
    let write = async |writer: u64| {
        let mut conn = db.connect().await;
        for row in (writer..).map(|count| count % ROWS).take((updates / 8) as usize) {
            conn.query_drop(format!("UPDATE a SET n = LAST_INSERT_ID(n + 1) WHERE id = {}", row + 1))
                .await
                .unwrap();
            committed[row as usize].fetch_max(conn.last_insert_id().unwrap(), SeqCst);
        }
    };
    let read = async |reader: u64| {
        let ((cache, node), row) = (&nodes[reader as usize % 2], reader / 2 % ROWS);
        while !is_done.load(SeqCst) {
            let floor = committed[row as usize].load(SeqCst);
            // On an overloaded machine either may time out, and then nothing was promised.
            if node.sync().await.is_ok()
                && let Ok(found) = cache.get(&(row + 1)).await
            {
                let found = found.unwrap().n;
                assert!(found >= floor, "read {found} after {floor} was committed");
                reads.fetch_add(1, SeqCst);
            }
        }
    };
    let writers = async {
        join_all((0..8).map(write)).await;
        is_done.store(true, SeqCst);
    };
    tokio::join!(writers, join_all((0..64).map(read)));
    for (cache, node) in &nodes {
        synced(node).await;
        for (id, last) in (1..).zip(&committed) {
            assert_eq!(cache.get(&id).await.unwrap().unwrap().n, last.load(SeqCst));
        }
    }
    assert_eq!(committed.iter().map(|last| last.load(SeqCst)).sum::<u64>(), updates);
    reads.into_inner()
}

pub(super) async fn synced(node: &Forebay) {
    eventually("a sync", || async { node.sync().await.is_ok() }).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_after_a_sync_is_older_than_what_was_committed() {
    assert!(race(2000).await > 0);
}

#[tokio::test]
async fn inserts_renames_and_new_shapes_reach_a_node_that_does_not_follow() {
    let (db, database) =
        shared(&format!("{A_AND_B}; CREATE TABLE user (login VARCHAR(9) PRIMARY KEY)")).await;
    let redis = Redis::start();
    let mut nodes = Vec::new();
    for _ in 0..2 {
        let node = node(&database, &redis).await;
        let rows = database.table::<Json>("user").await.unwrap();
        let users: Cache<String, Json> = node.cache("user").source(rows).bloom(0.01).build().unwrap();
        nodes.push((users, counters(&node, &database, "a").await, node));
    }
    for (sql, ann, bob) in [
        ("DO 0", "", ""),
        ("INSERT INTO user VALUES ('Ann')", r#"{"login":"Ann"}"#, ""),
        ("UPDATE user SET login = 'bob'", "", r#"{"login":"bob"}"#),
        ("ALTER TABLE user ADD age INT DEFAULT 7", "", r#"{"login":"bob","age":7}"#),
        ("TRUNCATE user", "", ""),
    ] {
        db.run(sql).await;
        for (users, _, node) in &nodes {
            synced(node).await;
            for (key, expected) in [("ann", ann), ("ANN", ann), ("Bób", bob)] {
                let row = users.get(key).await.unwrap();
                let row = row.as_deref().map_or(&[][..], AsRef::as_ref);
                assert_eq!(str::from_utf8(row).unwrap(), expected, "{key} after {sql}");
            }
        }
    }

    db.run("DROP TABLE user; UPDATE a SET n = 5").await;
    for (users, counters, node) in &nodes {
        synced(node).await;
        assert!(users.get("ann").await.is_err());
        assert_eq!(counters.get(&1).await.unwrap().unwrap().n, 5);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sync_covers_every_batch_of_a_follower_that_reads_ahead() {
    let (db, database) = private(&[], &format!("{A_AND_B}; {} UPDATE a SET n = 0", doubled("a", 12))).await;
    let (redis, keys) = (Redis::start(), Vec::from_iter(1..=4096));
    let node = node(&database, &redis).await;
    let cache = counters(&node, &database, "a").await;
    let read = async || {
        synced(&node).await;
        eventually("a read", || async { cache.get_many(&keys).await.is_ok() }).await;
        Vec::from_iter(cache.get_many(&keys).await.unwrap().iter().map(|row| row.as_ref().unwrap().n))
    };
    assert_eq!(read().await, [0; 4096]);
    let quarters = (0..4).map(|quarter| format!("UPDATE a SET n = 1 WHERE id % 4 = {quarter};"));
    db.run(&String::from_iter(quarters)).await;
    assert_eq!(read().await, [1; 4096]);
}

#[tokio::test]
async fn a_cache_with_its_own_loader_is_kept_fresh_without_redis() {
    let (db, database) = shared(A_AND_B).await;
    let node = patient("shop").connect().await.unwrap();
    let changes = database.changes("a", ["id"]).await.unwrap();
    let cache: Cache<u64, u64> = node.cache("a").invalidated_by(changes).build().unwrap();
    let load = || async { Ok::<_, Error>(db.query::<u64>("SELECT n FROM a").await.pop()) };
    for n in 1..4 {
        db.run(&format!("UPDATE a SET n = {n}")).await;
        synced(&node).await;
        assert_eq!(cache.get_with(&1, load).await.unwrap().as_deref(), Some(&n));
    }
}

#[tokio::test]
async fn health_shows_a_dead_connection_until_the_follower_has_reconnected() {
    let (db, _) = shared(A_AND_B).await;
    let (link, redis) = (Proxy::start(db.port()), Redis::start());
    let database = Database::connect(&db.url_at(link.port())).await.unwrap();
    let node = node(&database, &redis).await;
    let cache = counters(&node, &database, "a").await;
    synced(&node).await;
    assert_eq!(cache.get(&1).await.unwrap().unwrap().n, 0);

    link.blackhole();
    db.run("UPDATE a SET n = 1").await;
    eventually("the fault to show", || async { node.stats().feeds[0].fault.is_some() }).await;
    link.heal();
    synced(&node).await;
    assert_eq!(cache.get(&1).await.unwrap().unwrap().n, 1);
    eventually("the fault to end", || async { node.stats().feeds[0].fault.is_none() }).await;
}
