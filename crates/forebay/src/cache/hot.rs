//! Hot keys: found from a sample of the hits, or named; and pinned, so that no reader waits for them.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::engine::Engine;
use crate::clock::Millis;

/// Scores lose this share at each sample, so a key cools within a minute or so of other traffic.
const COOLING: f32 = 0.02;
const MAX_AHEAD: Millis = 30_000;
/// The most pinned keys that are reloaded at one turn. A turn reloads a key once, however often it was invalidated.
const RELOADS_A_TURN: usize = 2048;
const TURN: Millis = 250;

pub(super) struct Hot {
    /// How many of the hottest keys are pinned.
    pinned_hottest: usize,
    named: Mutex<Vec<String>>,
    /// Spellings with their scores, hottest first.
    scores: Mutex<Vec<(String, f32)>>,
}

impl Hot {
    pub(super) fn new(pinned_hottest: usize) -> Self {
        Self { pinned_hottest, named: Mutex::default(), scores: Mutex::default() }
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
        let ahead = (core.policy.ttl.min(core.policy.memory_ttl) / 4).min(MAX_AHEAD);
        loop {
            let hits = core.counters.take_recent().filter_map(|handle| core.local.memory.ident(handle));
            self.hot.record(hits.map(|ident| ident.spelling().to_owned()).collect());
            let mut pinned = self.hot.hottest(self.hot.pinned_hottest);
            pinned.extend_from_slice(&self.hot.named.lock());
            self.refresh_ahead(&pinned, ahead).await;
            let pause = if pinned.is_empty() { TURN } else { (ahead / 3).clamp(10, TURN) };
            tokio::time::sleep(Duration::from_millis(pause as u64)).await;
        }
    }

    /// Reloads the keys that are gone or will expire within `ahead`, and keeps the others from eviction.
    async fn refresh_ahead(&self, spellings: &[String], ahead: Millis) {
        let core = &*self.core;
        let generation = core.local.generation();
        let idents = self.names.identify_all(spellings).await;
        let at = core.moment();
        let is_warm = |name: &[u8]| {
            core.local.memory.get(generation, name, |entry| {
                entry.touch();
                (entry.cached.expires > at.now + ahead && core.policy.is_current(&entry.cached, at))
                    .then_some(())
            })
        };
        let _together = self.stages.hold();
        let cold = idents.iter().flatten().filter(|ident| is_warm(ident.name()).is_none());
        cold.take(RELOADS_A_TURN).for_each(|ident| self.refresh(generation, ident, ahead));
    }
}
