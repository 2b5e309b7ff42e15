//! Counts reads, and keeps the latest hits as a sample, without threads writing to the same cache line.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::answer::Tier;
use crate::stats::Reads;
use crate::tier::memory::Handle;

const STRIPES: usize = 16;
const RECENT: usize = 128;
const FAILED: usize = Tier::Stale as usize + 1;

#[repr(align(128))]
struct Stripe {
    reads: [AtomicU64; FAILED + 1],
    recent: [AtomicU64; RECENT],
}

pub(super) struct Counters {
    stripes: Box<[Stripe; STRIPES]>,
    pub(super) missing_loads: AtomicU64,
    pub(super) audited: AtomicU64,
    pub(super) audit_differences: AtomicU64,
}

impl Counters {
    pub(super) fn new() -> Self {
        let stripe = |_| Stripe { reads: Default::default(), recent: [const { AtomicU64::new(0) }; RECENT] };
        let stripes = Box::new(std::array::from_fn(stripe));
        Self { stripes, missing_loads: 0.into(), audited: 0.into(), audit_differences: 0.into() }
    }

    #[inline]
    fn stripe(&self) -> &Stripe {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        &self.stripes[THREAD.try_with(|thread| *thread).unwrap_or(0) % STRIPES]
    }

    #[inline]
    pub(super) fn hit(&self, handle: Handle) {
        let stripe = self.stripe();
        let count = stripe.reads[Tier::Memory as usize].fetch_add(1, Relaxed);
        stripe.recent[count as usize % RECENT].store(handle.to_bits(), Relaxed);
    }

    /// `None` is a read that failed.
    pub(super) fn count(&self, tier: Option<Tier>) {
        self.stripe().reads[tier.map_or(FAILED, |tier| tier as usize)].fetch_add(1, Relaxed);
    }

    /// The latest hits that have not been taken before.
    pub(super) fn take_recent(&self) -> impl Iterator<Item = Handle> {
        let slots = self.stripes.iter().flat_map(|stripe| &stripe.recent);
        slots
            .filter(|slot| slot.load(Relaxed) != 0)
            .filter_map(|slot| Handle::from_bits(slot.swap(0, Relaxed)))
    }

    pub(super) fn reads(&self) -> Reads {
        let sum = |index: usize| self.stripes.iter().map(|stripe| stripe.reads[index].load(Relaxed)).sum();
        Reads {
            memory: sum(Tier::Memory as usize),
            redis: sum(Tier::Redis as usize),
            database: sum(Tier::Database as usize),
            filter: sum(Tier::Filter as usize),
            stale: sum(Tier::Stale as usize),
            failed: sum(FAILED),
        }
    }
}
