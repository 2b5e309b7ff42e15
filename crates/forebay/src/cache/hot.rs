//! Which keys to keep warm: the named, the hottest, and those that were read shortly before their expiry.

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::tier::memory::{Entry, Handle};

/// Scores lose this share at each sample, so a key cools within a minute or so of other traffic.
const COOLING: f32 = 0.02;
/// The most keys of each kind that are reloaded at one turn. A turn reloads a key once, however often it was
/// invalidated.
pub(super) const RELOADS_A_TURN: usize = 2048;

pub(super) struct Hot {
    /// How many of the hottest keys are pinned.
    pinned_hottest: usize,
    named: Mutex<Vec<String>>,
    /// Spellings with their scores, hottest first.
    scores: Mutex<Vec<(String, f32)>>,
    /// Entries that were read shortly before their expiry. It never grows, since a hit must not allocate.
    due: Mutex<Vec<Handle>>,
}

impl Hot {
    pub(super) fn new(pinned_hottest: usize) -> Self {
        let due = Mutex::new(Vec::with_capacity(RELOADS_A_TURN));
        Self { pinned_hottest, named: Mutex::default(), scores: Mutex::default(), due }
    }

    /// Has an entry reloaded at the next turn. If that cannot be noted at once, a later hit will try again.
    #[cold]
    pub(super) fn note_due(&self, entry: &Entry) {
        if entry.cached.value.is_some()
            && !entry.is_due()
            && let Some(mut due) = self.due.try_lock().filter(|due| due.len() < RELOADS_A_TURN)
        {
            entry.set_due();
            due.push(entry.handle);
        }
    }

    pub(super) fn name(&self, spellings: Vec<String>) {
        *self.named.lock() = spellings;
    }

    pub(super) fn hottest(&self, count: usize) -> Vec<String> {
        self.scores.lock().iter().take(count).map(|(spelling, _)| spelling.clone()).collect()
    }

    pub(super) fn pinned(&self) -> Vec<String> {
        let mut pinned = self.hottest(self.pinned_hottest);
        pinned.extend_from_slice(&self.named.lock());
        pinned
    }

    pub(super) fn take_due(&self) -> Vec<Handle> {
        self.due.lock().drain(..).collect()
    }

    pub(super) fn record(&self, hits: Vec<String>) {
        if hits.is_empty() {
            return;
        }
        let mut ranked = self.scores.lock();
        let mut scores: HashMap<String, f32> =
            ranked.drain(..).map(|(spelling, score)| (spelling, score * (1.0 - COOLING))).collect();
        hits.into_iter().for_each(|spelling| *scores.entry(spelling).or_default() += 1.0);
        ranked.extend(scores);
        ranked.sort_unstable_by(|one, other| other.1.total_cmp(&one.1));
        ranked.truncate(4 * self.pinned_hottest + 256);
    }
}
