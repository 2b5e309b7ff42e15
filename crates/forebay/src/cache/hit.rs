//! A hit in memory: no lock, no allocation, no decoding.

use super::engine::Engine;
use super::policy::Moment;
use crate::NameBuffer;
use crate::tier::Value;
use crate::tier::memory::{Entry, View};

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
}

impl Hits<'_> {
    /// The key's value or its absence, if memory can answer for it. Counts the read if so.
    #[inline(always)]
    pub(super) fn get(&self, spelling: &str) -> Option<Option<&Value>> {
        self.serve(self.find(spelling)?)
    }

    #[inline(always)]
    pub(super) fn find(&self, spelling: &str) -> Option<&Entry> {
        // An entry of this generation that was stored as it is spelled shows what the naming would say.
        match self.memory.get(self.generation, spelling.as_bytes()) {
            Some(entry) if entry.ident.is_as_spelled() => Some(entry),
            _ => self.by_name(spelling),
        }
    }

    #[inline(always)]
    pub(super) fn serve<'e>(&self, entry: &'e Entry) -> Option<Option<&'e Value>> {
        let core = &*self.engine.core;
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
