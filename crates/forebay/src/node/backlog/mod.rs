//! Changes that are to be acted on later: the delayed second delete, and scans.
//!
//! Invariants:
//! - The node that adds a change keeps it in memory and acts on it when it is due, so no state of Redis delays it.
//! - It also writes it to a journal in Redis, and strikes it out only after acting. Any node with the same backlog
//!   takes over what is overdue there, so a change outlives its node. Acting twice must be harmless.
//! - Memory is bounded: names that do not fit become one [`Change::All`].

mod journal;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use self::journal::Journal;
use super::Node;
use crate::clock::{self, Millis};
use crate::{Change, Error, Name};

/// The longest delay that a setting may ask for.
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(3600);
const MAX_BYTES: usize = 64 << 20;
/// The most items in one act, or one call to Redis.
const PAGE: usize = 1024;
const PAUSE: Duration = Duration::from_millis(200);

/// A name, or `None` for all.
type Item = Option<Name>;

pub(crate) struct Backlog {
    journal: Option<Journal>,
    waiting: Mutex<Waiting>,
    added: Notify,
}

pub(crate) struct Added {
    /// The names did not fit, and [`Change::All`] was kept in their place.
    pub(crate) overflowed: bool,
}

impl Backlog {
    /// Backlogs with the same `name` share a journal. Nothing is acted on unless [`work`](Self::work) runs.
    pub(crate) fn new(node: &Node, name: &str) -> Self {
        let journal = node.fleet.as_ref().map(|fleet| Journal::new(Arc::clone(&fleet.link), name));
        Self { journal, waiting: Mutex::default(), added: Notify::new() }
    }

    /// The change is in memory when this returns, and in the journal, if Redis takes it, when the future ends.
    pub(crate) fn add(&self, change: &Change, delay: Duration) -> impl Future<Output = Added> + use<'_> {
        let items = match change {
            Change::Names(names) => names.iter().cloned().map(Some).collect(),
            Change::All => vec![None],
        };
        let (due, items) = self.waiting.lock().admit(items, clock::now(), clock::millis(delay));
        self.added.notify_one();
        let overflowed = *change != Change::All && items == [None];
        async move {
            if let Some(journal) = &self.journal {
                journal.add(&items, due).await;
            }
            Added { overflowed }
        }
    }

    /// Gives each change to `act` when it is due, and again until that succeeds. It never returns.
    pub(crate) async fn work<F>(&self, act: impl Fn(Change) -> F)
    where
        F: Future<Output = Result<(), Error>>,
    {
        let mut next_look = clock::now();
        loop {
            let started = clock::now();
            let mut items = self.waiting.lock().take(started);
            let own = !items.is_empty();
            if !own && started >= next_look {
                (items, next_look) = match &self.journal {
                    Some(journal) => journal.overdue().await,
                    None => (items, started + clock::millis(MAX_DELAY)),
                };
            }
            if items.is_empty() {
                let wake = self.waiting.lock().next().map_or(next_look, |due| due.min(next_look));
                let _ = timeout(clock::duration((wake - clock::now()).max(1)), self.added.notified()).await;
                continue;
            }
            let done = until_done(&items, &act);
            match &self.journal {
                Some(journal) => journal.strike_after(done, &items, started).await,
                None => done.await,
            }
        }
    }
}

async fn until_done<F>(items: &[Item], act: impl Fn(Change) -> F)
where
    F: Future<Output = Result<(), Error>>,
{
    let names: Vec<Name> = items.iter().flatten().cloned().collect();
    let all = items.contains(&None).then_some(Change::All);
    for change in (!names.is_empty()).then_some(Change::Names(names)).into_iter().chain(all) {
        while act(change.clone()).await.is_err() {
            sleep(PAUSE).await;
        }
    }
}

/// Items by the time they are due.
#[derive(Default)]
struct Waiting {
    items: BTreeSet<(Millis, Item)>,
    bytes: usize,
}

impl Waiting {
    /// Gives back what it kept, and when that is due.
    fn admit(&mut self, mut items: Vec<Item>, now: Millis, delay: Millis) -> (Millis, Vec<Item>) {
        let mut due = now + delay;
        if self.bytes + items.iter().map(weight).sum::<usize>() > MAX_BYTES {
            // Rounding up merges all the overflows of one period.
            let period = delay.max(1000);
            (due, items) = (due - due % period + period, vec![None]);
        }
        for item in &items {
            // The clock may lag, and nothing is to be early.
            if self.items.insert((due + clock::RESOLUTION, item.clone())) {
                self.bytes += weight(item);
            }
        }
        (due, items)
    }

    fn next(&self) -> Option<Millis> {
        self.items.first().map(|(due, _)| *due)
    }

    /// A page of the distinct items that are due.
    fn take(&mut self, now: Millis) -> Vec<Item> {
        let mut taken = BTreeSet::new();
        while taken.len() < PAGE
            && self.next().is_some_and(|due| due <= now)
            && let Some((_, item)) = self.items.pop_first()
        {
            self.bytes -= weight(&item);
            taken.insert(item);
        }
        taken.into_iter().collect()
    }
}

/// A B-tree's nodes may be half empty.
fn weight(item: &Item) -> usize {
    2 * size_of::<(Millis, Item)>() + item.as_ref().map_or(0, Name::len)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(bytes: &[u8]) -> Item {
        Some(Name::from_slice(bytes))
    }

    #[test]
    fn each_addition_is_due_after_its_own_delay() {
        let mut waiting = Waiting::default();
        waiting.admit(vec![name(b"a"), name(b"b")], 0, 1000);
        waiting.admit(vec![name(b"a")], 500, 1000);
        assert_eq!(waiting.take(1000), []);
        assert_eq!(waiting.take(1100), [name(b"a"), name(b"b")]);
        assert_eq!(waiting.take(1600), [name(b"a")]);
        assert_eq!((waiting.next(), waiting.bytes), (None, 0));
    }

    #[test]
    fn names_that_do_not_fit_become_one_clear_that_is_not_early() {
        let mut waiting = Waiting::default();
        waiting.admit(vec![name(&vec![0; MAX_BYTES - 1000])], 0, 1000);
        for now in 1..1000 {
            assert_eq!(waiting.admit(vec![name(&[0; 1000])], now, 1000), (2000, vec![None]));
        }
        assert_eq!(waiting.items.len(), 2);
    }
}
