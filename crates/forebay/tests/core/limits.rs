//! G5: what a node sends its origin.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use forebay::{BoxError, Cache, ErrorKind, Forebay, LoadError, Loaded, Source};
use forebay_testkit::Gate;
use futures_util::future::join_all;
use futures_util::poll;
use parking_lot::Mutex;

use crate::shop::PATIENCE;

async fn caches(settings: forebay::Builder) -> (Forebay, Cache<u32, u32>, Cache<u32, u32>) {
    let forebay = settings.connect().await.unwrap();
    let (busy, quiet) = (forebay.cache("busy").build().unwrap(), forebay.cache("quiet").build().unwrap());
    (forebay, busy, quiet)
}

#[tokio::test]
async fn no_more_than_the_limit_run_and_what_the_queue_cannot_hold_is_shed_at_once() {
    let (forebay, cache, _) = caches(Forebay::builder("shop").max_concurrency(3).timeout(PATIENCE)).await;
    let gate = Gate::new();
    let load = || async {
        gate.arrive().await;
        Ok::<_, Infallible>(Some(1))
    };
    let keys = Vec::from_iter(0..5000);
    let reads = join_all(keys.iter().map(|key| cache.get_with(key, load)));
    let watch = async {
        forebay_testkit::eventually("the excess to be shed", || async {
            forebay.stats().caches[0].origin.shed == 901
        })
        .await;
        assert_eq!(gate.arrivals(), 3);
        gate.open();
    };
    let (reads, ()) = tokio::join!(reads, watch);
    let shed = |read: &&Result<_, _>| matches!(read, Err(LoadError::Cache(error)) if error.kind() == ErrorKind::Overloaded);
    assert_eq!((reads.iter().filter(shed).count(), reads.iter().flatten().count()), (901, 4099));
}

#[tokio::test]
async fn a_quiet_cache_does_not_wait_behind_a_busy_one() {
    let (_, busy, quiet) = caches(Forebay::builder("shop").max_concurrency(1).timeout(PATIENCE)).await;
    let (gate, order) = (Gate::new(), Mutex::new(Vec::new()));
    let load = async |key| {
        order.lock().push(key);
        gate.arrive().await;
        Ok::<_, Infallible>(Some(key))
    };
    let keys = Vec::from_iter(0..20);
    let mut flood = Box::pin(join_all(keys.iter().map(|key| busy.get_with(key, || load(*key)))));
    let mut lone = Box::pin(quiet.get_with(&99, || load(99)));
    assert!(poll!(&mut flood).is_pending() && poll!(&mut lone).is_pending());
    gate.open();
    let _ = tokio::join!(flood, lone);
    assert_eq!(order.lock()[..3], [0, 1, 99]);
}

#[tokio::test]
async fn loads_keep_to_the_rate() {
    let (_, cache, _) = caches(Forebay::builder("shop").max_rate(100).timeout(PATIENCE)).await;
    let (keys, began) = (Vec::from_iter(0..101), Instant::now());
    let reads =
        join_all(keys.iter().map(|key| cache.get_with(key, || async { Ok::<_, Infallible>(Some(1)) }))).await;
    assert!(reads.iter().all(Result::is_ok) && began.elapsed() >= Duration::from_millis(999));
}

#[tokio::test]
async fn a_loader_is_stopped_at_the_timeout() {
    let (_, cache, _) = caches(Forebay::builder("shop").timeout(Duration::from_millis(20))).await;
    let error = cache.get_with(&1, std::future::pending::<Result<_, Infallible>>).await.unwrap_err();
    assert!(error.to_string().contains("timeout of 20ms"), "{error}");
}

#[tokio::test]
async fn a_loader_that_reads_another_cache_does_not_wait_for_its_own_permit() {
    let (_, outer, inner) = caches(Forebay::builder("shop").max_concurrency(1).timeout(PATIENCE)).await;
    let nested = async || {
        let found = inner.get_with(&1, || async { Ok::<_, Infallible>(Some(7)) }).await?;
        Ok::<_, LoadError<Infallible>>(found.map(|found| *found + 1))
    };
    assert_eq!(outer.get_with(&1, nested).await.unwrap().as_deref(), Some(&8));
}

#[tokio::test]
async fn a_loader_whose_nested_read_was_cancelled_holds_its_permit_again() {
    let (_, outer, inner) = caches(Forebay::builder("shop").max_concurrency(1).timeout(PATIENCE)).await;
    let (first, second) = (Gate::new(), Gate::new());
    let pass = async |gate: &Gate| {
        gate.arrive().await;
        Ok::<_, Infallible>(Some(1))
    };
    let impatient = async || {
        assert!(
            poll!(Box::pin(inner.get_with(&1, std::future::pending::<Result<_, Infallible>>))).is_pending()
        );
        pass(&first).await
    };
    let mut reads =
        Box::pin(async { tokio::join!(outer.get_with(&1, impatient), outer.get_with(&2, || pass(&second))) });
    for _ in 0..10 {
        assert!(poll!(&mut reads).is_pending());
        tokio::task::yield_now().await;
    }
    assert_eq!((first.arrivals(), second.arrivals()), (1, 0));
    first.open();
    second.open();
    assert!(matches!(reads.await, (Ok(_), Ok(_))));
}

#[tokio::test]
async fn large_values_are_loaded_a_few_at_a_time_once_their_size_is_known() {
    /// Gives each key the size of its batch, and a megabyte.
    struct Large;
    impl Source<u64> for Large {
        type Value = (usize, String);

        async fn load(&self, keys: &[u64]) -> Result<Vec<Loaded<Self::Value>>, BoxError> {
            Ok(keys.iter().map(|_| Loaded::Found((keys.len(), "x".repeat(1 << 20)))).collect())
        }
    }

    let forebay = Forebay::builder("shop").timeout(Duration::from_secs(60)).connect().await.unwrap();
    let cache = forebay.cache("picture").source(Large).build().unwrap();
    cache.get(&0).await.unwrap();
    let values = cache.get_many(&Vec::from_iter(1..=12)).await.unwrap();
    assert_eq!(Vec::from_iter(values.iter().flatten().map(|value| value.0)), [3; 12]);
}
