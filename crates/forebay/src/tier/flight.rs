//! Flights: concurrent reads of one key on one node share one trip beyond memory.
//!
//! - R2: an invalidation marks the running flight, and a marked flight does not fill memory. Marking and filling
//!   happen under one lock, so neither can slip between the other's check and act.
//! - R3: a read never joins a marked flight. It joins the one queued behind it, which starts when that one ends.
//! - Each flight has one [`Duty`]. Whoever holds it must land the flight; dropping it sends the waiters round again.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use super::ident::Ident;
use super::memory::{Cached, Memory};
use crate::clock::{self, Millis};
use crate::{Error, Name};

const SHARDS: usize = 16;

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
}

struct Slot {
    running: Arc<Flight>,
    marked: bool,
    queued: Option<Arc<Flight>>,
    since: Millis,
}

impl Slot {
    fn new(running: Arc<Flight>) -> Self {
        Self { running, marked: false, queued: None, since: clock::now() }
    }
}

#[derive(Default)]
struct Shard {
    slots: HashMap<(u32, Name), Slot>,
    /// The token of the latest writer of each key that is being written.
    reserved: HashMap<(u32, Name), u64>,
}

impl Shard {
    /// Returns the token of the reservation that this ends.
    fn mark(&mut self, key: &(u32, Name)) -> Option<u64> {
        if let Some(slot) = self.slots.get_mut(key) {
            slot.marked = true;
            slot.running.nudge.notify_one();
        }
        self.reserved.remove(key)
    }
}

/// The flights of one cache.
pub(crate) struct Flights {
    memory: Arc<Memory>,
    hasher: RandomState,
    shards: [Mutex<Shard>; SHARDS],
}

/// What a read must do about its flight.
pub(crate) enum Role {
    Wait,
    Lead(Duty),
    /// Lead it, once this marked flight has ended.
    LeadAfter(Duty, Arc<Flight>),
}

impl Flights {
    pub(crate) fn new(memory: Arc<Memory>) -> Self {
        Self { memory, hasher: RandomState::default(), shards: Default::default() }
    }

    fn shard(&self, name: &[u8]) -> &Mutex<Shard> {
        &self.shards[self.hasher.hash_one(name) as usize % SHARDS]
    }

    pub(crate) fn join(self: &Arc<Self>, generation: u32, ident: &Ident) -> (Arc<Flight>, Role) {
        let start = || {
            let flight =
                Flight { generation, ident: ident.clone(), outcome: SetOnce::new(), nudge: Notify::new() };
            let flight = Arc::new(flight);
            (Arc::clone(&flight), Duty { flights: Arc::clone(self), flight })
        };
        match self.shard(ident.name()).lock().slots.entry((generation, Name::from_slice(ident.name()))) {
            Entry::Vacant(vacant) => {
                let (flight, duty) = start();
                vacant.insert(Slot::new(Arc::clone(&flight)));
                (flight, Role::Lead(duty))
            }
            Entry::Occupied(occupied) => match occupied.into_mut() {
                Slot { running: flight, marked: false, .. } | Slot { queued: Some(flight), .. } => {
                    (Arc::clone(flight), Role::Wait)
                }
                Slot { running, queued, .. } => {
                    let (flight, duty) = start();
                    *queued = Some(Arc::clone(&flight));
                    (flight, Role::LeadAfter(duty, Arc::clone(running)))
                }
            },
        }
    }

    /// Marks the key's flight, and drops its entry and its reservation.
    pub(crate) fn invalidate(&self, generation: u32, name: &Name) {
        let mut shard = self.shard(name).lock();
        shard.mark(&(generation, name.clone()));
        self.memory.remove(generation, name);
    }

    pub(crate) fn reserve(self: &Arc<Self>, generation: u32, name: &[u8]) -> Reservation {
        let (key, token) = ((generation, Name::from_slice(name)), fastrand::u64(..));
        self.shard(name).lock().reserved.insert(key.clone(), token);
        Reservation { flights: Arc::clone(self), key, token }
    }

    pub(crate) fn nudge(&self, generation: u32, name: &Name) {
        if let Some(slot) = self.shard(name).lock().slots.get(&(generation, name.clone())) {
            slot.running.nudge.notify_one();
        }
    }

    pub(crate) fn nudge_all(&self) {
        for shard in &self.shards {
            shard.lock().slots.values().for_each(|slot| slot.running.nudge.notify_one());
        }
    }

    /// Ends the flights that have run for longer than any can. The leader of one is alive, but is not being polled.
    pub(crate) fn abandon_older_than(&self, age: Millis) {
        let since = clock::now() - age;
        for shard in &self.shards {
            let old = |slot: &Slot| (slot.since < since).then(|| Arc::clone(&slot.running));
            let stuck: Vec<_> = shard.lock().slots.values().filter_map(old).collect();
            stuck.iter().for_each(|flight| self.end(flight, Outcome::Abandoned, None));
        }
    }

    fn end(&self, flight: &Arc<Flight>, outcome: Outcome, keep: Option<(Cached, usize)>) {
        let key = (flight.generation, Name::from_slice(flight.ident.name()));
        if let Entry::Occupied(mut occupied) = self.shard(flight.ident.name()).lock().slots.entry(key) {
            let slot = occupied.get_mut();
            if Arc::ptr_eq(&slot.running, flight) {
                if let Some((cached, size)) = keep.filter(|_| !slot.marked) {
                    self.memory.insert(flight.generation, &flight.ident, cached, size);
                }
                match slot.queued.take() {
                    Some(next) => *slot = Slot::new(next),
                    None => drop(occupied.remove()),
                }
            } else {
                slot.queued.take_if(|queued| Arc::ptr_eq(queued, flight));
            }
        }
        let _ = flight.outcome.set(outcome);
    }
}

/// The right, and the obligation, to end a flight.
pub(crate) struct Duty {
    flights: Arc<Flights>,
    pub(crate) flight: Arc<Flight>,
}

impl Duty {
    /// Ends the flight. `keep`, with its value's size, goes into memory unless the flight was marked.
    pub(crate) fn land(self, outcome: Outcome, keep: Option<(Cached, usize)>) {
        self.flights.end(&self.flight, outcome, keep);
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        if !self.flight.outcome.initialized() {
            self.flights.end(&self.flight, Outcome::Abandoned, None);
        }
    }
}

/// A writer's right to put its value in memory, where there is no Redis to hold a lease.
pub(crate) struct Reservation {
    flights: Arc<Flights>,
    key: (u32, Name),
    token: u64,
}

impl Reservation {
    /// Stores `kept` in place of whatever is there or on its way, if no other write came between.
    pub(crate) fn redeem(self, ident: &Ident, kept: Option<(Cached, usize)>) -> bool {
        let mut shard = self.flights.shard(&self.key.1).lock();
        let stands = shard.mark(&self.key) == Some(self.token);
        kept.filter(|_| stands)
            .map(|(cached, size)| self.flights.memory.insert(self.key.0, ident, cached, size))
            .is_some()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let reserved = &mut self.flights.shard(&self.key.1).lock().reserved;
        if reserved.get(&self.key) == Some(&self.token) {
            reserved.remove(&self.key);
        }
    }
}
