//! Which keys of a table are in play.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use fastrand::Rng;

use crate::history::Key;

/// How many keys of a table are being written at a time.
pub(super) const SLOTS: usize = 24;
/// How many keys are read before they are written.
const AHEAD: u32 = 4;

#[derive(Default)]
pub(crate) struct Keys {
    slots: [AtomicU32; SLOTS],
    /// The keys that were given up last, by slot.
    former: [AtomicU32; SLOTS],
    last: AtomicU32,
}

impl Keys {
    /// Puts a key that has never been written into a slot.
    pub(super) fn take(&self, slot: usize) -> Key {
        let key = self.last.fetch_add(1, Relaxed) + 1;
        self.former[slot].store(self.slots[slot].swap(key, Relaxed), Relaxed);
        key
    }

    /// Keys for rows that are written once.
    pub(super) fn reserve(&self, count: u32) -> Vec<Key> {
        let last = self.last.fetch_add(count, Relaxed);
        (last + 1..=last + count).collect()
    }

    /// The keys that are being written or are about to be, and the `recent` latest.
    pub(super) fn in_play(&self, recent: u32) -> Vec<Key> {
        let last = self.last();
        let slots = self.slots.iter().chain(&self.former).map(|key| key.load(Relaxed));
        let mut keys: Vec<Key> = slots.chain(last.saturating_sub(recent)..=last + AHEAD).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// Most often a key that is being written.
    pub(super) fn pick(&self, random: &mut Rng) -> Key {
        match random.u8(..4) {
            0 => random.u32(..=self.last() + AHEAD),
            _ => self.slots[busy_slot(random, SLOTS)].load(Relaxed),
        }
    }

    pub(super) fn last(&self) -> Key {
        self.last.load(Relaxed)
    }
}

/// Busy keys make races, and quiet ones keep a wrong value for long enough to be seen.
pub(super) fn busy_slot(random: &mut Rng, slots: usize) -> usize {
    let among = random.usize(1..=slots);
    random.usize(..among)
}
