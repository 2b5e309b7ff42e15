//! `client_memory`: a bound on what all clients together make the node hold, in requests and in replies.
//!
//! - Whoever keeps bytes for a client across a wait has them in a [`Share`]. Its first [`ALLOWANCE`] is not counted,
//!   so ordinary requests touch no shared state.
//! - Nothing small is ever refused. A connection has only a few small things at once, and `max_connections` bounds those.
//! - Anything larger is refused if it does not fit, before it has had any effect.
//! - While the budget is crowded, a client that keeps its share waiting is dropped. So those who stall cannot keep
//!   others out for long.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use forebay::{Error, ErrorKind};
use tokio::time::{Instant, sleep, sleep_until};

/// What a share holds for free, and the most that counts as small.
pub(crate) const ALLOWANCE: usize = 64 << 10;
/// About the most bytes of rows that one client loads at once.
pub(crate) const STRIDE: usize = 4 << 20;
/// Three quarters of it, where crowding begins, fit the longest reply together with the longest pipeline.
const DEFAULT_LIMIT: u64 = 256 << 20;
/// How long a client may keep its share waiting while the budget is crowded.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Budget {
    pub(crate) limit: usize,
    used: AtomicUsize,
    refusals: AtomicU64,
}

impl Budget {
    pub(crate) fn new(limit: Option<u64>) -> Arc<Self> {
        let limit = limit.unwrap_or(DEFAULT_LIMIT).try_into().unwrap_or(usize::MAX);
        Arc::new(Self { limit, used: AtomicUsize::new(0), refusals: AtomicU64::new(0) })
    }

    pub(crate) fn share(self: &Arc<Self>) -> Share {
        Share { budget: self.clone(), counted: 0, waiting_since: None }
    }

    /// A share of `bytes`, unless they are too few to need one.
    pub(crate) fn reserve(self: &Arc<Self>, bytes: usize) -> Result<Option<Share>, Error> {
        if bytes <= ALLOWANCE {
            return Ok(None);
        }
        let mut share = self.share();
        share.try_hold(bytes).map(|()| Some(share))
    }

    /// How many bytes of rows a client should load at once.
    pub(crate) fn stride(&self) -> usize {
        if self.is_crowded() { ALLOWANCE } else { STRIDE.min(self.limit / 8).max(ALLOWANCE) }
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Requests that were refused, and clients that were dropped.
    pub(crate) fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    fn is_crowded(&self) -> bool {
        self.used() > self.limit / 4 * 3
    }

    #[cold]
    fn refuse(&self) -> Error {
        self.refusals.fetch_add(1, Relaxed);
        let message = "there is no room for this among the requests and replies that the node holds: try again, \
                       ask for less at once, or raise client_memory";
        Error::new(ErrorKind::Overloaded, message)
    }
}

/// What is held for one client. Dropping it gives that back.
pub(crate) struct Share {
    budget: Arc<Budget>,
    /// The bytes beyond the allowance.
    counted: usize,
    /// When it first waited for its client, since it last was within the allowance.
    waiting_since: Option<Instant>,
}

impl Share {
    /// Makes it `bytes` in all, whether or not they fit.
    #[inline]
    pub(crate) fn hold(&mut self, bytes: usize) {
        let counted = bytes.saturating_sub(ALLOWANCE);
        if counted != self.counted {
            // A wrapped difference subtracts.
            self.budget.used.fetch_add(counted.wrapping_sub(self.counted), Relaxed);
            self.counted = counted;
            self.waiting_since.take_if(|_| counted == 0);
        }
    }

    /// Makes it `bytes` in all, or fails and leaves it as it was.
    pub(crate) fn try_hold(&mut self, bytes: usize) -> Result<(), Error> {
        let (budget, more) = (&self.budget, bytes.saturating_sub(ALLOWANCE + self.counted));
        if more > 0 {
            let grown = |used: usize| used.checked_add(more).filter(|used| *used <= budget.limit);
            budget.used.fetch_update(Relaxed, Relaxed, grown).map_err(|_| budget.refuse())?;
            self.counted += more;
        }
        self.hold(bytes);
        Ok(())
    }

    /// To be raced with each wait for the client. It ends when that client is to be dropped.
    pub(crate) async fn overstayed(&mut self) -> Error {
        if self.counted == 0 {
            return std::future::pending().await;
        }
        sleep_until(*self.waiting_since.get_or_insert_with(Instant::now) + GRACE).await;
        while !self.budget.is_crowded() {
            sleep(GRACE / 4).await;
        }
        self.budget.refuse()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.hold(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_to_what_is_used_and_none_grows_past_the_limit() {
        let (budget, mut random) = (Budget::new(Some(1 << 20)), fastrand::Rng::with_seed(1));
        let mut shares: Vec<_> = (0..5).map(|_| (budget.share(), 0)).collect();
        for _ in 0..10_000 {
            let (which, bytes) = (random.usize(..5), random.usize(..600_000));
            let (others, counted) = (budget.used() - shares[which].1, bytes.saturating_sub(ALLOWANCE));
            let fits = others + counted <= budget.limit;
            assert_eq!(shares[which].0.try_hold(bytes).is_ok(), fits);
            if fits {
                shares[which].1 = counted;
            }
            assert_eq!(budget.used(), shares.iter().map(|share| share.1).sum::<usize>());
        }
        drop(shares);
        assert!(budget.used() == 0 && budget.refusals() > 100);
    }
}
