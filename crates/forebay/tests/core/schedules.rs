//! The order of events that breaks the protocol without each of R1 to R5, forced against a real Redis.

use forebay::Tier;
use forebay_testkit::{Proxy, Redis};

use crate::shop::{Node, Shop, join_flight};

const OLD: Option<u64> = Some(10);
const NEW: Option<u64> = Some(11);
/// Part of the reply that carries the entry of key 1: the length of its spelling, the spelling, and the value.
const OLD_ENTRY: &[u8] = b"\x00\x011\x0a";

/// A key that the node behind the proxy has in memory.
const SIGNAL: u64 = 2;

/// The node behind the proxy, and one that has put the old value in Redis.
async fn with_old_value_in_redis(redis: &Redis, proxy: &Proxy) -> (Shop, Node, Node) {
    let shop = Shop::with_rows([1]);
    let (near, far) = (shop.node(&redis.url_at(proxy.port())).await, shop.node(&redis.url()).await);
    assert_eq!((far.get(1).await, near.get(SIGNAL).await), (OLD, None));
    (shop, near, far)
}

/// 1. A read takes the lease and reads the old row.
/// 2. The writer commits and invalidates.
/// 3. The read offers its row to Redis.
#[tokio::test]
async fn r1_a_fill_needs_the_lease_that_it_took_before_reading() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let (one, other) = (shop.node(&redis.url()).await, shop.node(&redis.url()).await);
    let load = shop.hold_next_load();
    let read = one.begin(1).await;
    load.reached().await;
    shop.write(1, 11);
    one.prices.invalidate(&1).await.unwrap();
    load.open();
    assert_eq!(read.await.unwrap(), OLD);
    other.forebay.sync().await.unwrap();
    assert_eq!(other.read(1).await, (NEW, Tier::Database));
    assert_eq!(one.read(1).await, (NEW, Tier::Redis));
}

/// 1. The writer commits, and a read hits the old value in Redis.
/// 2. The writer invalidates.
/// 3. The read lands, and another looks in memory.
#[tokio::test]
async fn r2_a_marked_flight_does_not_fill_memory() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let (shop, node, writer) = with_old_value_in_redis(&redis, &proxy).await;
    shop.write(1, 11);
    let hit = proxy.hold_reply(OLD_ENTRY);
    let read = node.begin(1).await;
    hit.reached().await;
    invalidate_and_deliver(&writer, &node).await;
    hit.open();
    assert_eq!(read.await.unwrap(), OLD);
    assert_eq!(node.read(1).await, (NEW, Tier::Database));
}

/// As R2, but the second read begins before the first lands.
#[tokio::test]
async fn r3_a_read_never_joins_a_marked_flight() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let (shop, node, writer) = with_old_value_in_redis(&redis, &proxy).await;
    shop.write(1, 11);
    let hit = proxy.hold_reply(OLD_ENTRY);
    let first = node.begin(1).await;
    hit.reached().await;
    invalidate_and_deliver(&writer, &node).await;
    let second = node.begin(1).await;
    hit.open();
    assert_eq!((first.await.unwrap(), second.await.unwrap()), (OLD, NEW));
}

/// A held reply holds up its node's own requests, so another node writes. The log has a connection of its own, and
/// the loss of a second entry from memory shows that the node has applied it.
async fn invalidate_and_deliver(writer: &Node, node: &Node) {
    writer.prices.invalidate_many(&[1, SIGNAL]).await.unwrap();
    forebay_testkit::eventually("the invalidation", || async { node.prices.peek(&SIGNAL, |_| ()).is_none() })
        .await;
}

/// 1. The writer commits, and its delete is held back.
/// 2. Reads on both nodes find the old value.
/// 3. The delete goes through. Only then may memory be dropped, on either node.
#[tokio::test]
async fn r4_redis_comes_before_the_log_and_memory() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let (shop, writer, other) = with_old_value_in_redis(&redis, &proxy).await;
    assert_eq!(writer.get(1).await, OLD);
    shop.write(1, 11);
    let delete = proxy.hold_request("DEL\r\n");
    let prices = writer.prices.clone();
    let invalidation = tokio::spawn(async move { prices.invalidate(&1).await });
    delete.reached().await;
    other.forebay.sync().await.unwrap();
    // Had either been dropped by now, this read would copy the old value back from Redis, to stay.
    assert_eq!(other.read(1).await, (OLD, Tier::Memory));
    assert_eq!(writer.prices.peek(&1, |price| price.copied()), Some(OLD));
    delete.open();
    invalidation.await.unwrap().unwrap();
    assert_eq!(writer.get(1).await, NEW);
    other.forebay.sync().await.unwrap();
    assert_eq!(other.get(1).await, NEW);
}

/// 1. A node has the old value in memory.
/// 2. The writer invalidates.
/// 3. The entry is trimmed from the log before the node has read it.
#[tokio::test]
async fn r5_a_gap_in_the_log_clears_memory() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let (shop, node, writer) = with_old_value_in_redis(&redis, &proxy).await;
    assert_eq!(node.read(1).await, (OLD, Tier::Redis));
    proxy.cut();
    shop.write(1, 11);
    writer.prices.invalidate(&1).await.unwrap();
    writer.forebay.sync().await.unwrap();
    redis.run(&["XTRIM", "shop:fb1:{shop}:log", "MAXLEN", "1"]);
    proxy.heal();
    node.until_synced().await;
    assert_eq!(node.get(1).await, NEW);
}

#[tokio::test]
async fn r5_a_node_that_can_catch_up_keeps_the_rest_of_its_memory() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let (shop, node, writer) = with_old_value_in_redis(&redis, &proxy).await;
    node.get(1).await;
    proxy.cut();
    shop.write(1, 11);
    writer.prices.invalidate(&1).await.unwrap();
    proxy.heal();
    node.until_synced().await;
    assert_eq!((node.get(1).await, node.read(SIGNAL).await.1), (NEW, Tier::Memory));
}

/// R2 and R3 again, for a flight that loads: its value is neither kept nor given to a later read.
#[tokio::test]
async fn r2_and_r3_hold_for_a_load_too() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1, 2]));
    let node = shop.node(&redis.url()).await;
    for (key, read_meanwhile) in [(1, false), (2, true)] {
        let load = shop.hold_next_load();
        let first = node.begin(key).await;
        load.reached().await;
        shop.write(key, 11);
        node.prices.invalidate(&key).await.unwrap();
        let mut second = Box::pin(node.get(key));
        if read_meanwhile {
            join_flight(&redis, &node.forebay, &mut second).await;
        }
        load.open();
        assert_eq!((first.await.unwrap(), second.await), (Some(key * 10), NEW));
    }
}
