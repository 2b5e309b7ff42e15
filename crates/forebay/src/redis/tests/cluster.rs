use std::collections::BTreeSet;

use forebay_testkit::Cluster;

use super::*;
use crate::redis::{ScanCursor, topology};

/// Reads with one `MGET` for each group, and checks that each key is answered once.
async fn read(redis: &Redis, keys: &[String]) -> Vec<Result<Option<String>, Error>> {
    let mget =
        |group: &[usize], _| group.iter().fold(Call::command("MGET"), |call, &at| call.with(&keys[at]));
    let mut values = vec![None; keys.len()];
    for (group, reply) in redis.scatter(keys, mget).await {
        let found = reply.and_then(Reply::parse::<Vec<Option<String>>>);
        for (position, index) in group.into_iter().enumerate() {
            let value = found.clone().map(|found| found[position].clone());
            assert!(values[index].replace(value).is_none());
        }
    }
    values.into_iter().map(Option::unwrap).collect()
}

/// Stores 200 keys, each with its own name as the value.
async fn fill(redis: &Redis) -> Vec<String> {
    let keys = Vec::from_iter((0..200).map(|n| format!("{{{}}}{n}", n % 50)));
    let mset =
        |group: &[usize], _| group.iter().fold(Call::command("MSET"), |call, &at| call.with(&[&keys[at]; 2]));
    eventually("the keys to be stored", || async {
        redis.scatter(&keys, mset).await.iter().all(|it| it.1.is_ok())
    })
    .await;
    keys
}

#[tokio::test]
async fn keys_spread_over_the_shards_and_each_reply_matches_its_request() {
    let cluster = Cluster::start();
    let node = &cluster.nodes()[0];
    for key in ["", "a", "{a}b", "a{}b{c}", "a{{b}}", "a{b", "}a{b}{c}"] {
        assert_eq!(topology::slot(key.as_bytes()), node.query::<u16>(&["CLUSTER", "KEYSLOT", key]), "{key}");
    }
    assert!(config_error(&node.url()).await.contains("redis+cluster://"));

    let redis = link(&cluster.url(), PATIENT);
    let keys = fill(&redis).await;
    assert!(read(&redis, &keys).await.into_iter().map(|value| value.unwrap().unwrap()).eq(keys.clone()));
    assert_eq!(cluster.nodes().iter().map(|node| node.calls("mget")).sum::<u64>(), 50);
    let health = redis.health().await;
    assert!(health.len() == 3 && health.iter().all(|shard| shard.keys > 0));

    let (mut cursor, mut scanned) = (ScanCursor::default(), BTreeSet::new());
    while let Some(page) = redis.scan(b"*", &mut cursor).await.unwrap() {
        scanned.extend(page);
    }
    assert_eq!(scanned, keys.iter().map(|key| key.clone().into_bytes()).collect());

    // No node has the script yet, and one command of a pipeline fails, since its key holds text.
    let counters = Vec::from_iter((0..30).map(|n| if n == 7 { keys[0].clone() } else { format!("n{n}") }));
    let results =
        redis.scatter(&counters, |group, _| Call::script(&INCREMENT, 1).with(&counters[group[0]])).await;
    assert_eq!(results.len(), 30);
    for (group, reply) in results {
        assert_eq!(reply.and_then(Reply::parse::<u64>).ok(), (group != [7]).then_some(1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_go_on_while_a_slot_moves() {
    let cluster = Cluster::start();
    let redis = link(&cluster.url(), PATIENT);
    let keys = ["{t}a", "{t}missing", "{t}b"].map(String::from);
    let expected = [Some("1".to_owned()), None, Some("2".to_owned())];
    let check =
        || async { assert!(read(&redis, &keys).await.into_iter().map(Result::unwrap).eq(expected.clone())) };
    send(&redis, &["MSET", "{t}a", "1", "{t}b", "2"]).await.unwrap();
    let from = cluster.primary_of("t");
    let to = cluster.nodes().iter().find(|node| node.port() != from.port()).unwrap();

    let midway = async {
        check().await;
        assert_eq!(increment(&redis, "{t}n").await.unwrap(), 1);
        assert_eq!(send(&redis, &["GET", "{t}a"]).await.unwrap().primary.id, id_of(to));
    };
    let runtime = tokio::runtime::Handle::current();
    tokio::task::block_in_place(|| cluster.move_slot_with("t", to, || runtime.block_on(midway)));
    assert!(from.info("errorstat_ASK").is_some() && to.info("errorstat_TRYAGAIN").is_some());

    check().await;
    assert!(from.info("errorstat_MOVED").is_some());
    eventually("the slot map to be corrected", || async {
        let redirects = from.info("errorstat_MOVED");
        check().await;
        from.info("errorstat_MOVED") == redirects
    })
    .await;
}

#[tokio::test]
async fn a_frozen_primary_fails_only_its_keys_and_does_not_win_them_back() {
    let cluster = Cluster::with_replicas();
    let redis = link(&cluster.url(), BRIEF);
    let keys = fill(&redis).await;
    let before = refreshed(&redis).await;
    let old = cluster.primary_of(&keys[0]);
    old.freeze();
    let values = read(&redis, &keys).await;
    assert!(values[0].is_err() && values.iter().any(Result::is_ok));

    let new = cluster.primary_of(&keys[0]);
    reaches(&redis, &keys[0], new).await;
    old.thaw();
    for _ in 0..20 {
        _ = redis.refresh().await;
        let answered = send(&redis, &["DEL", &keys[0]]).await;
        assert!(answered.is_err() || answered.is_ok_and(|reply| reply.primary.id == id_of(new)));
    }
    assert_ne!(refreshed(&redis).await, before);
}
