//! The claims of this process that wait for a lock.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

/// How many claims of one process wait in a lock's queue in Redis. The rest wait here, in order, so the queue and
/// the cost of each step stay small however many tasks pile up.
const SEATS: usize = 32;

/// Word that a lock was handed to a claim.
#[derive(Clone, Copy, Default)]
pub(super) struct Grant {
    /// The round of asking whose place in the queue became the hold.
    pub round: u64,
    pub token: u64,
}

#[derive(Default)]
pub(super) struct Waiters(Mutex<State>);

#[derive(Default)]
struct State {
    by_id: HashMap<Arc<str>, watch::Sender<Grant>>,
    seats_by_lock: HashMap<Arc<str>, Seats>,
}

struct Seats {
    free: Arc<Semaphore>,
    waiters: usize,
}

/// A claim's registration, which ends when this is dropped.
pub(super) struct Waiter<'a> {
    pub grants: watch::Receiver<Grant>,
    pub seats: Arc<Semaphore>,
    waiters: &'a Waiters,
    id: &'a str,
    lock: &'a str,
}

impl Waiters {
    pub(super) fn enter<'a>(&'a self, id: &'a Arc<str>, lock: &'a Arc<str>) -> Waiter<'a> {
        let (sender, grants) = watch::channel(Grant::default());
        let mut state = self.0.lock();
        state.by_id.insert(id.clone(), sender);
        let empty = || Seats { free: Arc::new(Semaphore::new(SEATS)), waiters: 0 };
        let seats = state.seats_by_lock.entry(lock.clone()).or_insert_with(empty);
        seats.waiters += 1;
        Waiter { grants, seats: seats.free.clone(), waiters: self, id, lock }
    }

    /// Passes on a message of the form `id round token`. A grant to a claim that has gone needs nothing: that
    /// claim's release is on its way.
    pub(super) fn deliver(&self, message: &[u8]) -> Option<()> {
        let mut words = str::from_utf8(message).ok()?.split(' ');
        let id = words.next()?;
        let grant = Grant { round: words.next()?.parse().ok()?, token: words.next()?.parse().ok()? };
        self.0.lock().by_id.get(id)?.send_if_modified(|known| {
            let newer = grant.round > known.round;
            if newer {
                *known = grant;
            }
            newer
        });
        Some(())
    }

    /// Makes every waiter ask again, since a grant may have been missed.
    pub(super) fn wake_all(&self) {
        self.0.lock().by_id.values().for_each(|waiter| waiter.send_modify(|_| {}));
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut state = self.waiters.0.lock();
        state.by_id.remove(self.id);
        if let Some(seats) = state.seats_by_lock.get_mut(self.lock) {
            seats.waiters -= 1;
            if seats.waiters == 0 {
                state.seats_by_lock.remove(self.lock);
            }
        }
    }
}
