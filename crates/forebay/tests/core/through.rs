//! Write-through, to a sink of the user's own.

use std::time::Duration;

use forebay::{ErrorKind, Forebay, Tier};
use forebay_testkit::{Redis, eventually};
use futures_util::future::join_all;

use crate::ledger::{Ledger, Point};
use crate::shop::{PATIENCE, Shop, settings};

#[tokio::test]
async fn the_cache_holds_what_was_written_and_a_refusal_changes_nothing() {
    let (redis, ledger) = (Redis::start(), Ledger::default());
    let (one, two) =
        (ledger.through(settings(&redis.url())).await, ledger.through(settings(&redis.url())).await);
    one.until_synced().await;
    assert_eq!(two.get(1).await, None);

    one.counts.put(&1, &5).await.unwrap();
    one.add(1, 2).await.unwrap();
    two.until_synced().await;
    assert_eq!((ledger.row(1), one.get(1).await, two.get(1).await), (Some(7), Some(7), Some(7)));
    assert_ne!(one.counts.read(&1).await.unwrap().from, Tier::Database);

    one.counts.delete(&1).await.unwrap();
    let refused = one.add(1, 1).await.unwrap_err();
    assert_eq!((refused.kind(), refused.to_string()), (ErrorKind::Refused, "no such counter".into()));
    assert_eq!(one.get(1).await, None);
    let writes = one.forebay.stats().caches.remove(0).writes.unwrap();
    assert_eq!((writes.accepted, writes.failed, writes.origin.statements), (3, 1, 4));

    let read_only = Shop::default().node(&redis.url()).await;
    assert_eq!(read_only.prices.put(&1, &1).await.unwrap_err().kind(), ErrorKind::ReadOnly);
}

#[tokio::test]
async fn a_write_whose_caller_has_gone_is_still_invalidated() {
    let ledger = Ledger::with_rows([1]);
    let node = ledger.through(Forebay::builder("shop").timeout(PATIENCE)).await;
    assert_eq!(node.get(1).await, Some(0));
    let committed = ledger.hold(Point::AfterCommit);
    tokio::select! {
        _ = node.counts.put(&1, &5) => panic!("the write is held"),
        () = committed.reached() => {}
    }
    committed.open();
    eventually("the new value", || async { node.get(1).await == Some(5) }).await;
}

#[tokio::test]
async fn a_write_that_times_out_is_invalidated_at_once_and_again_later() {
    let ledger = Ledger::with_rows([1]);
    let node = ledger.through(Forebay::builder("shop").timeout(Duration::from_millis(500))).await;
    assert_eq!(node.get(1).await, Some(0));
    let _lost_reply = ledger.hold(Point::AfterCommit);
    let error = node.counts.put(&1, &5).await.unwrap_err();
    assert!(error.to_string().contains("may or may not"), "{error}");
    assert_eq!(node.get(1).await, Some(5));

    // As if the commit had come only after the timeout.
    ledger.set(1, 6);
    eventually("the second invalidation", || async { node.get(1).await == Some(6) }).await;
}

#[tokio::test]
async fn a_write_that_other_nodes_cannot_hear_of_says_so() {
    let (redis, ledger) = (Redis::start(), Ledger::with_rows([1]));
    let node = ledger.through(settings(&redis.url())).await;
    assert_eq!(node.get(1).await, Some(0));
    redis.kill();
    let error = node.add(1, 1).await.unwrap_err();
    assert!(error.to_string().starts_with("the write was made"), "{error}");
    assert_eq!(node.get(1).await, Some(1));
}

#[tokio::test]
async fn writes_keep_within_the_origins_limits() {
    let ledger = Ledger::with_rows([1]);
    let node = ledger.through(Forebay::builder("shop").timeout(PATIENCE).max_concurrency(1)).await;
    let first = ledger.hold(Point::BeforeCommit);
    let writes = join_all((0..5000).map(|_| node.add(1, 1)));
    let watch = async {
        first.reached().await;
        let shed = || node.forebay.stats().caches.remove(0).writes.unwrap().origin.shed;
        eventually("the excess to be shed", || async { shed() == 5000 - 4097 }).await;
        assert_eq!(ledger.commits(), 0);
        first.open();
    };
    let (outcomes, ()) = tokio::join!(writes, watch);
    let (made, shed): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
    assert!(shed.into_iter().all(|outcome| outcome.unwrap_err().kind() == ErrorKind::Overloaded));
    assert_eq!(ledger.row(1), Some(made.len() as i64));
}
