//! A lock's settings, and waiting for it.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::maybe_done;
use tokio::time::{Instant, sleep_until};

use super::claim::{Answer, Claim, PLACE, RETRY_PAUSE, Registry, Ticket};
use super::guard::Term;
use super::waiters::Grant;
use super::{LockError, LockGuard};
use crate::redis::{Redis, check_name};
use crate::{Error, ErrorKind, clock};

const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const DEFAULT_WAIT: Duration = Duration::from_secs(30);

/// A shorter lease would be lost to an ordinary hiccup of the scheduler.
pub(super) const MIN_LEASE: Duration = Duration::from_millis(100);

/// A named lock that all processes with the same Redis and namespace share.
///
/// Waiters get it in the order in which they asked. No lock on Redis can stop a holder that was paused from waking
/// and writing, so protect what matters with the guard's [`token`](LockGuard::token).
///
/// ```no_run
/// # use std::time::Duration;
/// # async fn ship(token: u64) {}
/// # async fn example(forebay: forebay::Forebay) -> Result<(), forebay::LockError> {
/// let guard = forebay.lock("order:7").wait(Duration::from_secs(3)).acquire().await?;
/// tokio::select! {
///     () = ship(guard.token()) => {}
///     () = guard.lost() => {}
/// }
/// guard.release().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use = "a lock is not held until it is acquired"]
pub struct Lock {
    registry: Option<Arc<Registry>>,
    name: Arc<str>,
    field: Arc<str>,
    owner: Option<Arc<str>>,
    lease: Duration,
    wait: Duration,
}

/// A lock that was won, and on what terms.
struct Won {
    token: u64,
    term: Term,
    handed_over: bool,
}

impl Lock {
    pub(super) fn new(registry: Option<Arc<Registry>>, space: &str, name: &str) -> Self {
        let field = format!("{space}:{name}").into();
        Self { registry, name: name.into(), field, owner: None, lease: DEFAULT_LEASE, wait: DEFAULT_WAIT }
    }

    /// How long the lock outlives a holder that has died or is cut off. The default is 30 s, and the least 100 ms.
    /// It does not limit how long the lock can be held.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: clock::duration(clock::millis(lease)), ..self }
    }

    /// How long [`acquire`](Self::acquire) waits. The default is 30 s; `Duration::MAX` waits for good.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: clock::duration(clock::millis(wait)), ..self }
    }

    /// Makes the lock reentrant for `owner`, such as the id of a job. While that owner holds the lock, its further
    /// acquires succeed at once, from any task or process, with the same token. The last guard to go frees it.
    pub fn owner(self, owner: impl AsRef<str>) -> Self {
        Self { owner: Some(owner.as_ref().into()), ..self }
    }

    /// Waits for the lock, through any outage of Redis that ends in time. It is safe to cancel.
    ///
    /// # Errors
    ///
    /// [`LockError::Busy`] if others held it for the whole wait; [`LockError::Failed`] if Redis was failing at the
    /// end of it, or a setting is wrong.
    pub async fn acquire(&self) -> Result<LockGuard, LockError> {
        let guard = if self.wait.is_zero() { self.try_acquire().await? } else { self.queue().await? };
        guard.ok_or_else(|| LockError::Busy { name: self.name.to_string(), waited: self.wait })
    }

    /// Takes the lock if it is free, and gives `None` if not. It never passes a waiter. It is safe to cancel.
    ///
    /// # Errors
    ///
    /// If Redis fails, or a setting is wrong.
    pub async fn try_acquire(&self) -> Result<Option<LockGuard>, Error> {
        let (claim, asked) = (self.claim()?, Instant::now());
        match claim.ticket.ask(1, false, true).await? {
            Answer::Held { token } => Ok(Some(self.guard(claim, self.fresh(token, asked)?))),
            Answer::Taken { .. } => {
                claim.ticket.settled();
                Ok(None)
            }
        }
    }

    async fn queue(&self) -> Result<Option<LockGuard>, Error> {
        let claim = self.claim()?;
        let won = self.contend(&claim.ticket, Instant::now() + self.wait).await?;
        if won.is_none() {
            // If this fails, dropping the claim tries again.
            _ = claim.ticket.release().await;
        }
        Ok(won.map(|won| self.guard(claim, won)))
    }

    /// Asks, then sleeps until a grant comes, the holder's lease ends, or the place in the queue needs renewing.
    async fn contend(&self, ticket: &Ticket, deadline: Instant) -> Result<Option<Won>, Error> {
        let mut waiter = ticket.registry.waiters.enter(&ticket.id, &ticket.field);
        let mut seat = pin!(maybe_done(waiter.seats.clone().acquire_owned()));
        let mut seated = futures_util::poll!(tokio::task::unconstrained(seat.as_mut())).is_ready();
        let (mut round, mut expects) = (0, true);
        loop {
            round += 1;
            let place = Term { asked: Instant::now(), length: PLACE };
            let (mut due, mut failure, mut may_inherit) = (place.renew_at(), None, false);
            // An owner asks even without a seat, since those ahead may be waiting for its own hold to end.
            // So does anyone at the deadline, or an outage could pass for a busy lock.
            let asks = seated || self.owner.is_some() || place.asked >= deadline;
            if asks {
                match ticket.ask(round, seated, expects).await {
                    Ok(Answer::Held { token }) => match self.fresh(token, place.asked) {
                        Ok(won) => return Ok(Some(won)),
                        Err(error) => (due, failure) = (Instant::now(), Some(error)),
                    },
                    Ok(Answer::Taken { expires_in, has_replicas }) => {
                        (due, may_inherit) = (due.min(Instant::now() + expires_in), !has_replicas);
                    }
                    Err(error) if error.kind() == ErrorKind::Config => return Err(error),
                    Err(error) => (due, failure) = (Instant::now() + RETRY_PAUSE, Some(error)),
                }
            }
            tokio::select! {
                biased;
                _ = waiter.grants.changed() => {}
                () = seat.as_mut(), if !seated => seated = true,
                () = sleep_until(due.min(deadline)) => {}
            }
            let grant = *waiter.grants.borrow_and_update();
            expects = grant.round == round;
            if expects
                && may_inherit
                && let Some(won) = self.inherited(ticket, grant, place)
            {
                return Ok(Some(won));
            }
            if asks && Instant::now() >= deadline {
                return failure.map_or(Ok(None), Err);
            }
        }
    }

    fn fresh(&self, token: u64, asked: Instant) -> Result<Won, Error> {
        let term = Term { asked, length: self.lease };
        if Instant::now() >= term.safe_until() {
            let message = format!("Redis took longer than the lease of {:?} to grant the lock", self.lease);
            return Err(Error::new(ErrorKind::Redis, message));
        }
        Ok(Won { token, term, handed_over: false })
    }

    /// A hand-over needs no further round trip, if enough is left of the place that it was made from.
    fn inherited(&self, ticket: &Ticket, Grant { token, .. }: Grant, place: Term) -> Option<Won> {
        ticket.saw(token);
        let term = Term { length: place.length.min(self.lease), ..place };
        (Instant::now() < term.renew_at()).then_some(Won { token, term, handed_over: true })
    }

    fn claim(&self) -> Result<Claim, Error> {
        let registry = Redis::required(self.registry.as_ref(), "locks")?;
        check_name("a lock's name", &self.name)?;
        if self.lease < MIN_LEASE {
            return Err(Error::invalid(format!("the lease of a lock must be at least {MIN_LEASE:?}")));
        }
        self.owner.iter().try_for_each(|owner| check_name("a lock's owner", owner))?;
        Ok(Claim::new(registry, self.field.clone(), self.owner.as_deref(), self.lease))
    }

    fn guard(&self, claim: Claim, won: Won) -> LockGuard {
        LockGuard::new(self.name.clone(), claim, won.token, won.term, won.handed_over)
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, owner, lease, wait, .. } = self;
        let mut lock = f.debug_struct("Lock");
        lock.field("name", name).field("owner", owner).field("lease", lease).field("wait", wait).finish()
    }
}
