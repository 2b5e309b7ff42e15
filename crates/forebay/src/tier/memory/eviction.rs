//! The order in which entries leave memory: S3-FIFO, with a queue of its own for "missing".
//!
//! A new entry is on probation, and moves to the main queue only if it is read again, so a scan cannot flush the hot
//! set. "Missing" has a small share of the budget and competes only with itself. A hit moves nothing: it sets a
//! counter in the entry, which is why reads need no lock.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

/// Finds one entry without a copy of its key. It is packed because each entry has two.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(2))]
pub(crate) struct Handle {
    pub(super) hash: u32,
    /// Tells the entry from nearly all others with its hash, and from later ones with its key. Never 0.
    pub(super) ticket: u16,
}

impl Handle {
    #[inline]
    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.ticket) << 32 | u64::from(self.hash)
    }

    pub(crate) fn from_bits(bits: u64) -> Option<Self> {
        (bits != 0).then_some(Self { hash: bits as u32, ticket: (bits >> 32) as u16 })
    }
}

pub(super) const PROBATION: u8 = 0;
pub(super) const MAIN: u8 = 1;
pub(super) const MISSING: u8 = 2;

/// The hashes of entries that left lately, or were turned away. One that comes back skips probation.
pub(super) struct Ghosts {
    hashes: Box<[AtomicU32]>,
    /// Picks out about as many places as there are entries, so that "lately" means the same at any size.
    mask: AtomicUsize,
}

impl Ghosts {
    pub(super) fn new(budget: u64) -> Self {
        let places = (budget / 512).clamp(64, 1 << 22).next_power_of_two();
        Self { hashes: (0..places).map(|_| AtomicU32::new(0)).collect(), mask: AtomicUsize::new(63) }
    }

    pub(super) fn fit(&self, entries: usize) {
        let mask = entries.next_power_of_two().clamp(64, self.hashes.len()) - 1;
        if mask > self.mask.load(Relaxed) {
            self.mask.store(mask, Relaxed);
        }
    }

    fn place(&self, hash: u32) -> &AtomicU32 {
        &self.hashes[hash as usize & self.mask.load(Relaxed)]
    }

    pub(super) fn add(&self, hash: u32) {
        self.place(hash).store(hash, Relaxed);
    }

    pub(super) fn has(&self, hash: u32) -> bool {
        self.place(hash).load(Relaxed) == hash
    }
}

#[derive(Default)]
pub(super) struct Queue {
    /// Oldest first. The handle of a removed entry stays until it is met.
    pub(super) handles: VecDeque<Handle>,
    pub(super) entries: usize,
    pub(super) bytes: u64,
}

pub(super) struct Order {
    queues: [Queue; 3],
    ticket: u16,
}

impl Order {
    pub(super) fn new() -> Self {
        Self { queues: Default::default(), ticket: 0 }
    }

    pub(super) fn queue(&mut self, queue: u8) -> &mut Queue {
        &mut self.queues[usize::from(queue)]
    }

    pub(super) fn bytes(&self) -> u64 {
        self.queues.iter().map(|queue| queue.bytes).sum()
    }

    pub(super) fn entries(&self) -> usize {
        self.queues.iter().map(|queue| queue.entries).sum()
    }

    pub(super) fn new_handle(&mut self, hash: u32) -> Handle {
        self.ticket = self.ticket.checked_add(1).unwrap_or(1);
        Handle { hash, ticket: self.ticket }
    }

    pub(super) fn enter(&mut self, queue: u8, handle: Handle, weight: u32) {
        let queue = self.queue(queue);
        queue.handles.push_back(handle);
        queue.entries += 1;
        queue.bytes += u64::from(weight);
    }

    pub(super) fn leave(&mut self, queue: u8, weight: u32) {
        let queue = self.queue(queue);
        queue.entries -= 1;
        queue.bytes -= u64::from(weight);
    }

    /// The queue that must give up an entry, if any must.
    pub(super) fn crowded(&self, budget: u64) -> Option<u8> {
        let [probation, main, missing] = &self.queues;
        if missing.bytes > budget / 32 {
            Some(MISSING)
        } else if self.bytes() <= budget {
            None
        } else if probation.bytes > budget / 10 || main.entries == 0 {
            Some(PROBATION)
        } else {
            Some(MAIN)
        }
    }
}
