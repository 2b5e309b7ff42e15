use forebay_testkit::{Cluster, Proxy, Sentinel};
use futures_util::future::try_join_all;

use super::*;

/// A replica that has caught up, and reaches `primary` at `port`.
fn replica_of(primary: &Redis, port: u16) -> Redis {
    let replica = Redis::with_args(&["--replicaof", "127.0.0.1", &port.to_string()]);
    replica.catch_up_with(primary);
    replica
}

async fn learn_of_the_replica(node: &Forebay, primary: &Redis) {
    eventually("the node to learn of the replica", || async {
        let waits = primary.calls("wait");
        drop(job(node).acquire().await.unwrap());
        primary.calls("wait") > waits
    })
    .await;
    claims_reach(primary, 0).await;
}

#[tokio::test]
async fn an_acquire_waits_for_the_replica() {
    let primary = Redis::start();
    let proxy = Proxy::start(primary.port());
    let replica = replica_of(&primary, proxy.port());
    let node = node(&primary.url()).await;
    learn_of_the_replica(&node, &primary).await;

    let replication = proxy.hold_reply("lock:job");
    let acquire = queued(&primary, job(&node)).await;
    eventually("WAIT to block", || async {
        let clients: String = primary.query(&["CLIENT", "LIST"]);
        let is_blocked = |field: &str| field.starts_with("flags=") && field.contains('b');
        clients.lines().any(|client| client.contains(" cmd=wait ") && client.split(' ').any(is_blocked))
    })
    .await;
    replication.reached().await;
    assert!(!acquire.is_finished());
    replication.open();
    let first = acquire.await.unwrap();
    assert_eq!(claims(&replica), 1);

    // So does one that was handed over.
    let heir = queued(&primary, job(&node)).await;
    let waits = primary.calls("wait");
    first.release().await.unwrap();
    let second = heir.await.unwrap();
    assert!(primary.calls("wait") > waits);
    let key = stored(&replica).unwrap().0;
    assert_eq!(replica.query::<u64>(&["HGET", &key, "token"]), second.token());

    let locks = Vec::from_iter((0..200).map(|n| node.lock(&format!("order:{n}"))));
    assert!(try_join_all(locks.iter().map(Lock::try_acquire)).await.unwrap().iter().all(Option::is_some));
}

#[tokio::test]
async fn a_frozen_replica_fails_an_acquire_only_until_it_is_seen_to_lag() {
    let primary = Redis::start();
    let replica = replica_of(&primary, primary.port());
    let node = node_with_timeout(&primary.url(), BRIEF).await;
    eventually("an acquire to go unconfirmed", || async {
        replica.thaw();
        replica.catch_up_with(&primary);
        replica.freeze();
        job(&node).try_acquire().await.is_err_and(|error| error.to_string().contains("0 of 1 Redis replicas"))
    })
    .await;
    claims_reach(&primary, 0).await;
    job(&node).acquire().await.unwrap().release().await.unwrap();
}

/// Kills the primary under a holder and a waiter. `primary` waits out the failover.
async fn survives_a_failover<'a>(url: &str, primary: impl Fn() -> &'a Redis) {
    let (a, b) = (node_with_timeout(url, BRIEF).await, node_with_timeout(url, BRIEF).await);
    let old = primary();
    learn_of_the_replica(&a, old).await;
    let guard = job(&a).acquire().await.unwrap();
    let waiter = queued(old, job(&b).wait(AGES)).await;
    old.kill();
    let new = primary();
    claims_reach(new, 2).await;
    assert!(!waiter.is_finished() && guard.is_held());
    let token = guard.token();
    drop(guard);
    assert!(waiter.await.unwrap().token() > token);
}

/// The key of the lock `job` on a cluster.
async fn key_on(cluster: &Cluster) -> String {
    let guard = job(&node(&cluster.url()).await).acquire().await.unwrap();
    let key = cluster.primaries().into_iter().find_map(stored).unwrap().0;
    guard.release().await.unwrap();
    key
}

#[tokio::test]
async fn a_hold_survives_a_failover_under_sentinel() {
    let sentinel = Sentinel::start();
    survives_a_failover(&sentinel.url(), || sentinel.primary()).await;
}

#[tokio::test]
async fn a_hold_survives_a_failover_on_a_cluster() {
    let cluster = Cluster::with_replicas();
    let key = key_on(&cluster).await;
    survives_a_failover(&cluster.url(), || cluster.primary_of(&key)).await;
}

#[tokio::test]
async fn a_hold_and_its_queue_move_with_their_slot() {
    let cluster = Cluster::start();
    let key = key_on(&cluster).await;
    let from = cluster.primary_of(&key);
    let to = cluster.nodes().iter().find(|node| node.port() != from.port()).unwrap();
    let (a, b) = (node(&cluster.url()).await, node(&cluster.url()).await);
    let guard = job(&a).acquire().await.unwrap();
    let waiter = queued(from, job(&b)).await;
    cluster.move_slot(&key, to);
    guard.release().await.unwrap();
    let guard = waiter.await.unwrap();
    assert!(job(&a).try_acquire().await.unwrap().is_none());
    guard.release().await.unwrap();
}

/// The replica may have been promoted, and would then give the lock away.
#[tokio::test]
async fn a_holder_whose_primary_has_lost_its_replica_is_told_within_the_lease() {
    let primary = Redis::start();
    let replica = replica_of(&primary, primary.port());
    let node = node(&primary.url()).await;
    learn_of_the_replica(&node, &primary).await;
    let guard = job(&node).lease(Duration::from_secs(2)).acquire().await.unwrap();
    replica.run(&["REPLICAOF", "NO", "ONE"]);
    eventually("the loss", || async { !guard.is_held() }).await;
}
