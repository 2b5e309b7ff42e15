//! A circuit breaker: an origin that only fails is left alone, but for a trial now and then.
//!
//! An origin that comes back is often heard from before the next trial: its changes arrive, and take away values that
//! were being served as stale. So after a change, calls wait for that trial instead of failing on older evidence.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::{self, Millis, NEVER};
use crate::fault::Fault;
use crate::{Error, ErrorKind};

/// It opens after this many failures with no success between them...
const FAILURES: u32 = 5;
/// ...that span this long, so that one dropped connection under heavy load does not open it.
const SPAN: Millis = 1000;
const TRIAL_EVERY: Millis = 250;
/// The longest that a call waits for a trial: until one is due, and as long again for its answer.
const PATIENCE: Millis = 2 * TRIAL_EVERY;

/// When a change to the origin was last heard of.
pub(crate) struct LastChange(AtomicI64);

impl Default for LastChange {
    fn default() -> Self {
        Self(NEVER.into())
    }
}

impl LastChange {
    pub(crate) fn note(&self) {
        self.0.store(clock::now(), Relaxed);
    }
}

pub(crate) struct Breaker {
    open: Fault,
    streak: Mutex<Streak>,
    last_change: Arc<LastChange>,
    outcome: Notify,
}

#[derive(Default)]
struct Streak {
    failures: u32,
    since: Millis,
    next_trial: Millis,
    /// The latest start of a call that failed.
    failed_from: Millis,
}

impl Breaker {
    pub(crate) fn new(cache: &str, last_change: Arc<LastChange>) -> Self {
        let open = Fault::new(format!("the origin of the cache {cache:?}"));
        Self { open, streak: Mutex::default(), last_change, outcome: Notify::new() }
    }

    /// Why it is open, if it is.
    pub(crate) fn cause(&self) -> Option<Error> {
        self.open.cause()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open.is_active()
    }

    pub(crate) fn trial_is_due(&self) -> bool {
        clock::now() >= self.streak.lock().next_trial
    }

    pub(crate) async fn admit(&self) -> Result<(), Error> {
        let (changed, deadline) = (self.last_change.0.load(Relaxed), clock::now() + PATIENCE);
        loop {
            let outcome = self.outcome.notified();
            let Some(cause) = self.cause() else { return Ok(()) };
            let pause = {
                let (mut streak, now) = (self.streak.lock(), clock::now());
                if now >= streak.next_trial {
                    streak.next_trial = now + TRIAL_EVERY;
                    return Ok(());
                }
                if changed < streak.failed_from || now >= deadline {
                    return Err(Error::origin(format!(
                        "the origin keeps failing, so it was not asked: {cause}"
                    )));
                }
                streak.next_trial.min(deadline) - now
            };
            let _ = tokio::time::timeout(clock::duration(pause), outcome).await;
        }
    }

    /// Only an outage counts as a failure. A refusal shows that the origin is alive.
    pub(crate) fn record(&self, began: Millis, failure: Option<&Error>) {
        let was_open = self.is_open();
        self.count(began, failure);
        if was_open {
            self.outcome.notify_waiters();
        }
    }

    fn count(&self, began: Millis, failure: Option<&Error>) {
        let mut streak = self.streak.lock();
        let Some(cause) = failure.filter(|error| error.kind() == ErrorKind::Origin) else {
            streak.failures = 0;
            return self.open.clear();
        };
        let now = clock::now();
        if streak.failures == 0 {
            streak.since = now;
        }
        streak.failed_from = streak.failed_from.max(began);
        streak.failures = streak.failures.saturating_add(1);
        if streak.failures >= FAILURES && now - streak.since >= SPAN {
            self.open.raise(cause);
        }
    }
}
