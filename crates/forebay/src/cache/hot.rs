//! Keeps readers from waiting for the keys that they read most.
//!
//! An entry that is read shortly before it expires is reloaded ahead, together with the others that are. That is what
//! turns a mass expiry into a few statements. Pinned keys, named or found hottest, are kept warm whether read or not.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::engine::Engine;
use crate::clock::Millis;
use crate::tier::memory::{Entry, Handle};

/// Scores lose this share at each sample, so a key cools within a minute or so of other traffic.
const COOLING: f32 = 0.02;
/// The most keys of each kind that are reloaded at one turn. A turn reloads a key once, however often it was
/// invalidated.
const RELOADS_A_TURN: usize = 2048;
const TURN: Millis = 250;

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

    fn record(&self, hits: Vec<String>) {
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

impl Engine {
    /// Never ends.
    pub(super) async fn tend_hot_keys(&self) {
        let core = &*self.core;
        loop {
            core.local.flights.abandon_older_than(core.longest_flight(), crate::clock::now());
            let hits = core
                .counters
                .take_recent()
                .filter_map(|handle| core.local.memory.ident(core.local.generation(), handle));
            self.hot.record(hits.map(|ident| ident.spelling().to_owned()).collect());
            let mut pinned = self.hot.hottest(self.hot.pinned_hottest);
            pinned.extend_from_slice(&self.hot.named.lock());
            self.refresh_ahead(&pinned).await;
            let pause = if pinned.is_empty() { TURN } else { (core.policy.ahead / 3).clamp(10, TURN) };
            tokio::time::sleep(Duration::from_millis(pause as u64)).await;
        }
    }

    /// Reloads the entries that are due, and the pinned keys that are gone or about to expire.
    async fn refresh_ahead(&self, pinned: &[String]) {
        let (core, ahead) = (&*self.core, self.core.policy.ahead);
        let generation = core.local.generation();
        let idents = self.names.identify_all(pinned).await;
        let at = core.moment();
        let is_warm = |name: &[u8]| {
            core.local.memory.get(generation, name, |entry| {
                entry.touch();
                (entry.cached.expires > at.now + ahead && core.policy.is_current(&entry.cached, at))
                    .then_some(())
            })
        };
        let due: Vec<Handle> = self.hot.due.lock().drain(..).collect();
        let _together = self.loader.hold();
        let due = due.into_iter().filter_map(|handle| core.local.memory.ident(generation, handle));
        due.for_each(|ident| self.refresh(generation, &ident, ahead));
        let cold = idents.iter().flatten().filter(|ident| is_warm(ident.name()).is_none());
        cold.take(RELOADS_A_TURN).for_each(|ident| self.refresh(generation, ident, ahead));
    }
}
