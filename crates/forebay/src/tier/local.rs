//! What one node knows of one cache, whatever its types: this is all that the log needs to keep it right.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicI64, AtomicU32};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::flight::Flights;
use super::memory::Memory;
use crate::clock::{self, Millis, NEVER};
use crate::origin::breaker::LastChange;
use crate::origin::filter::Filter;
use crate::unique::unique;
use crate::{Change, Error, MAX_KEY_BYTES, Name, NameBuffer, Named, Naming};

pub(crate) struct Local {
    pub(crate) name: String,
    /// Tells its own messages in the log from those of other nodes.
    pub(crate) id: u64,
    /// When it last sent an invalidation to Redis.
    pub(crate) sent_at: AtomicI64,
    pub(crate) last_change: Arc<LastChange>,
    /// The start of its entries' keys in Redis.
    pub(crate) prefix: Vec<u8>,
    /// Whether a follower proves it fresh. Otherwise the return of a probe does.
    pub(crate) followed: bool,
    /// Whether it has changes that no feed tells of.
    pub(crate) relies_on_calls: bool,
    pub(crate) max_staleness: Millis,
    pub(crate) naming: Option<Arc<dyn Naming>>,
    pub(crate) filter: Option<Filter>,
    /// Signalled when another node asks for the filter or has shared it.
    pub(crate) filter_wanted: Notify,
    pub(crate) filter_shared: Notify,
    pub(crate) flights: Flights,
    pub(crate) memory: Arc<Memory>,
    grace: Millis,
    generation: AtomicU32,
    /// R7: the epoch of this generation, once the log has told it. Its lock also guards changes of generation.
    epoch: Mutex<Option<u64>>,
    proved: AtomicI64,
    /// How many reasons there are to take no proof, and when the last of them ended.
    withheld: Mutex<(usize, Millis)>,
}

/// What a [`Local`] is made from.
pub(crate) struct Traits {
    pub(crate) name: String,
    pub(crate) followed: bool,
    pub(crate) relies_on_calls: bool,
    pub(crate) max_staleness: Millis,
    /// How long past its expiry an entry may be served.
    pub(crate) grace: Millis,
    pub(crate) naming: Option<Arc<dyn Naming>>,
    pub(crate) filtered: bool,
}

impl Local {
    pub(crate) fn new(traits: Traits, prefix: Vec<u8>, memory: Arc<Memory>) -> Self {
        Self {
            name: traits.name,
            id: unique(),
            sent_at: NEVER.into(),
            last_change: Arc::default(),
            prefix,
            followed: traits.followed,
            relies_on_calls: traits.relies_on_calls,
            max_staleness: traits.max_staleness,
            naming: traits.naming,
            filter: traits.filtered.then(Filter::default),
            filter_wanted: Notify::new(),
            filter_shared: Notify::new(),
            flights: Flights::new(&memory),
            grace: traits.grace,
            generation: memory.new_generation(traits.grace).into(),
            memory,
            epoch: Mutex::new(None),
            proved: NEVER.into(),
            withheld: Mutex::new((0, NEVER)),
        }
    }

    /// The key's name, which may be put in `buffer`, unless only the origin can tell it.
    pub(crate) fn name_of<'a>(
        &self,
        spelling: &'a str,
        buffer: &'a mut NameBuffer,
    ) -> Result<Option<&'a [u8]>, Error> {
        if spelling.len() > MAX_KEY_BYTES {
            return Err(Error::invalid(format!("the key is longer than the limit of {MAX_KEY_BYTES} bytes")));
        }
        let Some(naming) = &self.naming else { return Ok(Some(spelling.as_bytes())) };
        Ok(match naming.name(spelling, buffer)? {
            Named::AsSpelled => Some(spelling.as_bytes()),
            Named::Written => Some(buffer),
            Named::Unknown => None,
        })
    }

    pub(crate) fn redis_key(&self, name: &[u8]) -> Vec<u8> {
        [&self.prefix, name].concat()
    }

    #[inline]
    pub(crate) fn generation(&self) -> u32 {
        self.generation.load(Acquire)
    }

    /// The generation and its epoch, as of one moment.
    pub(crate) fn era(&self) -> (u32, Option<u64>) {
        let epoch = self.epoch.lock();
        (self.generation(), *epoch)
    }

    /// R9: every change made before this time has been applied. Read it before the entry that it is to vouch for.
    #[inline]
    pub(crate) fn proved(&self) -> Millis {
        self.proved.load(Acquire)
    }

    pub(crate) fn prove(&self, time: Millis) {
        let (reasons, until) = *self.withheld.lock();
        if reasons == 0 && time > until {
            self.proved.fetch_max(time, Release);
        }
    }

    /// Takes no proof of any time before the matching call of [`resume_proofs`](Self::resume_proofs).
    pub(crate) fn withhold_proofs(&self) {
        self.withheld.lock().0 += 1;
    }

    pub(crate) fn resume_proofs(&self) {
        let mut withheld = self.withheld.lock();
        *withheld = (withheld.0 - 1, clock::now());
    }

    pub(crate) fn disprove(&self, after: Millis) {
        self.proved.fetch_min(after, Release);
    }

    /// Applies a change to this node alone.
    pub(crate) fn forget(&self, change: &Change) {
        match change {
            Change::Names(names) => {
                self.last_change.note();
                self.learn(names);
                let generation = self.generation();
                names.iter().for_each(|name| self.flights.invalidate(generation, name));
            }
            Change::All => self.next_generation(&self.epoch.lock()),
        }
    }

    /// Tells the filter of names that may exist now.
    pub(crate) fn learn(&self, names: &[Name]) {
        if let Some(filter) = &self.filter {
            filter.learn(names);
        }
    }

    /// Takes the epoch that the log gives. `renewed` says that it comes from a clear.
    pub(crate) fn adopt(&self, new: u64, renewed: bool) {
        let mut epoch = self.epoch.lock();
        if renewed || epoch.is_some_and(|old| old != new) {
            self.next_generation(&epoch);
        }
        *epoch = Some(new);
    }

    /// R5: the log has a gap, so neither memory nor the epoch can be trusted.
    pub(crate) fn distrust(&self) {
        let mut epoch = self.epoch.lock();
        self.next_generation(&epoch);
        *epoch = None;
    }

    /// The naming is reset first, so that a key named under the old schema is never used in the new generation.
    fn next_generation(&self, _locked: &Option<u64>) {
        self.last_change.note();
        if let Some(naming) = &self.naming {
            naming.reset();
        }
        let old = self.generation.swap(self.memory.new_generation(self.grace), Release);
        self.memory.retire(old);
        self.flights.nudge_all();
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.memory.retire(self.generation());
    }
}
