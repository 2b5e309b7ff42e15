//! What write-behind asks of Redis, and what survives a restart or a failover.

use std::time::Duration;

use forebay::{Durability, ErrorKind, Forebay};
use forebay_testkit::{Cluster, Redis, Sentinel, eventually};

use crate::ledger::{Ledger, Node, ON_DISK, Point, durable_redis};
use crate::shop::settings;

async fn complaint(redis: &Redis, durability: Durability) -> Option<String> {
    let node =
        Ledger::default().behind_with(settings(&redis.url()), |cache| cache.durability(durability)).await;
    node.err().inspect(|error| assert_eq!(error.kind(), ErrorKind::Config)).map(|error| error.to_string())
}

fn has_waitaof(redis: &Redis) -> bool {
    redis::cmd("WAITAOF").arg((0, 0, 1)).exec(&mut redis.connect()).is_ok()
}

/// Repeats a put, which is harmless, until Redis is back.
async fn until_writable(node: &Node) {
    eventually("a write", || async { node.counts.put(&0, &0).await.is_ok() }).await;
}

#[tokio::test]
async fn start_up_names_the_setting_that_breaks_the_promise() {
    let redis = Redis::start();
    let names = async |durability, setting: &str| {
        let complaint = complaint(&redis, durability).await.unwrap_or_default();
        assert!(complaint.contains(setting), "no {setting:?} in {complaint:?}");
    };
    names(Durability::Disk, "`appendonly no`").await;
    names(Durability::Replica, "needs a Redis replica").await;
    redis.run(&["CONFIG", "SET", "appendonly", "yes", "appendfsync", "no"]);
    names(Durability::Disk, "`appendfsync no`").await;
    redis.run(&["CONFIG", "SET", "appendfsync", "always", "no-appendfsync-on-rewrite", "yes"]);
    names(Durability::Disk, "`no-appendfsync-on-rewrite yes`").await;
    redis.run(&["CONFIG", "SET", "no-appendfsync-on-rewrite", "no"]);
    assert_eq!(complaint(&redis, Durability::Disk).await, None);
    redis.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    names(Durability::Disk, "`maxmemory-policy allkeys-lru`").await;
    assert_eq!(complaint(&redis, Durability::Memory).await, None);

    let alone = Ledger::default().behind_with(Forebay::builder("shop"), |cache| cache).await;
    assert!(alone.err().unwrap().to_string().contains("keeps its queue in Redis"));
}

#[tokio::test]
async fn without_appendfsync_always_or_config_it_takes_waitaof() {
    for args in [["--appendfsync", "everysec", "--hz", "10"].as_slice(), &["--rename-command", "CONFIG", ""]]
    {
        let redis = Redis::with_args(&[&ON_DISK, args].concat());
        if has_waitaof(&redis) {
            let node = Ledger::with_rows([1]).behind(&redis.url()).await;
            let before = redis.calls("waitaof");
            node.add(1, 1).await.unwrap();
            assert!(redis.calls("waitaof") > before);
        } else {
            assert!(complaint(&redis, Durability::Disk).await.unwrap().contains("no WAITAOF"));
        }
    }
}

#[tokio::test]
async fn the_queue_survives_a_kill_and_is_refused_to_a_redis_that_came_back_weaker() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1]));
    let node = ledger.behind(&redis.url()).await;
    node.add(1, 1).await.unwrap();
    redis.kill();
    redis.restart();
    until_writable(&node).await;
    node.add(1, 10).await.unwrap();
    assert_eq!(node.get(1).await, Some(11));
    node.counts.flush().await.unwrap();
    assert_eq!(ledger.row(1), Some(11));

    redis.run(&["CONFIG", "SET", "appendonly", "no"]);
    redis.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    let refused =
        async || node.counts.put(&0, &0).await.is_err_and(|error| error.kind() == ErrorKind::Config);
    eventually("a refusal", refused).await;
}

#[tokio::test]
async fn a_queue_that_was_erased_starts_again() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1]));
    let node = ledger.behind(&redis.url()).await;
    for part in ["state", "entries"] {
        let before = ledger.row(1).unwrap();
        node.add(1, 1).await.unwrap();
        node.counts.flush().await.unwrap();
        node.add(1, 100).await.unwrap();
        redis.run(&["DEL", &format!("shop:fb1:q:{{count}}:{part}")]);
        node.add(1, 1).await.unwrap();
        node.counts.flush().await.unwrap();
        assert_eq!(ledger.row(1), Some(before + 2));
    }
}

/// The old primary had a write that its replica lacked, and a flusher applied it. The new one gives that write's
/// number to the next.
#[tokio::test(flavor = "multi_thread")]
async fn a_promoted_replica_loses_no_acknowledged_write_and_reissues_no_number() {
    let (sentinel, ledger) = (Sentinel::with_args(&ON_DISK), Ledger::with_rows([1]));
    let impatient = settings(&sentinel.url()).redis_timeout(Duration::from_secs(2));
    let impatient = ledger.behind_with(impatient, |cache| cache).await.unwrap();
    let node = ledger.behind(&sentinel.url()).await;
    let (primary, replica) = (sentinel.primary(), sentinel.replica());
    node.add(1, 1).await.unwrap();

    replica.stop_replicating();
    let unacknowledged = impatient.counts.put(&0, &0).await.unwrap_err();
    assert!(unacknowledged.to_string().contains("replica"), "{unacknowledged}");
    let lax = ledger.behind_with(settings(&sentinel.url()), |cache| cache.durability(Durability::Memory));
    lax.await.unwrap().add(1, 10).await.unwrap();
    let committed = ledger.hold(Point::AfterCommit);
    tokio::select! {
        _ = node.counts.flush() => panic!("the flush is held"),
        () = committed.reached() => {}
    }
    assert_eq!(ledger.row(1), Some(11));
    primary.kill();
    replica.resume_replicating();
    assert_eq!(sentinel.primary().port(), replica.port());

    eventually("the new primary", || async { node.counts.set_aside(0).await.is_ok() }).await;
    node.add(1, 100).await.unwrap();
    node.counts.flush().await.unwrap();
    assert_eq!(ledger.row(1), Some(111));
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_cluster_the_queue_shares_a_slot_and_survives_a_failover() {
    let (cluster, ledger) = (Cluster::with_args(true, &ON_DISK), Ledger::with_rows(1..=20));
    let node = ledger.behind(&cluster.url()).await;
    for key in 1..=20 {
        node.add(key, 1).await.unwrap();
    }
    cluster.failover("{count}");
    until_writable(&node).await;
    for key in 1..=20 {
        assert_eq!(node.get(key).await, Some(1));
    }
    node.counts.flush().await.unwrap();
    assert!((1..=20).all(|key| ledger.row(key) == Some(1)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_that_restarts_without_its_replica_takes_no_writes_until_told_to() {
    let (primary, ledger) = (durable_redis(), Ledger::default());
    let replica = Redis::with_args(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    replica.catch_up_with(&primary);
    let node = ledger.behind(&primary.url()).await;
    until_writable(&node).await;
    replica.kill();
    primary.kill();
    primary.restart();

    eventually("Redis", || async {
        node.counts.set_aside(0).await.is_ok() && node.forebay.sync().await.is_ok()
    })
    .await;
    let advice = "HSET shop:fb1:q:{count}:state replicated 0";
    let refused = async || node.counts.put(&0, &0).await.unwrap_err().to_string().contains(advice);
    eventually("the advice", refused).await;
    primary.run(&advice.split(' ').collect::<Vec<_>>());
    until_writable(&node).await;
}
