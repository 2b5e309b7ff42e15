//! Counts reads, and keeps the latest hits as a sample. Each thread writes only its own counters, so a count needs no
//! locked instruction and shares no cache line.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use thread_local::ThreadLocal;

use super::answer::Tier;
use crate::stats::Reads;
use crate::tier::memory::Handle;

const RECENT: usize = 128;
const FAILED: usize = Tier::Stale as usize + 1;

#[repr(align(128))]
struct Own {
    reads: [AtomicU64; FAILED + 1],
    recent: [AtomicU64; RECENT],
}

impl Own {
    #[inline]
    fn count(&self, index: usize) -> u64 {
        let count = self.reads[index].load(Relaxed) + 1;
        self.reads[index].store(count, Relaxed);
        count
    }
}

#[derive(Default)]
pub(super) struct Counters {
    /// A thread that ends leaves its counters to the next that starts.
    threads: ThreadLocal<Own>,
    pub(super) missing_loads: AtomicU64,
    pub(super) audited: AtomicU64,
    pub(super) audit_differences: AtomicU64,
}

impl Counters {
    #[inline]
    fn own(&self) -> &Own {
        self.threads.get().unwrap_or_else(|| self.new_thread())
    }

    #[cold]
    fn new_thread(&self) -> &Own {
        self.threads
            .get_or(|| Own { reads: Default::default(), recent: [const { AtomicU64::new(0) }; RECENT] })
    }

    #[inline]
    pub(super) fn hit(&self, handle: Handle) {
        let own = self.own();
        own.recent[own.count(Tier::Memory as usize) as usize % RECENT].store(handle.to_bits(), Relaxed);
    }

    /// `None` is a read that failed.
    pub(super) fn count(&self, tier: Option<Tier>) {
        self.own().count(tier.map_or(FAILED, |tier| tier as usize));
    }

    /// The latest hits that have not been taken before.
    pub(super) fn take_recent(&self) -> impl Iterator<Item = Handle> {
        let slots = self.threads.iter().flat_map(|own| &own.recent);
        slots
            .filter(|slot| slot.load(Relaxed) != 0)
            .filter_map(|slot| Handle::from_bits(slot.swap(0, Relaxed)))
    }

    pub(super) fn reads(&self) -> Reads {
        let sum = |index: usize| self.threads.iter().map(|own| own.reads[index].load(Relaxed)).sum();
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
