//! What spares the origin: the Bloom filter, logical expiry, pins and warming.

use std::convert::Infallible;
use std::time::Duration;

use forebay::{Cache, CacheBuilder, Forebay, Tier};
use forebay_testkit::{Redis, eventually};

use crate::shop::{Node, Shop, settings};

async fn filtered(shop: &Shop, settings: forebay::Builder) -> Node {
    let node = shop.node_with(settings, |cache| cache.invalidated_by(shop.changes()).bloom(0.005)).await;
    node.until("the filter", |stats| stats.caches[0].filter_bytes.is_some()).await;
    node
}

#[tokio::test]
async fn the_filter_stops_missing_keys_passes_real_ones_and_learns_new_ones() {
    let (redis, shop) = (Redis::start(), Shop::with_rows(0..20_000));
    let node = filtered(&shop, settings(&redis.url())).await;
    node.prices.get_many(&Vec::from_iter(100_000..120_000)).await.unwrap();
    assert!(node.stats().missing_loads < 100, "{:?}", node.stats());
    assert!(node.stats().filter_bytes.unwrap() <= 2 * 20_000);
    assert!(
        node.prices
            .get_many(&Vec::from_iter((0..20_000).step_by(7)))
            .await
            .unwrap()
            .iter()
            .all(Option::is_some)
    );
    (100_000..100_100).for_each(|key| shop.write(key, 1));
    node.forebay.sync().await.unwrap();
    assert!(
        node.prices.get_many(&Vec::from_iter(100_000..100_100)).await.unwrap().iter().all(Option::is_some)
    );
}

#[tokio::test]
async fn a_new_node_takes_the_filter_from_redis_with_the_keys_that_came_since() {
    let (redis, shop) = (Redis::start(), Shop::with_rows(0..100));
    let first = filtered(&shop, settings(&redis.url())).await;
    for (key, damage) in [(500, &["PING"][..]), (501, &["XTRIM", "shop:fb1:{shop}:log", "MAXLEN", "1"])] {
        shop.write(key, 1);
        first.forebay.sync().await.unwrap();
        first.forebay.sync().await.unwrap();
        redis.run(damage);
        let new = filtered(&shop, settings(&redis.url())).await;
        assert_eq!((new.get(key).await, new.read(9999).await), (Some(1), (None, Tier::Filter)));
    }
    redis.query::<Vec<String>>(&["KEYS", "*}:filter:*"]).iter().for_each(|key| redis.run(&["DEL", key]));
    assert_eq!(filtered(&shop, settings(&redis.url())).await.get(501).await, Some(1));
    assert_eq!(shop.scans(), 1);
}

#[tokio::test]
async fn the_filter_denies_nothing_after_a_clear_or_out_of_step_and_is_rebuilt() {
    let shop = Shop::with_rows(0..100);
    let node = filtered(&shop, Forebay::builder("shop").max_staleness(Duration::from_millis(500))).await;
    shop.write_unlogged(500, 1);
    node.prices.clear().await.unwrap();
    assert_eq!(node.get(500).await, Some(1));
    eventually("a new filter", || async { node.read(fastrand::u64(1000..)).await.1 == Tier::Filter }).await;
    shop.set_down(true);
    node.until("it is out of step", |stats| !stats.caches[0].in_step).await;
    assert!(node.prices.get(&999).await.is_err());
}

#[tokio::test]
async fn the_filter_grows_with_the_table() {
    let shop = Shop::with_rows(0..100);
    let node = filtered(&shop, Forebay::builder("shop")).await;
    (100..20_000).for_each(|key| shop.write(key, 1));
    node.until("a larger filter", |stats| stats.caches[0].filter_bytes > Some(20_000)).await;
}

#[tokio::test]
async fn a_cache_aside_user_can_supply_the_keys_and_a_predicate() {
    let forebay = Forebay::builder("shop").connect().await.unwrap();
    let keys = || async { Ok::<_, Infallible>(vec![1, -1]) };
    let cache: Cache<i32, u8> =
        forebay.cache("x").bloom(0.001).sole_writer().keys(keys).reject(|key| *key < 0).build().unwrap();
    eventually("the filter", || async { forebay.stats().caches[0].filter_bytes.is_some() }).await;
    let from =
        async |key| cache.read_with(&key, || async { Ok::<_, Infallible>(Some(1)) }).await.unwrap().from;
    assert_eq!([from(1).await, from(2).await, from(-1).await], [Tier::Database, Tier::Filter, Tier::Filter]);
    cache.invalidate(&2).await.unwrap();
    assert_eq!(from(2).await, Tier::Database);
}

#[tokio::test]
async fn under_logical_expiry_no_reader_waits_and_the_fleet_reloads_once() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let logical = |ttl| move |cache: CacheBuilder<_, _>| cache.ttl(ttl).stale_while_revalidate(Duration::MAX);
    let filler = shop.node_with(settings(&redis.url()), logical(Duration::from_millis(1))).await;
    let mut nodes = Vec::new();
    for _ in 0..2 {
        nodes.push(shop.node_with(settings(&redis.url()), logical(Duration::from_secs(3600))).await);
    }
    filler.get(1).await;
    shop.write_unlogged(1, 11);
    let reload = shop.hold_next_load();
    eventually("the reload", || async { nodes[0].get(1).await == Some(10) && reload.arrivals() == 1 }).await;
    for node in nodes.iter().cycle().take(200) {
        assert_eq!(node.get(1).await, Some(10));
    }
    reload.open();
    for node in &nodes {
        eventually("the new value", || async { node.get(1).await == Some(11) }).await;
    }
    assert_eq!(shop.loads().len(), 2);
}

#[tokio::test]
async fn pinned_keys_are_refreshed_ahead_and_reloaded_after_an_invalidation_until_the_cache_goes() {
    let (redis, shop) = (Redis::start(), Shop::with_rows(0..10));
    let tune = |cache: CacheBuilder<_, _>| cache.ttl(Duration::from_millis(400)).pin_hottest(1);
    let node = shop.node_with(settings(&redis.url()), tune).await;
    node.prices.pin(&[1]).await.unwrap();
    for key in [2; 50].into_iter().chain([3, 3]) {
        node.get(key).await;
    }
    let loads = |key| shop.loads().concat().into_iter().filter(|loaded| *loaded == key).count();
    eventually("refreshes that nobody asked for", || async { loads(1) >= 4 && loads(2) >= 4 }).await;
    assert!(loads(3) <= 2 && node.stats().hot_keys[0] == "2");

    shop.write(1, 11);
    node.prices.invalidate(&1).await.unwrap();
    eventually("the reload", || async { node.prices.peek(&1, |price| price == Some(&11)) == Some(true) })
        .await;

    drop(node);
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    eventually("every task of the node to end", || async { tasks() == 0 }).await;
}

#[tokio::test]
async fn entries_that_are_read_shortly_before_they_expire_are_reloaded_ahead() {
    let shop = Shop::with_rows(0..2);
    let node = shop.node_with(Forebay::builder("shop"), |cache| cache.ttl(Duration::from_secs(4))).await;
    node.prices.get_many(&[0, 1]).await.unwrap();
    // `peek` starts no load, so only a reload ahead can bring the new value. If the test was too slow to read in the
    // last tenth of the TTL, it loads the entry again and has another go.
    eventually("a reload that no reader waited for", || async {
        shop.write_unlogged(0, 1);
        let price = node.prices.peek(&0, |price| price.copied());
        if price.is_none() {
            shop.write_unlogged(0, 0);
            node.get(0).await;
        }
        price == Some(Some(1))
    })
    .await;
    assert!(shop.loads()[1..].iter().all(|keys| keys == &[0]), "the entry that nobody read just expires");
}

#[tokio::test]
async fn warming_loads_a_whole_source_in_full_batches_for_every_node() {
    let (redis, shop) = (Redis::start(), Shop::with_rows(0..2560));
    let mut done = 0;
    assert_eq!(shop.node(&redis.url()).await.prices.warm_all(|more| done += more).await.unwrap(), 2560);
    assert_eq!((done, shop.loads().len()), (2560, 10));
    assert_eq!(shop.node(&redis.url()).await.read(2559).await, (Some(25_590), Tier::Redis));
}
