//! Flights: concurrent reads of one key on one node share one trip beyond memory.
//!
//! - R2: an invalidation marks the running flight, and a marked flight does not fill memory. Marking and filling
//!   happen under one lock, so neither can slip between the other's check and act.
//!   A read of Redis has no flight, and goes by a count of the marks instead.
//! - R3: a read never joins a marked flight. It joins the one queued behind it, which starts when that one ends.
//! - Each flight has one [`Duty`]. Whoever holds it must land the flight; dropping it sends the waiters round again.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use super::ident::Ident;
use super::memory::{Cached, Memory};
use crate::clock::Millis;
use crate::{Error, Name};

const SHARDS: usize = 32;
/// Keys share a count of marks. One that is moved by another key only makes a value stay out of memory for now.
const MARK_COUNTS: usize = 1024;

/// How a flight ended.
pub(crate) enum Outcome {
    /// Redis had it.
    Shared(Cached),
    /// It was loaded.
    Loaded(Cached),
    Failed(Error),
    /// Its duty was dropped.
    Abandoned,
}

pub(crate) struct Flight {
    pub(crate) generation: u32,
    pub(crate) ident: Ident,
    pub(crate) outcome: SetOnce<Outcome>,
    /// Signalled when another node's lease on this key may have ended.
    pub(crate) nudge: Notify,
    hash: u64,
    shard: Arc<Shard>,
}

struct Slot {
    running: Arc<Flight>,
    marked: bool,
    queued: Option<Arc<Flight>>,
    /// When it was first seen by [`Flights::abandon_older_than`].
    seen: Option<Millis>,
}

impl Slot {
    fn new(running: Arc<Flight>) -> Self {
        Self { running, marked: false, queued: None, seen: None }
    }

    fn is_for(&self, generation: u32, name: &[u8]) -> bool {
        self.running.generation == generation && self.running.ident.name() == name
    }
}

struct Shard {
    memory: Arc<Memory>,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    slots: HashTable<Slot>,
    /// The token of the latest writer of each key that is being written.
    reserved: HashMap<(u32, Name), u64>,
}

impl Tables {
    /// Returns the token of the reservation that this ends.
    fn mark(&mut self, hash: u64, generation: u32, name: &Name) -> Option<u64> {
        if let Some(slot) = self.slots.find_mut(hash, |slot| slot.is_for(generation, name)) {
            slot.marked = true;
            slot.running.nudge.notify_one();
        }
        if self.reserved.is_empty() { None } else { self.reserved.remove(&(generation, name.clone())) }
    }
}

/// The flights of one cache.
pub(crate) struct Flights {
    hasher: RandomState,
    shards: [Arc<Shard>; SHARDS],
    marks: [AtomicU32; MARK_COUNTS],
}

/// What a read must do about its flight.
pub(crate) enum Role {
    Wait,
    Lead(Duty),
    /// Lead it, once this marked flight has ended.
    LeadAfter(Duty, Arc<Flight>),
}

impl Flights {
    pub(crate) fn new(memory: &Arc<Memory>) -> Self {
        let shard = |_| Arc::new(Shard { memory: Arc::clone(memory), tables: Mutex::default() });
        Self {
            hasher: RandomState::default(),
            shards: std::array::from_fn(shard),
            marks: [const { AtomicU32::new(0) }; MARK_COUNTS],
        }
    }

    /// The shard is chosen by bits of the hash that its table does not use.
    fn locate(&self, name: &[u8]) -> (u64, &Arc<Shard>) {
        let hash = self.hasher.hash_one(name);
        (hash, &self.shards[(hash >> 32) as usize % SHARDS])
    }

    pub(crate) fn join(&self, generation: u32, ident: &Ident) -> (Arc<Flight>, Role) {
        let (hash, shard) = self.locate(ident.name());
        let start = || {
            let (ident, shard) = (ident.clone(), Arc::clone(shard));
            Arc::new(Flight { generation, ident, outcome: SetOnce::new(), nudge: Notify::new(), hash, shard })
        };
        let duty = |flight: &Arc<Flight>| Duty { flight: Arc::clone(flight) };
        let slots = &mut shard.tables.lock().slots;
        match slots.entry(hash, |slot| slot.is_for(generation, ident.name()), |slot| slot.running.hash) {
            Entry::Vacant(vacant) => {
                let flight = start();
                vacant.insert(Slot::new(Arc::clone(&flight)));
                let role = Role::Lead(duty(&flight));
                (flight, role)
            }
            Entry::Occupied(occupied) => match occupied.into_mut() {
                Slot { running: flight, marked: false, .. } | Slot { queued: Some(flight), .. } => {
                    (Arc::clone(flight), Role::Wait)
                }
                Slot { running, queued, .. } => {
                    let flight = queued.insert(start());
                    (Arc::clone(flight), Role::LeadAfter(duty(flight), Arc::clone(running)))
                }
            },
        }
    }

    /// Marks the key's flight, and drops its entry and its reservation.
    pub(crate) fn invalidate(&self, generation: u32, name: &Name) {
        let (hash, shard) = self.locate(name);
        let mut tables = shard.tables.lock();
        tables.mark(hash, generation, name);
        self.marks[hash as usize % MARK_COUNTS].fetch_add(1, SeqCst);
        shard.memory.remove(generation, name);
    }

    /// A count that moves when the key is invalidated. Take it before Redis is asked.
    pub(crate) fn marks(&self, name: &[u8]) -> u32 {
        self.marks[self.locate(name).0 as usize % MARK_COUNTS].load(SeqCst)
    }

    /// Puts a value from Redis in memory, unless its key may have been invalidated since `marks` was taken.
    pub(crate) fn keep_unless_marked(
        &self,
        marks: u32,
        generation: u32,
        ident: &Ident,
        (cached, size): (Cached, usize),
    ) {
        let shard = self.locate(ident.name()).1;
        let _locked = shard.tables.lock();
        if self.marks(ident.name()) == marks {
            shard.memory.insert(generation, ident, cached, size);
        }
    }

    pub(crate) fn reserve(&self, generation: u32, name: &[u8]) -> Reservation {
        let ((hash, shard), key, token) =
            (self.locate(name), (generation, Name::from_slice(name)), fastrand::u64(..));
        shard.tables.lock().reserved.insert(key.clone(), token);
        Reservation { shard: Arc::clone(shard), hash, key, token }
    }

    pub(crate) fn nudge(&self, generation: u32, name: &Name) {
        let (hash, shard) = self.locate(name);
        if let Some(slot) = shard.tables.lock().slots.find(hash, |slot| slot.is_for(generation, name)) {
            slot.running.nudge.notify_one();
        }
    }

    pub(crate) fn nudge_all(&self) {
        for shard in &self.shards {
            shard.tables.lock().slots.iter().for_each(|slot| slot.running.nudge.notify_one());
        }
    }

    /// Ends the flights that have run for longer than any can. The leader of one is alive, but is not being polled.
    pub(crate) fn abandon_older_than(&self, age: Millis, now: Millis) {
        for shard in &self.shards {
            let old = |slot: &mut Slot| {
                (now - *slot.seen.get_or_insert(now) > age).then(|| Arc::clone(&slot.running))
            };
            let stuck: Vec<_> = shard.tables.lock().slots.iter_mut().filter_map(old).collect();
            stuck.iter().for_each(|flight| flight.end(Outcome::Abandoned, None));
        }
    }
}

impl Flight {
    fn end(self: &Arc<Self>, outcome: Outcome, keep: Option<(Cached, usize)>) {
        let is_self = |flight: &Arc<Self>| Arc::ptr_eq(flight, self);
        let holds_self = |slot: &Slot| is_self(&slot.running) || slot.queued.as_ref().is_some_and(is_self);
        if let Ok(mut occupied) = self.shard.tables.lock().slots.find_entry(self.hash, holds_self) {
            let slot = occupied.get_mut();
            let queued = slot.queued.take();
            if is_self(&slot.running) {
                if let Some((cached, size)) = keep.filter(|_| !slot.marked) {
                    self.shard.memory.insert(self.generation, &self.ident, cached, size);
                }
                match queued {
                    Some(next) => *slot = Slot::new(next),
                    None => drop(occupied.remove()),
                }
            }
        }
        let _ = self.outcome.set(outcome);
    }
}

/// The right, and the obligation, to end a flight.
pub(crate) struct Duty {
    pub(crate) flight: Arc<Flight>,
}

impl Duty {
    /// Ends the flight. `keep`, with its value's size, goes into memory unless the flight was marked.
    pub(crate) fn land(self, outcome: Outcome, keep: Option<(Cached, usize)>) {
        self.flight.end(outcome, keep);
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        if !self.flight.outcome.initialized() {
            self.flight.end(Outcome::Abandoned, None);
        }
    }
}

/// A writer's right to put its value in memory, where there is no Redis to hold a lease.
pub(crate) struct Reservation {
    shard: Arc<Shard>,
    hash: u64,
    key: (u32, Name),
    token: u64,
}

impl Reservation {
    /// Stores `kept` in place of whatever is there or on its way, if no other write came between.
    pub(crate) fn redeem(self, ident: &Ident, kept: Option<(Cached, usize)>) -> bool {
        let ((generation, name), mut tables) = (&self.key, self.shard.tables.lock());
        let stands = tables.mark(self.hash, *generation, name) == Some(self.token);
        let store = |(cached, size)| self.shard.memory.insert(*generation, ident, cached, size);
        kept.filter(|_| stands).map(store).is_some()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let reserved = &mut self.shard.tables.lock().reserved;
        if reserved.get(&self.key) == Some(&self.token) {
            reserved.remove(&self.key);
        }
    }
}
