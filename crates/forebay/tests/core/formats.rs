//! Samples of what version 0.1 stores in Redis, which every later version must open, and what unknown formats do.
//!
//! The samples are literal on purpose. A change that breaks one needs a new format, not a new sample.

use std::collections::BTreeMap;
use std::time::Duration;

use forebay::{Error, EvictRule, Forebay, LockError, Tier, Write};
use forebay_testkit::{Redis, eventually};

use crate::ledger::{Ledger, durable_redis};
use crate::shop::{Shop, settings};

/// Runs commands whose words are separated by spaces.
fn store(redis: &Redis, commands: &[&[u8]]) {
    for command in commands {
        let words: Vec<_> = command.split(|byte| *byte == b' ').collect();
        redis::Cmd::new().arg(words).exec(&mut redis.connect()).unwrap();
    }
}

fn dump(redis: &Redis, pattern: &str) -> BTreeMap<String, Vec<u8>> {
    let keys = redis.query::<Vec<String>>(&["KEYS", pattern]);
    assert!(!keys.is_empty());
    keys.into_iter().map(|key| (key.clone(), redis.query(&["DUMP", &key]))).collect()
}

#[track_caller]
fn assert_too_new<T>(outcome: Result<T, impl Into<Error>>) {
    let message = outcome.err().expect("an error").into().to_string();
    assert!(message.contains("upgrade this node"), "{message}");
}

async fn node(redis: &Redis) -> Forebay {
    settings(&redis.url()).connect().await.unwrap()
}

/// The first write was set aside. Then come an increment, a put, an update and a delete.
const QUEUE: &[&[u8]] = &[
    b"HSET shop:fb1:q:{count}:state format 1 primary 5f3a id 0123456789abcdef replicated 0 head 1 tail 5 bytes 291 \
      refused 0123456789abcdef1 why:1 absent",
    b"ZADD shop:fb1:q:{count}:aside 1 \
      0000000000010123456789abcdef01a2d4e81b80\x01\0\x014\x92\xa14\x81\xa9increment\x91\x92\xa1n\x09",
    b"HSET shop:fb1:q:{count}:entries \
      000000000002 0000000000020123456789abcdef01a2d4e81b80\x01\0\x011\x92\xa11\x81\xa9increment\x91\x92\xa1n\x05 \
      000000000003 0000000000030123456789abcdef01a2d4e81b80\x01\0\x012\x92\xa12\x81\xa3put\xa17 \
      000000000004 0000000000040123456789abcdef01a2d4e81b80\x01\0\x014\x92\xa14\x81\xa6update\xa18 \
      000000000005 0000000000050123456789abcdef01a2d4e81b80\x01\0\x013\x92\xa13\xa6delete",
    b"ZADD shop:fb1:q:{count}:index 0 \0\x011000000000002 0 \0\x012000000000003 0 \0\x014000000000004 \
      0 \0\x013000000000005",
];

#[tokio::test]
async fn a_write_queue_is_read_applied_and_retried() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1, 3, 4]));
    store(&redis, QUEUE);
    let node = ledger.behind(&redis.url()).await;
    assert_eq!((node.get(1).await, node.get(2).await, node.get(3).await), (Some(5), Some(7), None));
    assert_eq!(ledger.commits(), 0);
    let aside = node.counts.set_aside(0).await.unwrap().remove(0);
    assert_eq!(
        (aside.id, aside.key.as_str(), aside.write),
        (1, "4", Write::Increment(vec![("n".into(), 9)]))
    );
    assert_eq!(node.counts.retry_set_aside(&[1]).await.unwrap(), 1);
    node.counts.flush().await.unwrap();
    assert_eq!([1, 2, 3, 4].map(|key| ledger.row(key)), [Some(5), Some(7), None, Some(17)]);
    assert_eq!(redis.query::<Vec<String>>(&["KEYS", "*:q:*"]), ["shop:fb1:q:{count}:state"]);
}

#[tokio::test]
async fn a_write_queue_of_a_later_format_is_refused_and_kept() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1, 3, 4]));
    let settings = settings(&redis.url()).timeout(Duration::from_millis(100));
    let node = ledger.behind_with(settings, |cache| cache).await.unwrap();
    store(&redis, QUEUE);
    store(
        &redis,
        &[
            b"HSET shop:fb1:q:{count}:entries 000000000002 0000000000020123456789abcdef01a2d4e81b80\x02later",
            b"ZADD shop:fb1:q:{count}:aside 0 0000000000000123456789abcdef01a2d4e81b80\x02later",
        ],
    );
    // All but the state, where a retry notes the primary whatever becomes of it.
    let before = dump(&redis, "*:q:{count}:[aei]*");
    assert_too_new(node.counts.flush().await);
    assert_too_new(node.counts.retry_set_aside(&[1, 0]).await);
    assert_too_new(node.counts.drop_set_aside(&[1, 0]).await);
    redis.run(&["HSET", "shop:fb1:q:{count}:state", "format", "2"]);
    assert_too_new(node.add(1, 1).await);
    assert_too_new(node.counts.set_aside(0).await);
    assert!(dump(&redis, "*:q:{count}:[aei]*") == before && ledger.commits() == 0);
}

/// A cap of two, with a third member in reserve.
const BOARD: &[&[u8]] = &[
    b"ZADD shop:fb1:board:{181cc5f5da256e1a}:sales:ranks -30 kettle -20.5 lamp",
    b"ZADD shop:fb1:board:{181cc5f5da256e1a}:sales:reserve -10 tray",
    b"HSET shop:fb1:board:{181cc5f5da256e1a}:sales:notes cap 2 added 1",
];

#[tokio::test]
async fn a_leaderboard_opens_and_one_of_a_later_format_is_refused_and_kept() {
    let redis = Redis::start();
    store(&redis, BOARD);
    let board = node(&redis).await.leaderboard("sales");
    let top =
        async || Vec::from_iter(board.top(9).await.unwrap().into_iter().map(|one| (one.member, one.score)));
    assert_eq!(top().await, [("kettle".into(), 30.0), ("lamp".into(), 20.5)]);
    board.add("tray", 15).await.unwrap();
    assert_eq!(top().await, [("kettle".into(), 30.0), ("tray".into(), 25.0)]);

    store(&redis, &[b"HSET shop:fb1:board:{181cc5f5da256e1a}:sales:notes format 2"]);
    let before = dump(&redis, "*:board:*");
    assert_too_new(board.top(1).await);
    assert_too_new(board.get("kettle").await);
    assert_too_new(board.len().await);
    assert_too_new(board.set("kettle", 1).await);
    assert_too_new(board.remove("kettle").await);
    assert_too_new(board.clear().await);
    assert_eq!(dump(&redis, "*:board:*"), before);
}

#[tokio::test]
async fn visitor_counts_open_and_those_of_a_later_format_are_refused_and_kept() {
    let redis = Redis::start();
    let home = node(&redis).await.visitors("home");
    // Days leave the retention, so the sample's must move with the calendar.
    let (today, key) = (home.today(), "shop:fb1:visitors:{5418d0abdced061a}:home");
    let (before, days) = (today.yesterday().unwrap(), format!("{key}:days"));
    let number = today.duration_since("1970-01-01".parse().unwrap()).as_hours() / 24;
    redis.run(&["PFADD", &format!("{key}:{}", today.strftime("%Y-%m-%d")), "ada", "eve"]);
    redis.run(&["SADD", &days, &number.to_string(), &(number - 1).to_string()]);
    home.record_on(today, &["ada", "bob"]).await.unwrap();
    assert_eq!(home.count(today).await.unwrap(), 3);
    assert!(home.count(before).await.unwrap_err().to_string().contains("no longer has"));

    redis.run(&["SADD", &days, "format"]);
    let stored = dump(&redis, "*:visitors:*");
    assert_too_new(home.record_on(today, &["zoe"]).await);
    assert_too_new(home.count(today).await);
    assert_eq!(dump(&redis, "*:visitors:*"), stored);
}

#[tokio::test]
async fn a_held_lock_and_its_counter_open_and_those_of_a_later_format_are_refused_and_kept() {
    let (redis, key) = (Redis::start(), "shop:fb1:locks:185");
    // The counter is ahead of any clock. The lock is held until the year 2109.
    store(
        &redis,
        &[b"HSET shop:fb1:locks:185 token 9000000000000000 lock:job \xcf\0\0\x04\0\0\0\0\0\x07\
            \xd9\x48aaaaaaaaaaaaaaaa0000000000000001\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\
            \x42\x90\0\0\0\0\0\0\x40\xdd\x4c\0\0\0\0\0\x3f\xf0\0\0\0\0\0\0\xa0"],
    );
    let lock = node(&redis).await.lock("job").wait(Duration::ZERO);
    assert!(matches!(lock.acquire().await, Err(LockError::Busy { .. })));
    redis.run(&["HDEL", key, "lock:job"]);
    let guard = lock.acquire().await.unwrap();
    assert_eq!(guard.token(), 9_000_000_000_000_001);
    guard.release().await.unwrap();

    redis.run(&["HSET", key, "format", "2"]);
    let before = dump(&redis, key);
    assert_too_new(lock.acquire().await);
    assert_eq!(dump(&redis, key), before);
}

/// A position after the feed's first change, saved in the year 2109 so that it is never forgotten; a second delete
/// that is due; and the same two in a later format.
const RULE: &[&[u8]] = &[
    b"HSET shop:fb1:{shop}:positions 8965402630606372718 \x93\x01\xcf\0\0\x04\0\0\0\0\0\x92\x91\xcf\x39\xa3\x80\xa7\xf6\x8f\x74\x77\x98\0\0\0\0\0\0\0\x01",
    b"ZADD shop:fb1:{shop}:backlog1:evict:price:a996427414d51aa1 1700000000000 n3",
    b"HSET shop:fb1:{shop}:positions 2 \x93\x02\x01\xa5later",
    b"ZADD shop:fb1:{shop}:backlog2:evict:price:a996427414d51aa1 0 n1",
];

#[tokio::test]
async fn a_rule_resumes_from_its_position_and_its_journal_and_leaves_later_formats_alone() {
    let (redis, shop) = (Redis::start(), Shop::default());
    store(&redis, RULE);
    redis.run(&["MSET", "1", "cached", "2", "cached", "3", "cached"]);
    shop.write(1, 10);
    shop.write(2, 20);
    let forebay = node(&redis).await;
    let rule = EvictRule { table: "price".into(), changes: shop.changes(), patterns: Vec::new() };
    let _eviction = forebay.evict(rule).start().await.unwrap();
    eventually("both deletes", || async { redis.query::<Vec<String>>(&["KEYS", "?"]) == ["1"] }).await;
    forebay.close().await;
    assert!(redis.query::<bool>(&["HEXISTS", "shop:fb1:{shop}:positions", "2"]));
    assert_eq!(dump(&redis, "*backlog2*").len(), 1);
}

#[tokio::test]
async fn an_entry_of_an_unknown_format_is_a_miss() {
    let (redis, shop) = (Redis::start(), Shop::with_rows(1..=4));
    shop.node(&redis.url()).await.prices.get_many(&[1, 2]).await.unwrap();
    store(
        &redis,
        &[
            b"SETRANGE shop:fb1:c:price:2 0 \x02",
            b"SET shop:fb1:c:price:3 \x01",
            b"HSET shop:fb1:c:price:4 a b",
        ],
    );
    let node = shop.node(&redis.url()).await;
    assert_eq!(node.read(1).await, (Some(10), Tier::Redis));
    for key in 2..=4 {
        assert_eq!(node.read(key).await, (Some(key * 10), Tier::Database));
    }
}

#[tokio::test]
async fn a_filter_or_a_message_of_an_unknown_format_is_done_without() {
    let (redis, shop) = (Redis::start(), Shop::with_rows([1]));
    let filtered = async || {
        shop.node_with(settings(&redis.url()), |cache| cache.invalidated_by(shop.changes()).bloom(0.005))
            .await
    };
    let (first, copies) = (filtered().await, || redis.query::<Vec<String>>(&["KEYS", "*}:filter:*"]));
    eventually("a copy of the filter", || async { copies().len() == 1 }).await;
    first.forebay.close().await;
    redis.run(&["SETRANGE", &copies()[0], "0", "\x02"]);
    let (scans, second) = (shop.scans(), filtered().await);
    second.until("a filter", |stats| stats.caches[0].filter_bytes.is_some()).await;
    assert!(second.get(1).await == Some(10) && shop.scans() > scans);

    // The message may have been an invalidation, so memory is no longer trusted.
    let log: String = redis.query(&["HGET", "shop:fb1:{shop}:state", "log"]);
    redis.run(&["XADD", "shop:fb1:{shop}:log", &format!("{log}-*"), "later", "body"]);
    eventually("memory to be cleared", || async { second.read(1).await.1 != Tier::Memory }).await;
}
