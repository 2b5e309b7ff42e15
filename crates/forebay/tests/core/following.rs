//! How the core drives a feed: election, proof, checkpoints, and following alone.

use std::time::Duration;

use forebay::{Cache, Forebay, Tier};
use forebay_testkit::{Proxy, Redis, eventually};

use crate::shop::{Node, Shop, settings};

async fn followed(shop: &Shop, settings: forebay::Builder) -> Node {
    shop.followed().node_with(settings, |cache| cache).await
}

fn is_following(node: &Node) -> bool {
    node.forebay.stats().feeds[0].following
}

#[tokio::test]
async fn one_node_follows_and_sync_brings_any_node_up_to_date() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let nodes =
        [followed(&shop, settings(&redis.url())).await, followed(&shop, settings(&redis.url())).await];
    for version in 0..100 {
        shop.write(1, version);
        let node = &nodes[version as usize % 2];
        node.forebay.sync().await.unwrap();
        assert_eq!(node.get(1).await, Some(version));
    }
    assert_eq!(nodes.each_ref().map(is_following), [true, false]);
}

#[tokio::test]
async fn without_redis_a_node_follows_by_itself() {
    let shop = Shop::with_rows([1, 2]);
    let node = followed(&shop, Forebay::builder("shop")).await;
    node.prices.get_many(&[1, 2]).await.unwrap();
    shop.write(1, 11);
    node.forebay.sync().await.unwrap();
    assert_eq!(
        (node.read(1).await, node.read(2).await),
        ((Some(11), Tier::Database), (Some(20), Tier::Memory))
    );
}

#[tokio::test]
async fn a_new_follower_resumes_where_the_last_stopped_and_clears_nothing() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1, 2]));
    let first = followed(&shop, settings(&redis.url())).await;
    first.prices.get_many(&[1, 2]).await.unwrap();
    first.forebay.close().await;
    shop.write(1, 11);
    let second = followed(&shop, settings(&redis.url())).await;
    assert_eq!(
        (second.read(1).await, second.read(2).await),
        ((Some(11), Tier::Database), (Some(20), Tier::Redis))
    );
}

#[tokio::test]
async fn a_cache_that_only_one_node_has_is_followed_and_adding_it_clears_no_other() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let (old, new) =
        (followed(&shop, settings(&redis.url())).await, followed(&shop, settings(&redis.url())).await);
    old.get(1).await;
    let stock: Cache<u64, u64> =
        new.forebay.cache("stock").source(shop.clone()).invalidated_by(shop.changes()).build().unwrap();
    new.forebay.sync().await.unwrap();
    assert_eq!(new.read(1).await.1, Tier::Redis);
    stock.get(&1).await.unwrap();
    shop.write(1, 11);
    new.forebay.sync().await.unwrap();
    assert_eq!(stock.get(&1).await.unwrap().as_deref(), Some(&11));
}

#[tokio::test]
async fn entries_from_before_a_watch_began_are_cleared() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    shop.node(&redis.url()).await.get(1).await;
    shop.write(1, 11);
    assert_eq!(followed(&shop, settings(&redis.url())).await.get(1).await, Some(11));
}

#[tokio::test]
async fn another_node_takes_over_from_a_follower_that_is_cut_off_which_follows_alone_meanwhile() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1, 2]));
    let proxy = Proxy::start(redis.port());
    let bounded = |url: &str| settings(url).max_staleness(Duration::from_secs(5));
    let cut_off = followed(&shop, bounded(&redis.url_at(proxy.port()))).await;
    let other = followed(&shop, bounded(&redis.url())).await;
    for node in [&cut_off, &other] {
        node.prices.get_many(&[1, 2]).await.unwrap();
    }
    proxy.cut();
    shop.write(1, 11);
    for node in [&cut_off, &other] {
        node.until_synced().await;
        assert_eq!((node.get(1).await, node.read(2).await), (Some(11), (Some(20), Tier::Memory)));
    }
    eventually("both to follow", || async { is_following(&cut_off) && is_following(&other) }).await;

    proxy.heal();
    let key = std::cell::Cell::new(2);
    eventually("the node to read Redis again", || async {
        key.set(key.get() + 1);
        other.get(key.get()).await;
        cut_off.read(key.get()).await.1 == Tier::Redis
    })
    .await;
    eventually("one follower", || async { is_following(&cut_off) != is_following(&other) }).await;
}

#[tokio::test]
async fn sync_names_the_cause_when_the_feed_fails() {
    let shop = Shop::with_rows([1]);
    let brief = Duration::from_millis(300);
    let node = followed(&shop, Forebay::builder("shop").max_staleness(brief).timeout(brief)).await;
    shop.set_down(true);
    node.until("the feed to fail", |stats| stats.feeds[0].fault.is_some()).await;
    assert!(node.forebay.sync().await.unwrap_err().to_string().contains("the shop is shut"));
    shop.set_down(false);
    node.until_synced().await;
    assert_eq!(node.forebay.stats().feeds[0].fault, None);
}

#[tokio::test]
async fn an_audit_repairs_what_no_feed_told_of_and_nothing_else() {
    let (redis, shop) = (Redis::start(), Shop::with_rows(0..1000));
    let node = followed(&shop, settings(&redis.url())).await;
    node.prices.get_many(&Vec::from_iter(0..=1000)).await.unwrap();
    shop.write_unlogged(5, 1);
    shop.write_unlogged(1000, 1);
    let mut audit = node.prices.audit(|_| {}).await.unwrap();
    audit.differed.sort();
    assert_eq!((audit.checked, audit.differed), (1001, vec!["1000".to_owned(), "5".to_owned()]));
    assert_eq!(
        (node.get(5).await, node.get(1000).await, node.stats().audit_differences),
        (Some(1), Some(1), 2)
    );
}

#[tokio::test]
async fn caches_that_are_audited_together_share_one_scan() {
    let (redis, shop) = (Redis::start(), Shop::with_rows(0..10));
    let node = shop.node(&redis.url()).await;
    let other = |name| node.forebay.cache::<u64, u64>(name).source(shop.clone()).build().unwrap();
    let caches = [other("pri"), other("price2"), other("prices"), other("zone")];
    for (cache, keys) in caches.iter().zip(1..) {
        cache.get_many(&Vec::from_iter(0..keys)).await.unwrap();
    }
    shop.write_unlogged(2, 77);
    let scans = redis.calls("scan");
    let audits = forebay::Cache::audit_many(&[&caches[3], &caches[0], &caches[1]], drop).await.unwrap();
    let found = Vec::from_iter(audits.into_iter().map(|audit| (audit.checked, audit.differed.concat())));
    assert_eq!(found, [(4, "2".to_owned()), (1, String::new()), (2, String::new())]);
    assert_eq!(redis.calls("scan") - scans, 1);
}

#[tokio::test]
async fn the_background_audit_finds_a_stale_entry_in_memory() {
    let shop = Shop::with_rows([1]);
    let often = |cache: forebay::CacheBuilder<_, _>| {
        cache.invalidated_by(shop.changes()).audit_every(Duration::from_millis(20))
    };
    let node = shop.node_with(Forebay::builder("shop"), often).await;
    node.get(1).await;
    shop.write_unlogged(1, 11);
    eventually("the repair", || async { node.get(1).await == Some(11) }).await;
    node.until("the count", |stats| stats.caches[0].audit_differences == 1).await;
}

#[tokio::test]
async fn with_no_follower_anywhere_a_node_that_was_cut_off_goes_back_to_redis() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let (proxy, feed) = (Proxy::start(redis.port()), Shop::default());
    let brief = settings(&redis.url_at(proxy.port())).max_staleness(Duration::from_millis(500));
    let node = shop.node_with(brief, |cache| cache.invalidated_by(feed.changes())).await;
    proxy.cut();
    node.until("Redis to be down", |stats| stats.redis_fault.is_some()).await;
    feed.set_down(true);
    proxy.heal();
    let is_stored = || redis.query::<bool>(&["EXISTS", "shop:fb1:c:price:1"]);
    eventually("a fill in Redis", || async { node.get(1).await == Some(10) && is_stored() }).await;
}

#[tokio::test]
async fn a_cut_off_node_keeps_to_the_bound_for_changes_that_only_a_call_tells_of() {
    const BOUND: Duration = Duration::from_millis(500);
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let proxy = Proxy::start(redis.port());
    let partly = |cache: forebay::CacheBuilder<_, _>| cache.invalidated_by(shop.changes());
    let other = shop.node_with(settings(&redis.url()), partly).await;
    let cut_off = shop.node_with(settings(&redis.url_at(proxy.port())).max_staleness(BOUND), partly).await;
    cut_off.get(1).await;
    proxy.cut();
    cut_off.until("Redis to be down", |stats| stats.redis_fault.is_some()).await;
    shop.write_unlogged(1, 11);
    other.prices.invalidate(&1).await.unwrap();
    tokio::time::sleep(BOUND).await;
    cut_off.until_synced().await;
    assert_eq!(cut_off.get(1).await, Some(11));
}
