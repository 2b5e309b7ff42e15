//! The memory tier: one store and one budget for all the caches of a node.
//!
//! Reads take no lock. Every change is made under the one lock of [`Books`], so the map and the accounts agree.
//! An entry is keyed by a generation, which is unique to a cache and replaced when it is cleared: that makes
//! `clear` O(1), and a load that began before it can only store an entry that nobody will look for.

mod entry;
mod eviction;

use std::collections::hash_map;
use std::hash::{BuildHasher, BuildHasherDefault, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use papaya::{Guard, HashSet, LocalGuard};
use parking_lot::Mutex;

pub(crate) use self::entry::{Cached, Entry};
use self::entry::{Guess, Lookup, Spread};
pub(crate) use self::eviction::Handle;
use self::eviction::{Ghosts, MAIN, MISSING, Order, PROBATION};
use super::ident::Ident;
use crate::clock::{self, Millis};

/// What an entry costs beyond its key and value: itself, its slots in the map and the queue, its `Arc`.
const OVERHEAD: usize = size_of::<Entry>() + 48;
/// Freed memory is reclaimed in batches, which is too slow for an entry of this size.
const LARGE: u32 = 64 << 10;

pub(crate) struct Memory {
    pub(crate) budget: u64,
    map: HashSet<Entry, BuildHasherDefault<Spread>>,
    hasher: RandomState,
    ghosts: Ghosts,
    /// Whether there is so little room that a new entry pushes out another.
    full: AtomicBool,
    books: CachePadded<Mutex<Books>>,
}

/// Keeps the entries that it finds from being freed, so it must be brief.
pub(crate) struct View<'a> {
    memory: &'a Memory,
    guard: LocalGuard<'a>,
}

impl View<'_> {
    #[inline(always)]
    pub(crate) fn get(&self, generation: u32, name: &[u8]) -> Option<&Entry> {
        self.memory.map.get(&self.memory.lookup(generation, name), &self.guard)
    }

    #[inline]
    pub(crate) fn hash(&self, generation: u32, name: &[u8]) -> u32 {
        self.memory.lookup(generation, name).hash
    }

    /// The entry that most likely has this hash, found without reading any.
    #[inline]
    pub(crate) fn guess(&self, hash: u32) -> Option<&Entry> {
        self.memory.map.get(&Guess(hash), &self.guard)
    }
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
    pub(crate) fn view(&self) -> View<'_> {
        View { memory: self, guard: self.map.guard() }
    }

    pub(crate) fn get<R>(
        &self,
        generation: u32,
        name: &[u8],
        look: impl FnOnce(&Entry) -> Option<R>,
    ) -> Option<R> {
        self.view().get(generation, name).and_then(look)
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
        let entry =
            Entry::new(generation, ident.clone(), cached, books.order.new_handle(lookup.hash), weight);
        if let Some(old) = self.map.get(&lookup, &guard) {
            self.release(&mut books.order, old, &guard);
            entry.reads.store(old.reads.load(Relaxed), Relaxed);
        }
        if self.ghosts.has(lookup.hash) {
            entry.promote();
        }
        self.ghosts.fit(books.order.entries());
        books.order.enter(entry.queue(), entry.handle, weight);
        self.map.insert(entry, &guard);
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
        let queue = entry.queue();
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
        // Tickets repeat, so an old handle can match a later entry, which may be in another queue.
        let Some(entry) = self.map.get(&handle, guard).filter(|entry| entry.queue() == queue) else { return };
        books.order.leave(queue, entry.weight);
        let reads = entry.reads.load(Relaxed);
        if reads > 0 && books.live.contains_key(&entry.generation) {
            entry.reads.store(if queue == PROBATION { 0 } else { reads - 1 }, Relaxed);
            entry.promote();
            books.order.enter(entry.queue(), handle, entry.weight);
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

#[cfg(test)]
mod tests;
