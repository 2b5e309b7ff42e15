//! A held lock, and the watchdog that renews it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::LockError;
use super::claim::{Claim, RETRY_PAUSE, Ticket};

/// A lock that was handed over starts with what was left of the waiter's place, and gets its full lease after this.
/// Most holds under contention are over by then, and so cost no further round trip.
const TOP_UP_AFTER: Duration = Duration::from_millis(20);

/// A span that Redis counts from some moment after `asked`.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub asked: Instant,
    pub length: Duration,
}

impl Term {
    /// A tenth is kept back, for clocks that run at different rates and for the holder to stop in.
    pub(super) fn safe_until(self) -> Instant {
        self.asked + self.length - self.length / 10
    }

    pub(super) fn renew_at(self) -> Instant {
        self.asked + self.length / 3
    }
}

/// A held lock. It is renewed while the guard lives, and released when the guard is dropped.
///
/// The release on drop runs in the background, so a program that is about to exit should call
/// [`release`](Self::release). See [`Lock`](crate::Lock) for an example.
#[must_use = "the lock is released when the guard is dropped"]
pub struct LockGuard(Arc<Hold>);

struct Hold {
    name: Arc<str>,
    token: u64,
    /// It only moves forward while it is in the future, so a loss is final.
    safe_until: watch::Sender<Instant>,
    watchdog: AbortOnDropHandle<()>,
    claim: Claim,
}

impl LockGuard {
    pub(super) fn new(name: Arc<str>, claim: Claim, token: u64, term: Term, handed_over: bool) -> Self {
        let safe_until = watch::Sender::new(term.safe_until());
        let due = if handed_over { Instant::now() + TOP_UP_AFTER } else { term.renew_at() };
        let watchdog =
            AbortOnDropHandle::new(tokio::spawn(watch_over(claim.ticket.clone(), safe_until.clone(), due)));
        Self(Arc::new(Hold { name, token, safe_until, watchdog, claim }))
    }

    /// The fencing token: higher than that of every earlier holder, and below 2<sup>53</sup>.
    ///
    /// Send it with each write, and have the database refuse a token lower than the highest that it has seen.
    pub fn token(&self) -> u64 {
        self.0.token
    }

    /// Whether the lock is still held, as far as this process can know. It does not ask Redis.
    pub fn is_held(&self) -> bool {
        let safe_until = self.0.safe_until.borrow();
        Instant::now() < *safe_until
    }

    /// Returns when the lock is lost: when Redis says so, or by this machine's clock shortly before an unrenewed
    /// lease runs out. It is safe to cancel.
    pub async fn lost(&self) {
        let mut safe_until = self.0.safe_until.subscribe();
        while self.is_held() {
            let deadline = *safe_until.borrow_and_update();
            _ = timeout_at(deadline, safe_until.changed()).await;
        }
    }

    /// Another guard for the same hold, with the same token. The lock is released when the last of them goes.
    pub fn reenter(&self) -> Self {
        Self(self.0.clone())
    }

    /// Gives up this guard. If it is the last, releases the lock and waits for Redis to confirm.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if the lock had been lost. [`LockError::Failed`] if Redis did not answer: the release is
    /// then retried in the background, and the lock is free within one lease at the latest.
    pub async fn release(self) -> Result<(), LockError> {
        let (mut held, name) = (self.is_held(), self.0.name.clone());
        if let Some(Hold { watchdog, claim, .. }) = Arc::into_inner(self.0) {
            drop(watchdog);
            let released = claim.ticket.release().await;
            held = held && released?;
        }
        if held { Ok(()) } else { Err(LockError::Lost { name: name.to_string() }) }
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard").field("name", &self.0.name).field("token", &self.0.token).finish()
    }
}

async fn watch_over(ticket: Arc<Ticket>, safe_until: watch::Sender<Instant>, mut due: Instant) {
    loop {
        sleep_until(due).await;
        let (term, deadline) = (Term { asked: Instant::now(), length: ticket.lease }, *safe_until.borrow());
        if term.asked >= deadline {
            return;
        }
        let Ok(renewed) = timeout_at(deadline, ticket.renew()).await else { return };
        let Ok(held) = renewed else {
            due = Instant::now() + RETRY_PAUSE.min(ticket.lease / 10);
            continue;
        };
        safe_until.send_modify(|safe_until| {
            if Instant::now() < *safe_until {
                *safe_until = if held { term.safe_until() } else { term.asked };
            }
        });
        due = term.renew_at();
    }
}
