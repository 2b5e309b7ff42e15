//! Reads in health: tiers, batches, TTLs, shapes and keys.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use forebay::{Cache, ErrorKind, Forebay, Key, LoadError, MAX_KEY_BYTES, MAX_VALUE_BYTES, Spelling, Tier};
use forebay_testkit::{Cluster, Redis, eventually};
use futures_util::future::join_all;
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use crate::shop::{Shop, settings};

const ENTRY: &str = "shop:fb1:c:price:";

#[tokio::test]
async fn a_key_comes_from_the_database_then_redis_then_memory_and_so_does_missing() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let (one, other) = (shop.node(&redis.url()).await, shop.node(&redis.url()).await);
    for (key, value) in [(1, Some(10)), (2, None)] {
        assert_eq!(one.read(key).await, (value, Tier::Database));
        assert_eq!(other.read(key).await, (value, Tier::Redis));
        assert_eq!(other.read(key).await, (value, Tier::Memory));
    }
    assert_eq!(shop.loads(), [[1], [2]]);
    let reads = other.stats().reads;
    assert_eq!((reads.database, reads.redis, reads.memory, one.stats().missing_loads), (0, 2, 2, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn two_thousand_reads_of_a_cold_key_on_two_new_nodes_make_one_load() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let mut caches = Vec::new();
    for _ in 0..2 {
        let forebay = settings(&redis.url()).connect().await.unwrap();
        caches.push(forebay.cache::<u64, u64>("price").source(shop.clone()).build().unwrap());
    }
    let reads = (0..2000)
        .map(|index| caches[index % 2].clone())
        .map(|cache| tokio::spawn(async move { cache.get(&1).await }));
    for read in join_all(reads).await {
        assert_eq!(read.unwrap().unwrap().as_deref(), Some(&10));
    }
    assert_eq!(shop.loads(), [[1]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn get_many_keeps_order_and_makes_one_statement_and_one_mget_for_each_64_keys() {
    let (redis, shop) = (Redis::start(), Shop::with_rows((0..200).step_by(2)));
    let (one, other) = (shop.node(&redis.url()).await, shop.node(&redis.url()).await);
    let keys: Vec<u64> = (0..200).rev().chain([4, 4]).collect();
    let expected: Vec<_> = keys.iter().map(|key| (key % 2 == 0).then_some(key * 10)).collect();
    // The first node's fill also looks at its leases.
    for (node, mgets) in [(&one, 5), (&other, 4)] {
        let before = redis.calls("mget");
        let values = node.prices.get_many(&keys).await.unwrap();
        assert_eq!(values.iter().map(|value| value.as_deref().copied()).collect::<Vec<_>>(), expected);
        assert_eq!(redis.calls("mget") - before, mgets);
    }
    assert_eq!(shop.loads().iter().map(Vec::len).collect::<Vec<_>>(), [200]);
}

#[tokio::test]
async fn misses_that_arrive_during_a_load_share_the_next_statement() {
    let shop = Shop::with_rows(0..100);
    let node = shop.node_with(Forebay::builder("shop").max_concurrency(1), |cache| cache).await;
    let load = shop.hold_next_load();
    let first = node.begin(0).await;
    load.reached().await;
    let rest = join_all((1..100).map(|key| node.begin(key))).await;
    load.open();
    join_all(rest.into_iter().chain([first])).await;
    assert_eq!(shop.loads().iter().map(Vec::len).collect::<Vec<_>>(), [1, 99]);
}

#[tokio::test]
async fn invalidate_and_clear_reach_every_node_and_no_other_cache() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1, 2]));
    let (one, other) = (shop.node(&redis.url()).await, shop.node(&redis.url()).await);
    let bystander: Cache<u64, u64> = other.forebay.cache("stock").source(shop.clone()).build().unwrap();
    bystander.get(&2).await.unwrap();
    join_all([one.get(1), one.get(2), other.get(1), other.get(2)]).await;
    (1..=2).for_each(|key| shop.write(key, 7));

    one.prices.invalidate(&1).await.unwrap();
    other.forebay.sync().await.unwrap();
    assert_eq!(
        join_all([one.get(1), one.get(2), other.get(1), other.get(2)]).await,
        [7, 20, 7, 20].map(Some)
    );

    one.prices.clear().await.unwrap();
    assert_eq!(one.read(2).await, (Some(7), Tier::Database));
    other.forebay.sync().await.unwrap();
    assert_eq!(other.read(2).await, (Some(7), Tier::Redis));
    assert_eq!(bystander.peek(&2, |stock| stock.copied()), Some(Some(20)));
}

#[tokio::test]
async fn a_load_that_began_before_a_clear_fills_no_tier() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let (one, other) = (shop.node(&redis.url()).await, shop.node(&redis.url()).await);
    let load = shop.hold_next_load();
    let read = one.begin(1).await;
    load.reached().await;
    shop.write(1, 11);
    other.prices.clear().await.unwrap();
    one.forebay.sync().await.unwrap();
    load.open();
    read.await.unwrap();
    assert_eq!((other.get(1).await, one.get(1).await), (Some(11), Some(11)));
}

#[tokio::test]
async fn ttls_are_spread_below_the_setting_and_missing_has_its_own() {
    let (redis, shop) = (Redis::start(), Shop::with_rows(0..100));
    let node = shop
        .node_with(settings(&redis.url()).stale_if_error(Duration::ZERO), |cache| cache.jitter(0.5))
        .await;
    node.prices.get_many(&Vec::from_iter(0..=100)).await.unwrap();
    let ttl = |key| redis.query::<u64>(&["TTL", &format!("{ENTRY}{key}")]);
    let ttls: BTreeSet<u64> = (0..100).map(ttl).collect();
    assert!(ttls.len() > 50 && ttls.iter().all(|ttl| (1700..=3600).contains(ttl)), "{ttls:?}");
    assert!((60..=300).contains(&ttl(100)));
}

#[tokio::test]
async fn a_copy_in_memory_keeps_the_expiry_that_it_had_in_redis() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let short = shop.node_with(settings(&redis.url()), |cache| cache.ttl(Duration::from_secs(1))).await;
    let long = shop.node(&redis.url()).await;
    short.get(1).await;
    long.get(1).await;
    shop.write(1, 11);
    short.get(1).await;
    eventually("the entry to expire", || async { long.get(1).await == Some(11) }).await;
}

#[tokio::test]
async fn memory_goes_back_to_redis_after_its_own_shorter_ttl() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let node =
        shop.node_with(settings(&redis.url()), |cache| cache.memory_ttl(Duration::from_millis(50))).await;
    node.get(1).await;
    eventually("a read from Redis", || async { node.read(1).await.1 == Tier::Redis }).await;
    assert_eq!(shop.loads().len(), 1);
}

#[tokio::test]
async fn memory_keeps_to_its_budget_and_a_value_too_big_for_any_tier_is_served() {
    let redis = Redis::start();
    let forebay = settings(&redis.url()).memory(1 << 20).connect().await.unwrap();
    let pages: Cache<usize, String> = forebay.cache("page").build().unwrap();
    for size in (5000..5500).chain([MAX_VALUE_BYTES + 1]) {
        let page = pages.get_with(&size, || async { Ok::<_, Infallible>(Some("x".repeat(size))) }).await;
        assert_eq!(page.unwrap().unwrap().len(), size);
    }
    let stats = forebay.stats();
    assert!((1 << 19..=1 << 20).contains(&stats.memory_bytes), "{stats:?}");
    assert!(!redis.query::<bool>(&["EXISTS", &format!("shop:fb1:c:page:{}", MAX_VALUE_BYTES + 1)]));
}

#[tokio::test]
async fn two_builds_with_different_structs_both_stay_right() {
    #[derive(Serialize, Deserialize)]
    struct Old {
        name: String,
    }
    #[derive(Serialize, Deserialize)]
    struct New {
        name: String,
        colour: Option<String>,
    }
    let redis = Redis::start();
    let (old, new) =
        (settings(&redis.url()).connect().await.unwrap(), settings(&redis.url()).connect().await.unwrap());
    let olds: Cache<u8, Old> = old.cache("item").build().unwrap();
    let news: Cache<u8, New> = new.cache("item").build().unwrap();
    for name in ["kettle", "teapot"] {
        let item = olds.get_with(&1, || async { Ok::<_, Infallible>(Some(Old { name: name.into() })) }).await;
        assert_eq!(item.unwrap().unwrap().name, name);
        let load =
            || async { Ok::<_, Infallible>(Some(New { name: name.into(), colour: Some("red".into()) })) };
        let item = news.get_with(&1, load).await.unwrap().unwrap();
        assert_eq!((item.name.as_str(), item.colour.as_deref()), (name, Some("red")));
        olds.invalidate(&1).await.unwrap();
        new.sync().await.unwrap();
    }
}

#[tokio::test]
async fn an_entry_that_cannot_be_read_is_a_miss() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1, 2]));
    let (one, other) = (shop.node(&redis.url()).await, shop.node(&redis.url()).await);
    one.get(1).await;
    // 0xc1 is the one byte that MessagePack never uses.
    redis::cmd("SETRANGE")
        .arg(format!("{ENTRY}1"))
        .arg(46)
        .arg(&[0xc1_u8][..])
        .exec(&mut redis.connect())
        .unwrap();
    redis.run(&["SET", &format!("{ENTRY}2"), &"\u{7}a later format".repeat(9)]);
    assert_eq!(
        (other.read(1).await, other.read(2).await),
        ((Some(10), Tier::Database), (Some(20), Tier::Database))
    );
    assert_eq!(one.read(2).await, (Some(20), Tier::Redis));
}

#[tokio::test]
async fn on_cluster_entries_spread_over_the_shards_and_batches_still_work() {
    let (cluster, shop) = (Cluster::start(), Shop::with_rows(0..200));
    let (one, other) = (shop.node(&cluster.url()).await, shop.node(&cluster.url()).await);
    let keys = Vec::from_iter(0..200);
    one.prices.get_many(&keys).await.unwrap();
    assert!(cluster.primaries().iter().all(|shard| shard.query::<u64>(&["DBSIZE"]) > 30));
    cluster.primaries().iter().for_each(|shard| shard.run(&["SCRIPT", "FLUSH"]));
    assert!(other.prices.read_many(&keys).await.unwrap().iter().all(|answer| answer.from == Tier::Redis));

    keys.iter().for_each(|&key| shop.write(key, 1));
    one.prices.invalidate_many(&keys).await.unwrap();
    other.forebay.sync().await.unwrap();
    assert!(other.prices.get_many(&keys).await.unwrap().iter().all(|price| price.as_deref() == Some(&1)));
    assert_eq!(shop.loads().len(), 2);
}

#[tokio::test]
async fn misuse_gets_an_error_that_names_it() {
    let forebay = Forebay::builder("shop").connect().await.unwrap();
    let problem = |built: Result<Cache<String, u8>, forebay::Error>| built.unwrap_err().to_string();
    let names: Cache<String, u8> = forebay.cache("name").build().unwrap();
    assert!(problem(forebay.cache("name").build()).contains("already"));
    assert!(problem(forebay.cache("a:b").build()).contains("letters, digits"));
    assert!(problem(forebay.cache("x").jitter(f64::NAN).build()).contains("jitter"));
    assert!(problem(forebay.cache("x").bloom(0.01).build()).contains("follows no changes"));
    assert!(names.get("a").await.unwrap_err().to_string().contains("has no source"));
    let long = names.get_with(&"é".repeat(MAX_KEY_BYTES), || async { Ok::<_, Infallible>(None) }).await;
    assert!(matches!(long, Err(LoadError::Cache(error)) if error.kind() == ErrorKind::Invalid));
    drop(names);
    forebay.cache::<String, u8>("name").build().unwrap();
}

#[tokio::test]
async fn a_wrong_redis_password_fails_at_start_without_showing_it() {
    let redis = Redis::with_password("right");
    let url = format!("redis://:hunter2@127.0.0.1:{}", redis.port());
    let error = settings(&url).connect().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Config && !error.to_string().contains("hunter2"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_composite_key_reads_back_from_its_spelling(key in ("[:%3A25é]{0,6}", any::<i64>(), any::<Vec<u8>>())) {
        let spelling = key.spell(&mut Spelling::default()).to_owned();
        prop_assert_eq!(<(String, i64, Vec<u8>)>::parse(&spelling).unwrap(), key);
    }
}
