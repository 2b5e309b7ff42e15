//! G5: every call to the origin passes here, and waits its turn or is shed.
//!
//! Each cache sends one caller at a time to the node's queue, so caches are served in rotation however many callers
//! each has. A loader that waits for another cache gives its permit back meanwhile, or nested loads could hold every
//! permit and wait for each other.
//!
//! A statement can outlive a call that timed out. So a call needs a [`Place`] as well as a permit, and waits for that
//! as part of its own time: to the breaker, an origin that does not let statements be stopped is failing.

use std::future::poll_fn;
use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::breaker::{Breaker, LastChange};
use crate::stats::{LOAD_BUCKETS, OriginStats};
use crate::{Error, ErrorKind, clock};

/// The most calls of one cache that may wait for the origin.
const MAX_WAITING: usize = 4096;

/// The limits of one node.
pub(crate) struct Limits {
    pub(crate) concurrency: usize,
    /// Bounds the wait for a turn, and then the call.
    pub(crate) timeout: Duration,
    permits: Arc<Semaphore>,
    places: Arc<Semaphore>,
    /// Its lock serves statements in order.
    rate: Option<tokio::sync::Mutex<DefaultDirectRateLimiter>>,
    /// Lets one new call at a time wait for the rate, so that new calls cannot starve those that are running.
    door: tokio::sync::Mutex<()>,
}

impl Limits {
    pub(crate) fn new(concurrency: usize, rate: Option<NonZeroU32>, timeout: Duration) -> Self {
        // The burst comes out of the steady rate, so that no one second holds more than `rate`.
        let rate = rate.map(|rate| {
            let at_least_one = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
            let burst = at_least_one(rate.get() / 20);
            let steady = at_least_one(rate.get() - burst.get() + 1);
            RateLimiter::direct(Quota::per_second(steady).allow_burst(burst)).into()
        });
        let [permits, places] = [(); 2].map(|()| Arc::new(Semaphore::new(concurrency)));
        Self { concurrency, timeout, permits, places, rate, door: ().into() }
    }

    async fn pace(&self) {
        let Some(rate) = &self.rate else { return };
        let rate = rate.lock().await;
        while let Err(until) = rate.check() {
            tokio::time::sleep(until.wait_time_from(rate.clock().now())).await;
        }
    }
}

/// One cache's way to the origin.
pub(crate) struct Admission {
    pub(crate) limits: Arc<Limits>,
    pub(crate) breaker: Breaker,
    queue: Semaphore,
    turn: tokio::sync::Mutex<()>,
    shed: AtomicU64,
    failures: AtomicU64,
    micros: AtomicU64,
    latencies: [AtomicU64; LOAD_BUCKETS.len() + 1],
}

impl Admission {
    pub(crate) fn new(cache: &str, limits: Arc<Limits>, last_change: Arc<LastChange>) -> Self {
        Self {
            limits,
            breaker: Breaker::new(cache, last_change),
            queue: Semaphore::new(MAX_WAITING),
            turn: tokio::sync::Mutex::new(()),
            shed: AtomicU64::new(0),
            failures: AtomicU64::new(0),
            micros: AtomicU64::new(0),
            latencies: Default::default(),
        }
    }

    /// Runs `call`, which must not have started, within the limits.
    pub(crate) async fn run<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.breaker.admit().await?;
        let permit = self.enter().await.ok_or_else(|| self.shed())?;
        let seat = Seat {
            limits: Arc::clone(&self.limits),
            held: None.into(),
            away: 0.into(),
            prepaid: true.into(),
        };
        let (began, limit) = (Instant::now(), self.limits.timeout);
        let outcome = timeout(limit, Arc::new(seat).run(permit, call)).await.unwrap_or_else(|_| {
            Err(Error::origin(format!("the origin did not answer within its timeout of {limit:?}")))
        });
        self.record(began.elapsed(), outcome.as_ref().err());
        outcome
    }

    /// Counts a request that is shed, and gives its error.
    pub(crate) fn shed(&self) -> Error {
        self.shed.fetch_add(1, Relaxed);
        Error::new(
            ErrorKind::Overloaded,
            "overloaded: the origin is at its limit, so this request was shed; try again, or raise max_concurrency \
             or max_rate",
        )
    }

    async fn enter(&self) -> Option<OwnedSemaphorePermit> {
        let _queued = self.queue.try_acquire().ok()?;
        let wait = async {
            let _turn = self.turn.lock().await;
            let permit = Arc::clone(&self.limits.permits).acquire_owned().await.ok();
            if self.limits.rate.is_some() {
                let _door = self.limits.door.lock().await;
                self.limits.pace().await;
            }
            permit
        };
        timeout(self.limits.timeout, wait).await.ok()?
    }

    fn record(&self, took: Duration, failure: Option<&Error>) {
        self.breaker.record(clock::now() - clock::millis(took), failure);
        self.failures.fetch_add(failure.is_some().into(), Relaxed);
        self.micros.fetch_add(took.as_micros() as u64, Relaxed);
        self.latencies[LOAD_BUCKETS.partition_point(|&bound| bound < took.as_secs_f64())]
            .fetch_add(1, Relaxed);
    }

    pub(crate) fn stats(&self) -> OriginStats {
        let latencies: Vec<u64> = self.latencies.iter().map(|count| count.load(Relaxed)).collect();
        OriginStats {
            statements: latencies.iter().sum(),
            failures: self.failures.load(Relaxed),
            shed: self.shed.load(Relaxed),
            seconds: self.micros.load(Relaxed) as f64 / 1e6,
            latencies,
            fault: self.breaker.cause().map(|cause| cause.to_string()),
        }
    }
}

tokio::task_local! {
    static SEAT: Arc<Seat>;
}

/// What a running call holds of the node's limits.
struct Seat {
    limits: Arc<Limits>,
    held: Mutex<Option<(OwnedSemaphorePermit, Place)>>,
    /// How many nested reads it is waiting for.
    away: AtomicUsize,
    /// Its first statement was counted when it was admitted, and is still to come.
    prepaid: AtomicBool,
}

impl Seat {
    /// Polls `call` only with the permit, or while it waits for a nested read.
    async fn run<T>(self: Arc<Self>, mut permit: OwnedSemaphorePermit, call: impl Future<Output = T>) -> T {
        let mut call = pin!(SEAT.scope(Arc::clone(&self), call));
        let take =
            async |from: &Arc<Semaphore>| Arc::clone(from).acquire_owned().await.expect("it is never closed");
        loop {
            let place = Place { _permit: Arc::new(take(&self.limits.places).await) };
            *self.held.lock() = Some((permit, place));
            let step = poll_fn(|context| match call.as_mut().poll(context) {
                Poll::Pending if !self.is_owed() => Poll::Pending,
                step => Poll::Ready(step),
            });
            if let Poll::Ready(output) = step.await {
                return output;
            }
            permit = take(&self.limits.permits).await;
        }
    }

    fn is_owed(&self) -> bool {
        self.away.load(Relaxed) == 0 && self.held.lock().is_none()
    }
}

/// One of a node's [`max_concurrency`](crate::Builder::max_concurrency) places at the origin.
///
/// A loader, source or sink whose statement goes on after its future is dropped should keep its place until that
/// statement has been stopped. No other call gets the place meanwhile.
#[derive(Clone, Debug)]
pub struct Place {
    _permit: Arc<OwnedSemaphorePermit>,
}

impl Place {
    /// The place of the call that this is part of, if any.
    pub fn current() -> Option<Self> {
        SEAT.try_with(|seat| seat.held.lock().as_ref().map(|(_, place)| place.clone())).ok()?
    }
}

/// Waits until [`max_rate`](crate::Builder::max_rate) allows one more statement.
///
/// A call of a loader, source or sink counts as one statement. One that may send more should await this before each,
/// the first included. Outside such a call it returns at once.
pub async fn pace() {
    let owing = |seat: &Arc<Seat>| {
        (seat.limits.rate.is_some() && !seat.prepaid.swap(false, Relaxed)).then(|| Arc::clone(&seat.limits))
    };
    if let Ok(Some(limits)) = SEAT.try_with(owing) {
        limits.pace().await;
    }
}

/// Awaits `read`. If the caller is a loader, its permit is free for others meanwhile.
pub(crate) async fn step_aside<T>(read: impl Future<Output = T>) -> T {
    struct Away(Arc<Seat>);
    impl Drop for Away {
        fn drop(&mut self) {
            self.0.away.fetch_sub(1, Relaxed);
        }
    }

    let away = SEAT.try_with(|seat| {
        seat.away.fetch_add(1, Relaxed);
        seat.held.lock().take();
        Away(Arc::clone(seat))
    });
    let output = read.await;
    if away.map(drop).is_ok() {
        // The seat gets its permit back before the loader is polled again.
        tokio::task::yield_now().await;
    }
    output
}

/// Turns a panic in the user's code into an error, so that a shared task survives it.
pub(crate) async fn shielded<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let outcome = std::panic::AssertUnwindSafe(call).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(Error::origin("the source or the sink panicked")))
}
