//! Redis or the origin down, frozen, emptied or replaced.

use std::time::{Duration, Instant};

use forebay::{ErrorKind, Tier};
use forebay_testkit::{Cluster, Proxy, Redis, Sentinel, eventually};

use crate::shop::{Node, PATIENCE, Shop, settings};

const BOUND: Duration = Duration::from_millis(500);

/// G3 itself: no read that begins later than the bound after `written` may return anything but `new`.
async fn assert_fresh_within_bound(node: &Node, key: u64, new: u64, written: Instant) {
    loop {
        let late = written.elapsed() > BOUND;
        let value = node.get(key).await;
        if late {
            return assert_eq!(value, Some(new));
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn a_node_that_hears_nothing_stops_trusting_memory_within_the_bound() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let proxy = Proxy::start(redis.port());
    let deaf =
        settings(&redis.url_at(proxy.port())).max_staleness(BOUND).redis_timeout(Duration::from_secs(1));
    let (deaf, writer) = (shop.node_with(deaf, |cache| cache).await, shop.node(&redis.url()).await);
    deaf.get(1).await;
    proxy.blackhole();
    shop.write(1, 11);
    writer.prices.invalidate(&1).await.unwrap();
    assert_fresh_within_bound(&deaf, 1, 11, Instant::now()).await;
    assert!(!deaf.stats().in_step);
    proxy.heal();
    deaf.until("it is in step again", |stats| stats.caches[0].in_step && stats.redis_fault.is_none()).await;
}

#[tokio::test]
async fn an_undelivered_invalidation_is_reported_holds_here_and_is_retried() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let proxy = Proxy::start(redis.port());
    let (cut_off, other) = (shop.node(&redis.url_at(proxy.port())).await, shop.node(&redis.url()).await);
    assert_eq!((cut_off.get(1).await, other.get(1).await), (Some(10), Some(10)));
    proxy.cut();
    shop.write(1, 11);
    let error = cut_off.prices.invalidate(&1).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Redis && error.to_string().contains("will be retried"), "{error}");
    assert_eq!(cut_off.read(1).await, (Some(11), Tier::Database));
    proxy.heal();
    eventually("the retry", || async { other.get(1).await == Some(11) }).await;
    cut_off.until("nothing is undelivered", |stats| stats.undelivered == 0).await;
}

#[tokio::test]
async fn a_node_starts_without_redis_and_joins_when_it_appears() {
    let (redis, shop) = (Redis::start(), Shop::with_rows(0..100_000));
    redis.kill();
    let node = shop.node(&redis.url()).await;
    assert!(node.forebay.stats().redis_fault.unwrap().contains(&redis.port().to_string()));
    assert_eq!(
        (node.read(1).await, node.read(1).await),
        ((Some(10), Tier::Database), (Some(10), Tier::Memory))
    );
    redis.restart();
    node.until("Redis is back", |stats| stats.redis_fault.is_none()).await;
    node.until_synced().await;
    node.get(2).await;
    assert_eq!(shop.node(&redis.url()).await.read(2).await, (Some(20), Tier::Redis));
}

#[tokio::test]
async fn after_flushall_nodes_agree_on_a_new_epoch_and_hear_each_other() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let (one, other) = (shop.node(&redis.url()).await, shop.node(&redis.url()).await);
    other.get(1).await;
    redis.run(&["FLUSHALL"]);
    shop.write(1, 11);
    one.prices.invalidate(&1).await.unwrap();
    one.until_synced().await;
    other.until_synced().await;
    assert_eq!(
        (other.read(1).await, one.read(1).await),
        ((Some(11), Tier::Database), (Some(11), Tier::Redis))
    );
}

#[tokio::test]
async fn a_restart_from_an_old_snapshot_brings_back_no_deleted_value() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let node = shop.node(&redis.url()).await;
    node.get(1).await;
    redis.run(&["SAVE"]);
    shop.write(1, 11);
    node.prices.invalidate(&1).await.unwrap();
    redis.kill();
    redis.restart();
    assert!(redis.query::<bool>(&["EXISTS", "shop:fb1:c:price:1"]));
    assert_eq!(shop.node(&redis.url()).await.get(1).await, Some(11));
}

#[tokio::test]
async fn a_full_redis_still_carries_invalidations_and_reads_go_on() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let (one, other) = (shop.node(&redis.url()).await, shop.node(&redis.url()).await);
    other.get(1).await;
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    shop.write(1, 11);
    one.prices.invalidate(&1).await.unwrap();
    other.forebay.sync().await.unwrap();
    assert_eq!(other.read(1).await, (Some(11), Tier::Database));
}

/// How the primary goes away.
#[derive(Clone, Copy)]
enum Loss {
    Killed,
    /// It is frozen, and wakes after the promotion.
    Frozen,
}

/// The replica has the old entry and never gets its delete. After its promotion the old value must not come back.
async fn lose_primary(url: &str, (primary, replica): (&Redis, &Redis), key: u64, loss: Loss) {
    let shop = Shop::with_rows([key]);
    let quick = || settings(url).max_staleness(BOUND).redis_timeout(Duration::from_secs(1));
    let (reader, writer) =
        (shop.node_with(quick(), |cache| cache).await, shop.node_with(quick(), |cache| cache).await);
    let entry = format!("shop:fb1:c:price:{key}");
    let is_stored = |redis: &Redis| redis.query::<Vec<String>>(&["KEYS", &entry]).len() == 1;
    eventually("a fill", || async {
        writer.prices.invalidate(&key).await.is_ok() && reader.get(key).await.is_some() && is_stored(primary)
    })
    .await;
    replica.catch_up_with(primary);
    replica.stop_replicating();
    shop.write(key, 1);
    eventually("the invalidation", || async { writer.prices.invalidate(&key).await.is_ok() }).await;
    let written = Instant::now();
    match loss {
        Loss::Killed => primary.kill(),
        Loss::Frozen => primary.freeze(),
    }
    assert_fresh_within_bound(&reader, key, 1, written).await;
    eventually("the promotion", || async { replica.is_primary() }).await;
    if let Loss::Frozen = loss {
        primary.thaw();
    }
    for node in [&reader, &writer, &shop.node_with(quick(), |cache| cache).await] {
        node.until_synced().await;
        assert_eq!(node.get(key).await, Some(1));
    }
    shop.write(key, 2);
    eventually("an invalidation afterwards", || async { writer.prices.invalidate(&key).await.is_ok() }).await;
    assert_fresh_within_bound(&reader, key, 2, Instant::now()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn under_sentinel_no_deleted_value_comes_back() {
    for loss in [Loss::Killed, Loss::Frozen] {
        let sentinel = Sentinel::start();
        lose_primary(&sentinel.url(), (sentinel.primary(), sentinel.replica()), 1, loss).await;
    }
}

/// The lost shard is not the log's, so that nothing but the entry's stamp protects it.
#[tokio::test(flavor = "multi_thread")]
async fn under_cluster_no_deleted_value_comes_back() {
    for loss in [Loss::Killed, Loss::Frozen] {
        let cluster = Cluster::with_replicas();
        let entry = |key| format!("shop:fb1:c:price:{key}");
        let log = cluster.primary_of("shop").port();
        let key = (1..).find(|key| cluster.primary_of(&entry(*key)).port() != log).unwrap();
        lose_primary(
            &cluster.url(),
            (cluster.primary_of(&entry(key)), cluster.replica_of(&entry(key))),
            key,
            loss,
        )
        .await;
    }
}

#[tokio::test]
async fn when_the_reload_fails_an_aged_entry_is_served_marked_and_an_invalidated_one_is_not() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1, 2]));
    let brief = |cache: forebay::CacheBuilder<_, _>| {
        cache.ttl(Duration::from_millis(50)).stale_if_error(PATIENCE * 2)
    };
    let (one, other) = (
        shop.node_with(settings(&redis.url()), brief).await,
        shop.node_with(settings(&redis.url()), brief).await,
    );
    one.prices.get_many(&[1, 2, 3]).await.unwrap();
    shop.set_down(true);
    one.prices.invalidate(&2).await.unwrap();
    eventually("a stale read", || async { one.read(1).await == (Some(10), Tier::Stale) }).await;
    assert_eq!(other.read(1).await, (Some(10), Tier::Stale), "from Redis");
    assert_eq!(one.prices.get(&2).await.unwrap_err().kind(), ErrorKind::Origin);
    eventually("missing to become an error", || async { one.prices.get(&3).await.is_err() }).await;
    assert!(one.stats().reads.stale > 0);
}

#[tokio::test]
async fn past_stale_if_error_reads_fail() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let followed = |cache: forebay::CacheBuilder<_, _>| cache.invalidated_by(shop.changes());
    let node =
        shop.node_with(settings(&redis.url()).max_staleness(BOUND).stale_if_error(BOUND), followed).await;
    node.get(1).await;
    shop.set_down(true);
    tokio::time::sleep(BOUND * 2).await;
    assert!(node.prices.get(&1).await.unwrap_err().to_string().contains("the shop is shut"));
}

#[tokio::test]
async fn the_breaker_spares_a_failing_origin_and_closes_unaided() {
    let shop = Shop::with_rows([1]);
    let node = shop.node_with(forebay::Forebay::builder("shop"), |cache| cache).await;
    shop.set_down(true);
    eventually("the breaker to open", || async {
        node.prices.get(&1).await.is_err() && node.stats().origin.fault.is_some()
    })
    .await;
    let (loads, began) = (shop.loads().len(), Instant::now());
    for _ in 0..1000 {
        assert!(node.prices.get(&1).await.unwrap_err().to_string().contains("the shop is shut"));
    }
    assert!(shop.loads().len() - loads <= began.elapsed().as_millis() as usize / 240 + 1);
    shop.set_down(false);
    eventually("the breaker to close", || async { node.prices.get(&1).await.is_ok() }).await;
    assert_eq!(node.stats().origin.fault, None);
}

/// The feed is back before the breaker's next trial, and takes away values that were being served as stale.
#[tokio::test]
async fn a_key_that_changes_as_the_origin_comes_back_is_loaded_though_the_breaker_is_open() {
    let shop = Shop::with_rows([1]);
    let settings = forebay::Forebay::builder("shop").max_staleness(PATIENCE);
    let node = shop.node_with(settings, |cache| cache.invalidated_by(shop.changes())).await;
    node.get(1).await;
    shop.set_down(true);
    eventually("a failed trial", || async {
        let (was_open, loads) = (node.stats().origin.fault.is_some(), shop.loads().len());
        node.prices.get(&2).await.is_err() && was_open && shop.loads().len() > loads
    })
    .await;
    shop.set_down(false);
    shop.write(1, 11);
    eventually("the new value, with no error on the way", || async { node.get(1).await == Some(11) }).await;
}

/// The writer is slow to learn of a failover, and its old primary goes on answering.
#[tokio::test]
async fn an_invalidation_that_a_replaced_primary_accepted_is_not_lost() {
    let (old, new, shop) = (Redis::start(), Redis::start(), Shop::with_rows([1]));
    let proxy = Proxy::start(old.port());
    let (writer, reader) = (shop.node(&old.url_at(proxy.port())).await, shop.node(&new.url()).await);
    reader.get(1).await;
    shop.write(1, 11);
    writer.prices.invalidate(&1).await.unwrap();
    proxy.redirect(new.port());
    eventually("the new value", || async { reader.get(1).await == Some(11) }).await;
}

/// Proxies to the Sentinels of `sentinel`, and the URL through them.
fn behind_proxies(sentinel: &Sentinel) -> (Vec<Proxy>, String) {
    let proxies = Vec::from_iter(sentinel.sentinels().iter().map(|it| Proxy::start(it.port())));
    let addresses = Vec::from_iter(proxies.iter().map(|proxy| format!("127.0.0.1:{}", proxy.port())));
    (proxies, format!("redis+sentinel://{}/{}", addresses.join(","), Sentinel::SERVICE))
}

/// As above, but the writer never learns of the failover. A node that saw it makes up for that.
#[tokio::test(flavor = "multi_thread")]
async fn an_invalidation_that_a_replaced_primary_accepted_outlives_its_sender() {
    let (old, new, shop) = (Sentinel::start(), Sentinel::start(), Shop::with_rows([1]));
    let ((sentinels, url), primary) = (behind_proxies(&old), Proxy::start(new.primary().port()));
    let (writer, _witness) = (shop.node(&old.url()).await, shop.node(&url).await);
    let clear = primary.hold_request("$5\r\nclear\r\n");
    for (proxy, sentinel) in sentinels.iter().zip(new.sentinels()) {
        proxy.advertise(&primary);
        proxy.redirect(sentinel.port());
    }
    let reader = shop.node(&new.url()).await;
    reader.get(1).await;
    shop.write(1, 11);
    writer.prices.invalidate(&1).await.unwrap();
    assert_eq!(reader.get(1).await, Some(10));
    clear.open();
    eventually("the new value", || async { reader.get(1).await == Some(11) }).await;
}

#[tokio::test]
async fn an_invalidation_fails_once_its_primary_has_gone_unconfirmed_for_long() {
    let (sentinel, shop) = (Sentinel::start(), Shop::with_rows([1]));
    let (sentinels, url) = behind_proxies(&sentinel);
    // The node's own check is still waiting for the Sentinels when the invalidation comes.
    let node = shop.node_with(settings(&url).redis_timeout(Duration::from_secs(8)), |cache| cache).await;
    sentinels.iter().for_each(Proxy::blackhole);
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(node.prices.invalidate(&1).await.unwrap_err().kind(), ErrorKind::Redis);
}

#[tokio::test]
async fn a_loader_that_keeps_refusing_one_key_does_not_open_the_breaker() {
    let forebay = forebay::Forebay::builder("shop").connect().await.unwrap();
    let (users, began) = (forebay.cache::<u8, u8>("user").build().unwrap(), Instant::now());
    while began.elapsed() < Duration::from_millis(1200) {
        let read = users.get_with(&0, || async { Err("not found") }).await;
        assert!(matches!(read, Err(forebay::LoadError::Loader("not found"))));
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn nodes_of_a_program_that_seeds_fastrand_are_told_apart() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let mut nodes = Vec::new();
    for _ in 0..2 {
        let seeded = |cache| {
            fastrand::seed(7);
            cache
        };
        nodes.push(shop.node_with(settings(&redis.url()), seeded).await);
    }
    nodes[0].get(1).await;
    shop.write(1, 11);
    nodes[1].prices.invalidate(&1).await.unwrap();
    nodes[0].until_synced().await;
    assert_eq!(nodes[0].get(1).await, Some(11));
}
