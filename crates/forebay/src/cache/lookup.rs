//! Reads of Redis, gathered into one `MGET` for all the readers that are waiting.
//!
//! A hit in Redis needs no flight: each reader's own request leaves after its read began, so it can be given nothing
//! that was invalidated before then (R3).

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::sync::oneshot;

use super::core::{Access, Core};
use super::source::MAX_QUEUED;
use crate::Error;
use crate::batcher::{Batcher, Sizes, Work};
use crate::clock::Millis;
use crate::redis::Primary;
use crate::tier::entry::Stored;
use crate::tier::ident::Ident;
use crate::tier::memory::Cached;
use crate::tier::shared::{self, BATCH_BYTES};

/// Several small batches are pipelined on the connection, so Redis works on one while the readers of another decode.
const SIZES: Sizes = Sizes { batch: 64, eager: 2, workers: 8, queue: MAX_QUEUED };

pub(super) struct Lookups(Batcher<Looking>);

struct Looking(Arc<Core>);

struct Lookup {
    generation: u32,
    ident: Ident,
    /// It is dropped on a miss.
    reader: oneshot::Sender<Found>,
}

/// An entry that will do, and what turns its times into this node's.
struct Found {
    bytes: Vec<u8>,
    skew: Millis,
    as_of: Millis,
}

impl Lookups {
    pub(super) fn new(core: &Arc<Core>) -> Self {
        Self(Batcher::new(Looking(Arc::clone(core)), SIZES, core.node.runtime.clone()))
    }

    pub(super) fn hold(&self) -> impl Sized {
        self.0.hold()
    }

    /// The key's entry, if Redis has one that will do. Any failure is a miss.
    ///
    /// The reader decodes it. That spreads a batch's work over the threads, and a value is then allocated on the thread
    /// that reads and frees it.
    pub(super) async fn get(&self, generation: u32, ident: &Ident) -> Option<Cached> {
        let core = &*self.0.work().0;
        core.node.fleet.as_ref()?;
        let (marks, (reader, found)) = (core.local.flights.marks(ident.name()), oneshot::channel());
        self.0.push_or_run(Lookup { generation, ident: ident.clone(), reader }).await.ok()?;
        let Found { bytes, skew, as_of } = found.await.ok()?;
        let (cached, size) = core.revive(&Stored::decode(&bytes)?, skew, as_of)?;
        if core.local.memory.wants(generation, ident.name()) {
            core.local.flights.keep_unless_marked(marks, generation, ident, (cached.clone(), size));
        }
        Some(cached)
    }
}

impl Work for Looking {
    type Item = Lookup;

    async fn run(&self, batch: Vec<Lookup>) -> usize {
        let (core, count) = (&*self.0, batch.len());
        core.node.learn_epoch(&core.local).await;
        // Out of step an entry's age matters, and only a claim can tell it.
        let access = core.access().filter(|access| core.policy.is_in_step(access.at));
        match OptionFuture::from(access.map(|access| self.answer(access, batch))).await {
            Some(Ok(largest)) => BATCH_BYTES / largest,
            // The reply may have been too large to come in time.
            Some(Err(_)) => count / 4,
            None => SIZES.batch,
        }
    }
}

impl Looking {
    /// Returns the size of the largest entry.
    async fn answer(&self, access: Access<'_>, mut batch: Vec<Lookup>) -> Result<usize, Error> {
        let (Access { link, generation, era, at }, core) = (access, &*self.0);
        // A crowd for one key costs Redis only its first batches: the rest go back and find it in memory.
        {
            let memory = core.local.memory.view();
            let has_arrived = |name: &[u8]| {
                memory.get(generation, name).is_some_and(|entry| core.policy.may_serve(&entry.cached, at))
            };
            batch.retain(|lookup| lookup.generation == generation && !has_arrived(lookup.ident.name()));
        }
        let keys: Vec<_> = batch.iter().map(|lookup| core.local.redis_key(lookup.ident.name())).collect();
        let entries = shared::get(&link.redis, &keys).await.inspect_err(|_| link.suspect())?;
        let usable = |(bytes, primary): (Vec<u8>, Primary)| {
            let (stored, now) = (Stored::decode(&bytes)?, primary.now());
            let usable = stored.stamp == era.stamp(primary)
                && stored.expires + core.policy.stale_while_revalidate > now;
            usable.then_some(Found { bytes, skew: at.now - now, as_of: at.proved })
        };
        let mut largest = 1;
        for (lookup, found) in batch.into_iter().zip(entries.into_iter().map(|entry| entry.and_then(usable)))
        {
            if let Some(found) = found {
                largest = found.bytes.len().max(largest);
                let _ = lookup.reader.send(found);
            }
        }
        Ok(largest)
    }
}
