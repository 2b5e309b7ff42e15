//! A node's tie to Redis, and whether Redis may be used.

use std::sync::atomic::AtomicI64;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::Error;
use crate::clock::NEVER;
use crate::fault::Fault;
use crate::redis::{Layout, Redis};
use crate::tier::log::Log;
use crate::tier::message::Place;
use crate::unique::unique;

/// The two tasks that talk to Redis all the time. Redis is up while both succeed.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Prober,
    Listener,
}

pub(crate) struct Link {
    pub(crate) redis: Redis,
    pub(crate) layout: Layout,
    pub(crate) log: Log,
    pub(crate) timeout: Duration,
    /// This node's id in the log.
    pub(crate) node: u64,
    /// The last entry of the log that has been applied.
    pub(crate) cursor: Mutex<Option<Place>>,
    /// Why the last check could not make sure of who the primaries are.
    pub(super) unconfirmed: Mutex<Option<Error>>,
    /// When the last check began that could.
    pub(super) confirmed_at: AtomicI64,
    /// Asks the prober to check Redis now.
    pub(super) suspicion: Notify,
    pub(super) fault: Fault,
    working: watch::Sender<[bool; 2]>,
}

impl Link {
    pub(super) fn new(redis: Redis, layout: Layout, timeout: Duration) -> Self {
        Self {
            log: Log::new(&redis, &layout, timeout),
            redis,
            layout,
            timeout,
            node: unique(),
            cursor: Mutex::new(None),
            unconfirmed: Mutex::new(None),
            confirmed_at: NEVER.into(),
            suspicion: Notify::new(),
            fault: Fault::new("Redis"),
            working: watch::Sender::new([false; 2]),
        }
    }

    /// This is Redis's circuit breaker: while it is down, reads leave it alone, and only the prober tries it.
    pub(crate) fn is_up(&self) -> bool {
        *self.working.borrow() == [true; 2]
    }

    pub(crate) async fn until_up(&self, up: bool) {
        let _ = self.working.subscribe().wait_for(|working| (*working == [true; 2]) == up).await;
    }

    pub(crate) fn suspect(&self) {
        self.suspicion.notify_one();
    }

    pub(super) fn report(&self, part: Part, outcome: Result<(), &Error>) {
        let works = outcome.is_ok();
        self.working
            .send_if_modified(|working| std::mem::replace(&mut working[part as usize], works) != works);
        match outcome {
            Err(cause) => self.fault.raise(cause),
            Ok(()) if self.is_up() => self.fault.clear(),
            Ok(()) => {}
        }
    }
}
