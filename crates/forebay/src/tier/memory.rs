//! The memory tier: one store and one budget for all the caches of a node.
//!
//! Reads take no lock. Every change is made under the one lock of [`Books`], so the map and the accounts agree.
//! An entry is keyed by a generation, which is unique to a cache and replaced when it is cleared: that makes
//! `clear` O(1), and a load that began before it can only store an entry that nobody will look for.

use std::collections::hash_map;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use papaya::{Equivalent, Guard, HashSet};
use parking_lot::Mutex;

use super::Value;
pub(crate) use super::eviction::Handle;
use super::eviction::{Ghosts, MAIN, MISSING, Order, PROBATION};
use super::ident::Ident;
use crate::clock::{self, Millis};

/// What an entry costs beyond its key and value: itself, its slots in the map and the queue, its `Arc`.
const OVERHEAD: usize = size_of::<Entry>() + 48;
/// An entry survives this many passes of the main queue without being read.
const MAX_READS: u8 = 3;
/// Freed memory is reclaimed in batches, which is too slow for an entry of this size.
const LARGE: u32 = 64 << 10;

/// What memory holds for a key.
#[derive(Clone)]
pub(crate) struct Cached {
    /// `None` is "missing".
    pub(crate) value: Option<Value>,
    /// The value was current at this time, or later.
    pub(crate) as_of: Millis,
    pub(crate) expires: Millis,
}

pub(crate) struct Entry {
    pub(crate) ident: Ident,
    pub(crate) cached: Cached,
    pub(crate) handle: Handle,
    generation: u32,
    weight: u32,
    reads: AtomicU8,
    queue: AtomicU8,
    due: AtomicBool,
}

impl Entry {
    /// Whether it has been noted for reloading.
    pub(crate) fn is_due(&self) -> bool {
        self.due.load(Relaxed)
    }

    pub(crate) fn set_due(&self) {
        self.due.store(true, Relaxed);
    }

    /// Writes only until the counter is full, so that the readers of a hot entry do not share a written line.
    #[inline]
    pub(crate) fn touch(&self) {
        let reads = self.reads.load(Relaxed);
        if reads < MAX_READS {
            self.reads.store(reads + 1, Relaxed);
        }
    }
}

pub(crate) struct Memory {
    pub(crate) budget: u64,
    map: HashSet<Entry, RandomState>,
    hasher: RandomState,
    ghosts: Ghosts,
    /// Whether there is so little room that a new entry pushes out another.
    full: AtomicBool,
    books: CachePadded<Mutex<Books>>,
}

struct Books {
    order: Order,
    /// The generations in use, each with how long past expiry its entries may still be served.
    live: HashMap<u32, Millis>,
    last_generation: u32,
    swept: usize,
}

impl Memory {
    pub(crate) fn new(budget: u64) -> Self {
        let books = Books { order: Order::new(), live: HashMap::default(), last_generation: 0, swept: 0 };
        Self {
            budget,
            map: HashSet::default(),
            hasher: RandomState::default(),
            ghosts: Ghosts::new(budget),
            full: false.into(),
            books: Mutex::new(books).into(),
        }
    }

    pub(crate) fn new_generation(&self, grace: Millis) -> u32 {
        let mut books = self.books.lock();
        loop {
            let generation = books.last_generation.wrapping_add(1);
            books.last_generation = generation;
            if let hash_map::Entry::Vacant(unused) = books.live.entry(generation) {
                unused.insert(grace);
                return generation;
            }
        }
    }

    pub(crate) fn retire(&self, generation: u32) {
        self.books.lock().live.remove(&generation);
    }

    #[inline]
    fn lookup<'a>(&self, generation: u32, name: &'a [u8]) -> Lookup<'a> {
        let mut hasher = self.hasher.build_hasher();
        hasher.write_u32(generation);
        hasher.write(name);
        Lookup { hash: (hasher.finish() >> 32) as u32, generation, name }
    }

    #[inline]
    pub(crate) fn get<R>(
        &self,
        generation: u32,
        name: &[u8],
        look: impl FnOnce(&Entry) -> Option<R>,
    ) -> Option<R> {
        self.map.get(&self.lookup(generation, name), &self.map.guard()).and_then(look)
    }

    /// The key of the entry that `handle` was taken from, if it is still here and of this generation.
    pub(crate) fn ident(&self, generation: u32, handle: Handle) -> Option<Ident> {
        let guard = self.map.guard();
        self.map
            .get(&handle, &guard)
            .filter(|entry| entry.generation == generation)
            .map(|entry| entry.ident.clone())
    }

    /// Stores an entry whose value takes `size` bytes. One that would take an eighth of the budget is left out.
    pub(crate) fn insert(&self, generation: u32, ident: &Ident, cached: Cached, size: usize) {
        let weight = u32::try_from(size.saturating_add(OVERHEAD + ident.heap_bytes())).unwrap_or(u32::MAX);
        if u64::from(weight) > self.budget / 8 {
            return self.remove(generation, ident.name());
        }
        let (lookup, guard) = (self.lookup(generation, ident.name()), self.map.guard());
        let mut books = self.books.lock();
        let reads = self.map.get(&lookup, &guard).map_or(0, |old| {
            self.release(&mut books.order, old, &guard);
            old.reads.load(Relaxed)
        });
        let (handle, queue) =
            books.order.place(lookup.hash, cached.value.is_none(), self.ghosts.has(lookup.hash));
        self.ghosts.fit(books.order.entries());
        books.order.enter(queue, handle, weight);
        let (ident, reads, queue, due) = (ident.clone(), reads.into(), queue.into(), false.into());
        self.map.insert(Entry { ident, cached, handle, generation, weight, reads, queue, due }, &guard);
        while let Some(queue) = books.order.crowded(self.budget) {
            self.evict(&mut books, queue, &guard);
        }
        self.note_room(&books);
        drop(books);
        if weight > LARGE {
            guard.flush();
        }
    }

    fn note_room(&self, books: &Books) {
        let full = books.order.bytes() > self.budget - self.budget / 64;
        if self.full.load(Relaxed) != full {
            self.full.store(full, Relaxed);
        }
    }

    /// Whether to store an entry that Redis has too. A full memory takes it only when it is asked for again, since
    /// most such keys never are, and each would cost an insert and an eviction.
    pub(crate) fn wants(&self, generation: u32, name: &[u8]) -> bool {
        if !self.full.load(Relaxed) {
            return true;
        }
        let lookup = self.lookup(generation, name);
        let wanted = self.ghosts.has(lookup.hash) || self.map.contains(&lookup, &self.map.guard());
        self.ghosts.add(lookup.hash);
        wanted
    }

    pub(crate) fn remove(&self, generation: u32, name: &[u8]) {
        let (lookup, guard) = (self.lookup(generation, name), self.map.guard());
        if self.map.contains(&lookup, &guard) {
            let mut books = self.books.lock();
            if let Some(entry) = self.map.get(&lookup, &guard) {
                self.release(&mut books.order, entry, &guard);
                self.map.remove(&lookup, &guard);
            }
        }
    }

    /// Takes an entry out of the accounts while its handle is still queued.
    fn release(&self, order: &mut Order, entry: &Entry, guard: &impl Guard) {
        let queue = entry.queue.load(Relaxed);
        order.leave(queue, entry.weight);
        self.ghosts.add(entry.handle.hash);
        // A queue that is never crowded would otherwise keep such handles for ever.
        let queue = order.queue(queue);
        if queue.handles.len() > 2 * queue.entries + 64 {
            for _ in 0..4 {
                let live = queue.handles.pop_front().filter(|handle| self.map.contains(handle, guard));
                queue.handles.extend(live);
            }
        }
    }

    /// Evicts the oldest entry of a queue, or gives it another round if it was read.
    fn evict(&self, books: &mut Books, queue: u8, guard: &impl Guard) {
        let handle = books.order.queue(queue).handles.pop_front().expect("a crowded queue has entries");
        let Some(entry) = self.map.get(&handle, guard) else { return };
        books.order.leave(queue, entry.weight);
        let reads = entry.reads.load(Relaxed);
        if reads > 0 && books.live.contains_key(&entry.generation) {
            let (next, reads) = if queue == PROBATION { (MAIN, 0) } else { (queue, reads - 1) };
            entry.reads.store(reads, Relaxed);
            entry.queue.store(next, Relaxed);
            books.order.enter(next, handle, entry.weight);
        } else {
            if queue == PROBATION {
                self.ghosts.add(handle.hash);
            }
            self.map.remove(&handle, guard);
        }
    }

    /// Looks at the next `count` places of each queue, and frees the entries that can never be served again.
    pub(crate) fn sweep(&self, count: usize) {
        let (now, guard) = (clock::now(), self.map.guard());
        let mut books = self.books.lock();
        let start = books.swept;
        books.swept = start.wrapping_add(count);
        for queue in [PROBATION, MAIN, MISSING] {
            for step in 0..count.min(books.order.queue(queue).handles.len()) {
                let handles = &books.order.queue(queue).handles;
                let Some(index) = start.wrapping_add(step).checked_rem(handles.len()) else { break };
                let Some(entry) = self.map.get(&handles[index], &guard) else { continue };
                if books.live.get(&entry.generation).is_none_or(|grace| now > entry.cached.expires + grace) {
                    self.release(&mut books.order, entry, &guard);
                    self.map.remove(&entry.handle, &guard);
                }
            }
        }
        self.note_room(&books);
        drop(books);
        guard.flush();
    }

    /// Bytes and entries.
    pub(crate) fn usage(&self) -> (u64, u64) {
        let books = self.books.lock();
        (books.order.bytes(), books.order.entries() as u64)
    }
}

/// An entry is found by key or by handle. Both know its hash, so that is all that the map hashes.
struct Lookup<'a> {
    hash: u32,
    generation: u32,
    name: &'a [u8],
}

impl Hash for Lookup<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}

impl Equivalent<Entry> for Lookup<'_> {
    #[inline]
    fn equivalent(&self, entry: &Entry) -> bool {
        self.generation == entry.generation && same_bytes(self.name, entry.ident.name())
    }
}

/// Most names are so short that a call to `memcmp` would cost more than the comparison.
#[inline]
fn same_bytes(one: &[u8], other: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (bytes.first_chunk(), bytes.last_chunk())
    }
    one.len() == other.len()
        && match one.len() {
            4..=8 => ends::<4>(one) == ends::<4>(other),
            9..=16 => ends::<8>(one) == ends::<8>(other),
            _ => one == other,
        }
}

impl Hash for Handle {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}

impl Equivalent<Entry> for Handle {
    fn equivalent(&self, entry: &Entry) -> bool {
        *self == entry.handle
    }
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.handle.hash(state);
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.generation == other.generation && self.ident.name() == other.ident.name()
    }
}

impl Eq for Entry {}

#[cfg(test)]
mod tests;
