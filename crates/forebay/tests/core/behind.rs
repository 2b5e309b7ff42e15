//! Write-behind, to a sink of the user's own: G6, and reads of pending writes.

use std::time::Duration;

use forebay::{ErrorKind, MAX_QUEUED_WRITE_BYTES, Tier};
use forebay_testkit::{Proxy, eventually};
use futures_util::future::try_join_all;

use crate::ledger::{Ledger, NEVER, Point, durable_redis};
use crate::shop::{Shop, settings};

const SOON: Duration = Duration::from_millis(10);

#[tokio::test]
async fn reads_see_pending_writes_and_any_node_flushes_them_together() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1, 3]));
    let (one, two) = (ledger.behind(&redis.url()).await, ledger.behind(&redis.url()).await);
    assert_eq!((two.get(1).await, two.get(2).await), (Some(0), None));

    try_join_all((0..1000).map(|_| one.add(1, 1))).await.unwrap();
    one.counts.put(&2, &7).await.unwrap();
    one.counts.delete(&3).await.unwrap();
    two.until_synced().await;
    for _ in 0..2 {
        assert_eq!((one.get(1).await, two.get(2).await, two.get(3).await), (Some(1000), Some(7), None));
        one.counts.clear().await.unwrap();
    }
    let with_loader = one.counts.get_with(&1, || async { Ok::<_, String>(ledger.row(1)) }).await;
    assert_eq!(with_loader.unwrap().as_deref(), Some(&1000));
    assert_eq!(one.counts.audit(drop).await.unwrap().differed, [""; 0]);
    assert_eq!((ledger.row(1), ledger.commits()), (Some(0), 0));

    two.forebay.flush().await.unwrap();
    assert_eq!(
        (ledger.row(1), ledger.row(2), ledger.row(3), ledger.commits()),
        (Some(1000), Some(7), None, 1)
    );
    assert_eq!((one.get(1).await, two.queue().queued), (Some(1000), 0));
    assert_eq!(redis.query::<Vec<String>>(&["KEYS", "*:q:*"]), ["shop:fb1:q:{count}:state"]);
    assert_eq!(redis.query::<u64>(&["HGET", "shop:fb1:q:{count}:state", "bytes"]), 0);
}

#[tokio::test]
async fn a_read_has_the_writes_applied_if_it_cannot_foresee_them_or_they_are_too_many() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1, 2]));
    let node = ledger.behind_with(settings(&redis.url()).max_concurrency(1), |cache| cache).await.unwrap();
    node.counts.update(&1, &4).await.unwrap();
    assert_eq!((node.get(1).await, ledger.row(1)), (Some(4), Some(4)));

    try_join_all((0..5000).map(|_| node.counts.put(&2, &9))).await.unwrap();
    assert_eq!((node.get(2).await, ledger.row(2)), (Some(9), Some(9)));
}

#[tokio::test]
async fn a_read_during_a_flush_counts_each_write_once() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1]));
    let (reader, flusher) = (ledger.behind(&redis.url()).await, ledger.behind(&redis.url()).await);

    // The whole flush comes between the read of the queue and that of the row.
    reader.add(1, 5).await.unwrap();
    let load = ledger.hold(Point::BeforeLoad);
    let flush = async {
        load.reached().await;
        flusher.counts.flush().await.unwrap();
        load.open();
    };
    assert_eq!(tokio::join!(reader.get(1), flush).0, Some(5));

    // The whole read comes between the commit and the trimming of the queue.
    reader.add(1, 5).await.unwrap();
    let committed = ledger.hold(Point::AfterCommit);
    let read = async {
        committed.reached().await;
        reader.add(1, 1).await.unwrap();
        assert_eq!((ledger.row(1), reader.get(1).await), (Some(10), Some(11)));
        committed.open();
    };
    tokio::join!(flusher.counts.flush(), read).0.unwrap();
}

#[tokio::test]
async fn a_flusher_that_dies_after_its_commit_or_wakes_after_it_was_replaced_applies_nothing_twice() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1]));
    let (old, new) = (ledger.behind(&redis.url()).await, ledger.behind(&redis.url()).await);

    old.add(1, 1).await.unwrap();
    let committed = ledger.hold(Point::AfterCommit);
    tokio::select! {
        _ = old.counts.flush() => panic!("the flush is held"),
        () = committed.reached() => {}
    }
    new.add(1, 10).await.unwrap();
    new.counts.flush().await.unwrap();
    assert_eq!(ledger.row(1), Some(11));

    old.add(1, 100).await.unwrap();
    let asleep = ledger.hold(Point::BeforeCommit);
    let replace = async {
        asleep.reached().await;
        new.counts.flush().await.unwrap();
        new.add(1, 1000).await.unwrap();
        asleep.open();
    };
    tokio::join!(old.counts.flush(), replace).0.unwrap();
    new.counts.flush().await.unwrap();
    assert_eq!(ledger.row(1), Some(1111));
}

#[tokio::test]
async fn a_refused_write_is_set_aside_and_can_be_retried_or_dropped() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1]));
    let node = ledger.behind(&redis.url()).await;
    for key in [1, 8, 1, 1, 9, 1] {
        node.add(key, 1).await.unwrap();
    }
    node.counts.flush().await.unwrap();
    assert_eq!((ledger.row(1), node.queue().set_aside), (Some(4), 2));
    let aside = node.counts.set_aside(0).await.unwrap();
    let listed: Vec<_> =
        aside.iter().map(|it| format!("{} {} {}: {}", it.id, it.key, it.write, it.reason)).collect();
    assert_eq!(
        listed,
        [r#"2 8 increment "n" by 1: no such counter"#, r#"5 9 increment "n" by 1: no such counter"#]
    );

    ledger.set(8, 20);
    assert_eq!(node.counts.retry_set_aside(&[2, 2, 3]).await.unwrap(), 1);
    assert_eq!(node.get(8).await, Some(21));
    assert_eq!(node.counts.drop_set_aside(&[5]).await.unwrap(), 1);
    node.counts.flush().await.unwrap();
    assert_eq!((ledger.row(8), ledger.row(9), node.queue().set_aside), (Some(21), None, 0));
}

#[tokio::test]
async fn a_flusher_that_dies_after_its_verdict_leaves_the_write_set_aside_and_unapplied() {
    let (redis, ledger) = (durable_redis(), Ledger::default());
    let node = ledger.behind(&redis.url()).await;
    node.add(1, 1).await.unwrap();
    let verdict = ledger.hold(Point::AfterCommit);
    tokio::select! {
        _ = node.counts.flush() => panic!("the flush is held"),
        () = verdict.reached() => {}
    }
    ledger.set(1, 0);
    node.counts.flush().await.unwrap();
    assert_eq!((ledger.row(1), node.counts.set_aside(0).await.unwrap().len()), (Some(0), 1));
}

#[tokio::test]
async fn an_outage_only_delays_and_a_full_queue_pushes_back() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1]));
    let node = ledger.behind_with(settings(&redis.url()), |cache| cache.max_queued(3).flush_every(SOON));
    let node = node.await.unwrap();
    ledger.set_down(true);
    for _ in 0..3 {
        node.add(1, 1).await.unwrap();
    }
    assert_eq!(node.add(1, 1).await.unwrap_err().kind(), ErrorKind::Overloaded);
    let too_large = node.counts.update(&1, &"x".repeat(MAX_QUEUED_WRITE_BYTES)).await;
    assert_eq!(too_large.unwrap_err().kind(), ErrorKind::Invalid);
    eventually("the figures", || async { node.queue().queued == 3 && node.queue().fault.is_some() }).await;

    ledger.set_down(false);
    eventually("the flush", || async { node.queue().queued == 0 && node.queue().fault.is_none() }).await;
    assert_eq!((ledger.row(1), node.queue().set_aside), (Some(3), 0));
}

#[tokio::test]
async fn the_flusher_invalidates_for_a_writer_that_died_first() {
    for origin_is_down in [false, true] {
        let (redis, ledger) = (durable_redis(), Ledger::with_rows([1]));
        let proxy = Proxy::start(redis.port());
        let reader =
            ledger.behind_with(settings(&redis.url()), |cache| cache.flush_every(SOON)).await.unwrap();
        eventually("an election", || async { !redis.query::<Vec<String>>(&["KEYS", "*locks*"]).is_empty() })
            .await;
        // Denied the script that follows a push, it has to invalidate by itself, as on a cluster.
        redis.run(&["ACL", "SETUSER", "writer", "on", "nopass", "~*", "&*", "+@all", "-eval"]);
        let writer = ledger.behind(&format!("redis://writer:any@127.0.0.1:{}", proxy.port())).await;
        assert_eq!(reader.get(1).await, Some(0));

        ledger.set_down(origin_is_down);
        let invalidation = proxy.hold_request("\r\nDEL\r\n");
        tokio::select! {
            _ = writer.add(1, 1) => panic!("the invalidation is held"),
            () = invalidation.reached() => {}
        }
        eventually("the old value to go", || async {
            reader.counts.peek(&1, |old| old == Some(&0)) != Some(true)
        })
        .await;
    }
}

#[tokio::test]
async fn a_node_that_cannot_reach_the_queue_fails_rather_than_guess() {
    let (redis, ledger, feed) = (durable_redis(), Ledger::with_rows([1, 2]), Shop::default());
    let proxy = Proxy::start(redis.port());
    let forebay = settings(&redis.url_at(proxy.port())).max_staleness(Duration::from_secs(1));
    let forebay = forebay.connect().await.unwrap();
    let counts = forebay.cache("count").source(ledger.clone()).invalidated_by(feed.changes());
    let counts = counts.write_behind(ledger.clone()).flush_every(NEVER).build().await.unwrap();
    eventually("a hit", || async { counts.read(&1).await.is_ok_and(|read| read.from == Tier::Memory) }).await;

    proxy.cut();
    assert_eq!(counts.get(&2).await.unwrap_err().kind(), ErrorKind::Redis);
    assert_eq!(counts.increment(&2, "n", 1).await.unwrap_err().kind(), ErrorKind::Redis);
    let fails = async || counts.read(&1).await.inspect(|read| assert_ne!(read.from, Tier::Stale)).is_err();
    eventually("memory to be distrusted, though the node follows by itself", fails).await;
}

#[tokio::test]
async fn a_new_filter_knows_the_keys_that_are_only_in_the_queue() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1]));
    let writer = ledger.behind(&redis.url()).await;
    writer.counts.put(&2, &7).await.unwrap();

    let forebay = settings(&redis.url()).connect().await.unwrap();
    let counts = forebay.cache("count").source(ledger.clone()).bloom(1e-6).sole_writer();
    let counts = counts.write_behind(ledger.clone()).flush_every(NEVER).build().await.unwrap();
    eventually("the filter", || async { forebay.stats().caches[0].filter_bytes.is_some() }).await;
    assert_eq!(counts.read(&3).await.unwrap().from, Tier::Filter);
    assert_eq!(counts.get(&2).await.unwrap().as_deref(), Some(&7));
}

#[tokio::test]
async fn closing_applies_what_is_queued() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1]));
    let node = ledger.behind(&redis.url()).await;
    node.add(1, 1).await.unwrap();
    node.forebay.close().await;
    assert_eq!(ledger.row(1), Some(1));
}

#[tokio::test]
async fn a_key_whose_writes_cannot_be_applied_fails_alone() {
    let (redis, ledger) = (durable_redis(), Ledger::with_rows([1, 2]));
    let node = ledger.behind_with(settings(&redis.url()).timeout(Duration::from_secs(6)), |cache| cache);
    let node = node.await.unwrap();
    node.counts.update(&1, &4).await.unwrap();
    let _stuck = ledger.hold(Point::BeforeCommit);
    let (written, other) = tokio::join!(node.counts.get(&1), node.get(2));
    assert!(written.unwrap_err().to_string().contains("could not be applied"));
    assert_eq!(other, Some(0));
}

#[tokio::test]
async fn only_small_positive_increments_share_an_entry() {
    let (redis, ledger) = (durable_redis(), Ledger::default());
    let node = ledger.behind(&redis.url()).await;
    try_join_all([1, 2, 1 << 40, -1, -1].map(|amount| node.add(1, amount))).await.unwrap();
    node.counts.flush().await.unwrap();
    let aside = node.counts.set_aside(0).await.unwrap();
    let expected = [3, 1 << 40, -1, -1].map(|amount| forebay::Write::Increment(vec![("n".into(), amount)]));
    assert_eq!(aside.into_iter().map(|it| it.write).collect::<Vec<_>>(), expected);
}
