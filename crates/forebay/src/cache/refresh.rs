//! Keeps readers from waiting for the keys that they read most.
//!
//! An entry that is read shortly before it expires is reloaded ahead, together with the others that are. That is what
//! turns a mass expiry into a few statements. Pinned keys, named or found hottest, are kept warm whether read or not.

use std::time::Duration;

use super::engine::Engine;
use super::hot::RELOADS_A_TURN;
use crate::clock::Millis;

const TURN: Millis = 250;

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
            let pinned = self.hot.pinned();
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
        let due = self.hot.take_due();
        let _together = self.loader.hold();
        let due = due.into_iter().filter_map(|handle| core.local.memory.ident(generation, handle));
        due.for_each(|ident| self.refresh(generation, &ident, ahead));
        let cold = idents.iter().flatten().filter(|ident| is_warm(ident.name()).is_none());
        cold.take(RELOADS_A_TURN).for_each(|ident| self.refresh(generation, ident, ahead));
    }
}
