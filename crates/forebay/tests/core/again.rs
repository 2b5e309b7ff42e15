//! The delayed second invalidation. `write_unlogged` stands for a replica that catches up.

use std::time::{Duration, Instant};

use forebay::{Forebay, Tier};
use forebay_testkit::{Redis, eventually};

use crate::shop::{Node, Shop, settings};

const LAG: Duration = Duration::from_millis(300);

async fn lagging(shop: &Shop, settings: forebay::Builder) -> Node {
    shop.node_with(settings, |cache| cache.invalidate_again_after(LAG)).await
}

/// Loads the old value between the two invalidations, and then has the replica catch up.
async fn cache_the_old_value(shop: &Shop, node: &Node, new: u64, invalidate: impl AsyncFn()) {
    loop {
        let began = Instant::now();
        invalidate().await;
        let old = node.get(1).await;
        // On a busy machine the second may have come already, and then there was no race.
        if began.elapsed() < LAG {
            assert_ne!(old, Some(new));
            return shop.write_unlogged(1, new);
        }
    }
}

fn journals(redis: &Redis) -> Vec<String> {
    redis.query(&["KEYS", "*backlog1:cache:price"])
}

#[tokio::test]
async fn what_a_lagging_replica_gave_is_invalidated_again() {
    let redis = Redis::start();
    for settings in [settings(&redis.url()), Forebay::builder("shop")] {
        let shop = Shop::with_rows([1, 2]);
        let node = lagging(&shop, settings).await;
        node.get(2).await;
        cache_the_old_value(&shop, &node, 11, async || node.prices.invalidate(&1).await.unwrap()).await;
        eventually("the second invalidation", || async { node.get(1).await == Some(11) }).await;
        assert_eq!(node.read(2).await.1, Tier::Memory);

        cache_the_old_value(&shop, &node, 12, async || node.prices.clear().await.unwrap()).await;
        eventually("the second clear", || async { node.get(1).await == Some(12) }).await;
        eventually("an empty journal", || async { journals(&redis).is_empty() }).await;
    }
}

#[tokio::test]
async fn a_change_from_the_feed_is_repeated_too() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let node = shop
        .node_with(settings(&redis.url()), |cache| {
            cache.invalidated_by(shop.changes()).invalidate_again_after(LAG)
        })
        .await;
    eventually("the repeat of the first clear", || async { journals(&redis).is_empty() }).await;
    let change = async || {
        shop.write(1, 10);
        node.forebay.sync().await.unwrap();
    };
    cache_the_old_value(&shop, &node, 11, change).await;
    eventually("the second invalidation", || async { node.get(1).await == Some(11) }).await;
}

#[tokio::test]
async fn another_node_takes_over_the_journal_of_one_that_is_gone_as_it_falls_due() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1, 2]));
    let hour = Duration::from_secs(3600);
    let first = shop.node_with(settings(&redis.url()), |cache| cache.invalidate_again_after(hour)).await;
    first.prices.invalidate_many(&[1, 2]).await.unwrap();
    first.prices.get_many(&[1, 2]).await.unwrap();
    first.forebay.close().await;
    shop.write_unlogged(1, 11);
    let journal = "shop:fb1:{shop}:backlog1:cache:price";
    let members = || redis.query::<Vec<String>>(&["ZRANGE", journal, "0", "-1"]);
    assert_eq!(members(), ["n1", "n2"]);

    let heir = lagging(&shop, settings(&redis.url())).await;
    assert_eq!((heir.get(1).await, heir.get(2).await), (Some(10), Some(20)));
    redis.run(&["ZINCRBY", journal, "-3600000", "n1"]);
    eventually("the takeover", || async { members() == ["n2"] }).await;
    assert_eq!((heir.get(1).await, heir.read(2).await.1), (Some(11), Tier::Memory));
}

#[tokio::test]
async fn write_behind_is_refused_for_a_source_that_lags() {
    let (redis, ledger) = (Redis::start(), crate::ledger::Ledger::default());
    let forebay = settings(&redis.url()).connect().await.unwrap();
    let counts = forebay.cache::<u64, i64>("count").source(ledger.clone()).invalidate_again_after(LAG);
    let error = counts.write_behind(ledger).build().await.unwrap_err().to_string();
    assert!(error.contains("must load from the primary"), "{error}");
}
