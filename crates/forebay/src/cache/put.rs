//! Writes that the caller makes: the cache is told of them however they end, and may keep the value written.
//!
//! A writer reserves its key first. Any other write, invalidation or load of that key takes the reservation away, and
//! then it is not known whose value is the latest, so nothing is stored.

use std::sync::Arc;

use super::engine::Engine;
use super::load::Grant;
use crate::clock::{self, Millis};
use crate::tier::Value;
use crate::tier::flight::Reservation;
use crate::tier::ident::Ident;
use crate::tier::shared;
use crate::unique::unique;
use crate::{Change, Error, Name};

/// Keys that a write may have changed. They are invalidated if this is dropped: the write may have gone through.
pub(super) struct Dirty {
    engine: Arc<Engine>,
    /// `None` is every key.
    spellings: Option<Vec<String>>,
    settled: bool,
}

impl Dirty {
    pub(super) fn new(engine: &Arc<Engine>, spellings: Option<Vec<String>>) -> Self {
        Self { engine: Arc::clone(engine), spellings, settled: false }
    }

    pub(super) async fn invalidate(mut self) -> Result<(), Error> {
        self.settled = true;
        match &self.spellings {
            Some(spellings) => self.engine.invalidate(spellings).await,
            None => self.engine.clear().await,
        }
    }
}

impl Drop for Dirty {
    fn drop(&mut self) {
        if !self.settled {
            let (engine, spellings) = (Arc::clone(&self.engine), self.spellings.take());
            self.engine
                .core
                .node
                .runtime
                .spawn(async move { Self::new(&engine, spellings).invalidate().await });
        }
    }
}

pub(super) struct Put {
    dirty: Dirty,
    began: Millis,
    generation: u32,
    place: Option<(Ident, Place)>,
}

enum Place {
    /// The key in Redis, the lease's token, and what the reservation was answered with.
    Redis(Vec<u8>, u64, Grant),
    /// Without Redis.
    Memory(Reservation),
}

impl Engine {
    /// Fails only on a bad key. If the key cannot be reserved, the write will be followed by an invalidation.
    pub(super) async fn begin_put(self: &Arc<Self>, spelling: String) -> Result<Put, Error> {
        let generation = self.core.local.generation();
        let place = match self.names.identify(&spelling).await {
            Ok(ident) => self.reserve(generation, &ident).await.map(|place| (ident, place)),
            Err(error) if error.kind() == crate::ErrorKind::Invalid => return Err(error),
            Err(_) => None,
        };
        Ok(Put { dirty: Dirty::new(self, Some(vec![spelling])), began: clock::now(), generation, place })
    }

    async fn reserve(&self, generation: u32, ident: &Ident) -> Option<Place> {
        let core = &*self.core;
        // The value would be invalidated again in a moment.
        if core.invalidator.repeats() {
            return None;
        }
        if core.node.fleet.is_none() {
            return Some(Place::Memory(core.local.flights.reserve(generation, ident.name())));
        }
        core.node.learn_epoch(&core.local).await;
        let access = core.access().filter(|access| access.generation == generation)?;
        let (key, token) = (core.local.redis_key(ident.name()), unique());
        let witness = shared::reserve(&access.link.redis, &key, access.era, token).await.ok()?;
        Some(Place::Redis(key, token, Grant { witness, at: access.at, old: None }))
    }
}

impl Put {
    /// `written` is what the origin now holds for the key, if that is known and may be stored.
    pub(super) async fn finish(self, written: Option<Option<Value>>) -> Result<(), Error> {
        let Self { mut dirty, began, generation, place } = self;
        let core = Arc::clone(&dirty.engine.core);
        let (Some(value), Some((ident, place))) = (written, place) else { return dirty.invalidate().await };
        match place {
            Place::Memory(reservation) => {
                let kept = core.prepare(&ident, None, value, began).ok().map(|(kept, _)| kept);
                core.local.learn(&[Name::from_slice(ident.name())]);
                dirty.settled = reservation.redeem(&ident, kept) && core.local.generation() == generation;
            }
            Place::Redis(key, token, grant) => {
                if let (Ok((_, settlement)), Some(fleet)) =
                    (core.prepare(&ident, Some(&grant), value, began), &core.node.fleet)
                {
                    let view = fleet.link.redis.view();
                    let stood =
                        !shared::settle(&fleet.link.redis, &[key], &[settlement], token).await.is_empty();
                    if stood && view == fleet.link.redis.view() {
                        dirty.settled = true;
                        let change = Change::Names(vec![Name::from_slice(ident.name())]);
                        return fleet.deliveries.announce(&core.local, change).await;
                    }
                }
            }
        }
        if dirty.settled { Ok(()) } else { dirty.invalidate().await }
    }
}
