//! Long runs. They print their figures.

use std::time::Instant;

use mysql_async::prelude::Queryable;

use super::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long: 100,000 updates under 64 readers"]
async fn no_read_after_a_sync_is_older_than_what_was_committed() {
    let start = Instant::now();
    let reads = caches::race(100_000).await;
    println!("100,000 updates and {reads} reads after a sync in {:.1?}, none stale", start.elapsed());
    assert!(reads > 1000);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long: times 1,000 lone commits"]
async fn a_lone_commit_reaches_a_node_that_does_not_follow() {
    let (db, database) = private(&[], A_AND_B).await;
    let redis = forebay_testkit::Redis::start();
    let mut nodes = Vec::new();
    for _ in 0..2 {
        let node = caches::node(&database, &redis).await;
        let cache = caches::counters(&node, &database, "a").await;
        caches::synced(&node).await;
        nodes.push((cache, node));
    }
    let (cache, _) = nodes.iter().find(|(_, node)| !node.stats().feeds[0].following).unwrap();
    let (mut writer, mut delays) = (db.connect().await, Vec::new());
    for n in 1..=1000 {
        writer.query_drop(format!("UPDATE a SET n = {n}")).await.unwrap();
        let committed = Instant::now();
        while cache.get(&1).await.unwrap().unwrap().n < n {
            assert!(committed.elapsed() < DEADLINE);
            tokio::task::yield_now().await;
        }
        delays.push(committed.elapsed());
    }
    delays.sort();
    println!("commit to fresh read: p50 {:.1?}, p99 {:.1?}", delays[500], delays[990]);
}
