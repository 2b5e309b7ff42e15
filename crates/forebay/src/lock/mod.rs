//! Locks on Redis, with fencing tokens, and the election that is built on them.
//!
//! Invariants:
//! - Each attempt to acquire is a claim with an id of its own. Every step in Redis names that id, so it can be
//!   repeated, and can touch no other claim.
//! - A holder counts its lease from before it sent the request that Redis counts from, less a margin. So it knows of
//!   an expiry before Redis gives the lock away, without asking. A lock that was once lost stays lost.
//! - A claim that may have reached Redis is released when it is dropped, whatever state it is in.
//! - A grant is believed only if it answers the claim's latest round of asking.

mod acquire;
mod claim;
mod guard;
mod waiters;

use std::sync::Arc;
use std::time::Duration;

pub use acquire::Lock;
pub use guard::LockGuard;

use crate::fault::Fault;
use crate::redis::{Layout, Redis};
use crate::{Error, ErrorKind};
use claim::Registry;

/// The pause between two terms of an elected job, so that one that fails at once does not spin.
const TERM_PAUSE: Duration = Duration::from_millis(100);

/// Why a lock was not had, or not kept.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// Others held the lock for the whole wait.
    #[error("the lock {name:?} was still held by another after {waited:?}")]
    Busy {
        /// The lock's name.
        name: String,
        /// How long the caller was willing to wait.
        waited: Duration,
    },
    /// The lock was lost before it was released, so another may have held it meanwhile.
    #[error("the lock {name:?} was lost before it was released")]
    Lost {
        /// The lock's name.
        name: String,
    },
    /// Redis failed or is not set, or a setting of the lock is wrong.
    #[error(transparent)]
    Failed(#[from] Error),
}

/// A busy lock is [`ErrorKind::Overloaded`], and a lost one [`ErrorKind::Redis`].
impl From<LockError> for Error {
    fn from(error: LockError) -> Self {
        match error {
            LockError::Busy { .. } => Self::new(ErrorKind::Overloaded, error),
            LockError::Lost { .. } => Self::new(ErrorKind::Redis, error),
            LockError::Failed(error) => error,
        }
    }
}

/// The locks of one namespace.
#[derive(Clone)]
pub(crate) struct Locks(Option<Arc<Registry>>);

impl Locks {
    pub(crate) fn new(redis: Option<Redis>, layout: Layout) -> Self {
        Self(redis.map(|redis| Arc::new(Registry::new(redis, layout))))
    }

    pub(crate) fn lock(&self, name: &str) -> Lock {
        Lock::new(self.0.clone(), "lock", name)
    }

    /// Runs `job` whenever this node holds the lock `name`, which no user's lock can clash with. The job is dropped
    /// if the lock is lost. It ends only when it fails, which is for it to log, and then there is a new election.
    ///
    /// It never returns. Dropping it releases the lock.
    pub(crate) async fn while_elected<F>(&self, name: &str, lease: Duration, mut job: impl FnMut() -> F)
    where
        F: Future<Output = ()>,
    {
        let lock = Lock::new(self.0.clone(), "office", name)
            .lease(lease.max(acquire::MIN_LEASE))
            .wait(Duration::MAX);
        let fault = Fault::new(format!("the election of {name}"));
        loop {
            let term = async {
                let guard = lock.acquire().await?;
                fault.clear();
                tokio::select! {
                    biased;
                    () = guard.lost() => {}
                    () = job() => {}
                }
                guard.release().await
            };
            fault.note(&term.await.map_err(Error::from));
            tokio::time::sleep(TERM_PAUSE).await;
        }
    }

    /// Gives the releases of dropped guards one Redis timeout to finish, before the runtime goes.
    pub(crate) async fn settle(&self) {
        if let Some(registry) = &self.0 {
            registry.settle().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use forebay_testkit::{Proxy, eventually};
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn the_job_moves_when_its_node_is_cut_off_or_stops() {
        let server = forebay_testkit::Redis::start();
        let proxy = Proxy::start(server.port());
        let locks = |url: String| {
            Locks::new(Some(Redis::new(&url, Duration::from_secs(30)).unwrap()), Layout::new("shop").unwrap())
        };
        // Each term reports its node, and a handle that is shared for as long as its job lives.
        let (report, mut terms) = mpsc::unbounded_channel();
        let stand = |node: char, locks: Locks, lease| {
            let report = report.clone();
            let job = move || {
                let alive = Arc::new(());
                report.send((node, Arc::downgrade(&alive))).unwrap();
                async move {
                    let _alive = alive;
                    std::future::pending().await
                }
            };
            tokio::spawn(async move { locks.while_elected("follow", lease, job).await })
        };

        stand('a', locks(server.url_at(proxy.port())), Duration::from_millis(300));
        let mut first = terms.recv().await.unwrap();
        proxy.cut();
        let near = locks(server.url());
        let rival = stand('b', near.clone(), Duration::from_secs(600));
        while let again @ ('a', _) = terms.recv().await.unwrap() {
            first = again;
        }
        assert!(first.1.upgrade().is_none());
        assert!(near.lock("follow").try_acquire().await.unwrap().is_some());

        proxy.heal();
        rival.abort();
        eventually("the first node to be elected again", || std::future::ready(!terms.is_empty())).await;
        assert!(terms.recv().await.is_some_and(|third| third.0 == 'a'));
    }
}
