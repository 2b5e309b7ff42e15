//! A circuit breaker: an origin that only fails is left alone, but for a trial now and then.

use parking_lot::Mutex;

use crate::clock::{self, Millis};
use crate::fault::Fault;
use crate::{Error, ErrorKind};

/// It opens after this many failures with no success between them...
const FAILURES: u32 = 5;
/// ...that span this long, so that one dropped connection under heavy load does not open it.
const SPAN: Millis = 1000;
const TRIAL_EVERY: Millis = 250;

pub(crate) struct Breaker {
    open: Fault,
    streak: Mutex<Streak>,
}

#[derive(Default)]
struct Streak {
    failures: u32,
    since: Millis,
    next_trial: Millis,
}

impl Breaker {
    pub(crate) fn new(cache: &str) -> Self {
        Self { open: Fault::new(format!("the origin of the cache {cache:?}")), streak: Mutex::default() }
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

    pub(crate) fn admit(&self) -> Result<(), Error> {
        let Some(cause) = self.cause() else { return Ok(()) };
        let (mut streak, now) = (self.streak.lock(), clock::now());
        if now < streak.next_trial {
            return Err(Error::origin(format!("the origin keeps failing, so it was not asked: {cause}")));
        }
        streak.next_trial = now + TRIAL_EVERY;
        Ok(())
    }

    /// Only an outage counts as a failure. A refusal shows that the origin is alive.
    pub(crate) fn record(&self, failure: Option<&Error>) {
        let mut streak = self.streak.lock();
        let Some(cause) = failure.filter(|error| error.kind() == ErrorKind::Origin) else {
            streak.failures = 0;
            return self.open.clear();
        };
        let now = clock::now();
        if streak.failures == 0 {
            streak.since = now;
        }
        streak.failures = streak.failures.saturating_add(1);
        if streak.failures >= FAILURES && now - streak.since >= SPAN {
            self.open.raise(cause);
        }
    }
}
