//! A hit in memory: no lock, no allocation, no decoding.

use std::hint::black_box;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::engine::Engine;
use super::policy::Moment;
use crate::tier::Value;
use crate::tier::memory::{Entry, View};
use crate::{Key, NameBuffer, Spelling};

/// Enough keys to keep the processor waiting for as many lines as it can, and few enough for those to stay near.
const GROUP: usize = 32;

/// Memory as it may answer the reads that begin now. It must not be kept: it goes by the time when it was taken.
pub(super) struct Hits<'a> {
    engine: &'a Engine,
    at: Moment,
    generation: u32,
    memory: View<'a>,
}

impl Engine {
    #[inline(always)]
    pub(super) fn hits(&self) -> Hits<'_> {
        let (at, local) = (self.core.moment(), &*self.core.local);
        Hits { engine: self, at, generation: local.generation(), memory: local.memory.view() }
    }

    /// Shows `look` what memory has for each key, until it breaks. Most of a hit is waiting for the processor's cache,
    /// one step after another. Here a group of keys takes each step together, so that their waits overlap.
    #[inline]
    pub(super) fn hit_each<'a, Q: Key + ?Sized>(
        &self,
        mut keys: impl Iterator<Item = &'a Q>,
        prefetch: impl Fn(&Value),
        mut look: impl FnMut(&'a Q, Option<Option<&Value>>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        loop {
            let group: ArrayVec<&Q, GROUP> = keys.by_ref().take(GROUP).collect();
            let hits = self.hits();
            if group.len() > 1 {
                let hash = |key: &&Q| {
                    hits.memory.hash(hits.generation, key.spell(&mut Spelling::default()).as_bytes())
                };
                let hashes: ArrayVec<u32, GROUP> = group.iter().map(hash).collect();
                let entries: ArrayVec<&Entry, GROUP> =
                    hashes.iter().filter_map(|&hash| hits.memory.guess(hash)).collect();
                let is_ours = |entry: &&&Entry| entry.generation == hits.generation;
                let values = entries.iter().filter(is_ours).filter_map(|entry| entry.cached.value.as_ref());
                let values: ArrayVec<&Value, GROUP> = values.collect();
                values.iter().for_each(|value| _ = black_box(Arc::strong_count(value)));
                values.into_iter().for_each(&prefetch);
            }
            for &key in &group {
                look(key, hits.get(key.spell(&mut Spelling::default())))?;
            }
            if !group.is_full() {
                return ControlFlow::Continue(());
            }
        }
    }
}

impl Hits<'_> {
    /// The key's value or its absence, if memory can answer for it. Counts the read if so.
    #[inline(always)]
    pub(super) fn get(&self, spelling: &str) -> Option<Option<&Value>> {
        let core = &*self.engine.core;
        // An entry of this generation that was stored as it is spelled shows what the naming would say.
        let entry = match self.memory.get(self.generation, spelling.as_bytes()) {
            Some(entry) if entry.ident.is_as_spelled() => entry,
            _ => self.by_name(spelling)?,
        };
        let left = entry.cached.expires - self.at.now;
        if left <= 0 || !core.policy.is_current(&entry.cached, self.at) {
            return None;
        }
        entry.touch();
        core.counters.hit(entry.handle);
        if left < core.policy.ahead {
            self.engine.hot.note_due(entry);
        }
        Some(entry.cached.value.as_ref())
    }

    #[inline(never)]
    fn by_name(&self, spelling: &str) -> Option<&Entry> {
        let local = &*self.engine.core.local;
        local.naming.as_ref()?;
        self.memory.get(self.generation, local.name_of(spelling, &mut NameBuffer::new()).ok()??)
    }
}
