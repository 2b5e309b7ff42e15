//! The batches that a flight passes through: a look in Redis, and on a miss the source.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::oneshot;

use super::core::{Access, Core};
use super::load::{Errand, Held};
use crate::batcher::{Batcher, Sizes, Work};
use crate::clock;
use crate::origin::admission::shielded;
use crate::tier::entry::Stored;
use crate::tier::flight::Outcome;
use crate::tier::shared::{self, BATCH_BYTES};
use crate::{Error, MAX_LOAD_KEYS};

/// The most flights of one cache that may wait for a stage.
pub(super) const MAX_QUEUED: usize = 32_768;
/// With four statements under way, one is usually at each of claim, load and fill, and the rest gather.
const EAGER_LOADS: usize = 4;

/// Where an errand goes if Redis does not have its entry.
pub(super) enum OnMiss {
    Source,
    /// Back to its caller, who has a loader. If the caller has gone, the errand is dropped and a waiter takes over.
    Caller(oneshot::Sender<Errand>),
}

pub(super) struct Stages {
    pub(super) lookups: Batcher<Lookups>,
}

impl Stages {
    pub(super) fn new(core: &Arc<Core>) -> Self {
        let (workers, runtime) = (core.admission.limits.concurrency, &core.node.runtime);
        let sizes =
            Sizes { batch: MAX_LOAD_KEYS, eager: workers.min(EAGER_LOADS), workers, queue: MAX_QUEUED };
        let loads = Batcher::new(SourceLoads(Arc::clone(core)), sizes, runtime.clone());
        let sizes = Sizes { batch: 256, eager: 2, workers: 4, queue: MAX_QUEUED };
        Self { lookups: Batcher::new(Lookups { core: Arc::clone(core), loads }, sizes, runtime.clone()) }
    }

    pub(super) fn launch(&self, errand: Errand, on_miss: OnMiss) {
        let lookups = self.lookups.work();
        if lookups.core.node.fleet.is_none() {
            lookups.missed(errand, on_miss);
        } else if let Err((errand, _)) = self.lookups.push((errand, on_miss)) {
            lookups.core.shed(errand);
        }
    }

    /// Flights that are launched while this is held leave together.
    pub(super) fn hold(&self) -> impl Sized {
        (self.lookups.hold(), self.lookups.work().loads.hold())
    }
}

pub(super) struct Lookups {
    core: Arc<Core>,
    loads: Batcher<SourceLoads>,
}

impl Work for Lookups {
    type Item = (Errand, OnMiss);

    async fn run(&self, mut batch: Vec<Self::Item>) -> usize {
        self.core.node.learn_epoch(&self.core.local).await;
        let mut largest = 1;
        // Out of step an entry's age matters, and only the claim can tell it.
        if let Some(access) = self.core.access().filter(|access| self.core.policy.is_in_step(access.at)) {
            batch = self.look(&access, batch, &mut largest).await;
        }
        let _together = self.loads.hold();
        batch.into_iter().for_each(|(errand, on_miss)| self.missed(errand, on_miss));
        BATCH_BYTES / largest
    }
}

impl Lookups {
    /// Lands the errands whose entries are in Redis, and returns the others.
    async fn look(
        &self,
        access: &Access<'_>,
        batch: Vec<(Errand, OnMiss)>,
        largest: &mut usize,
    ) -> Vec<(Errand, OnMiss)> {
        let Access { link, generation, era, at } = *access;
        let core = &self.core;
        let keys: Vec<_> =
            batch.iter().map(|(errand, _)| core.local.redis_key(errand.duty.flight.ident.name())).collect();
        let Ok(entries) = shared::get(&link.redis, &keys).await else {
            link.suspect();
            // The reply may have been too large to come in time.
            *largest = 4 * BATCH_BYTES / batch.len();
            return batch;
        };
        let mut missed = Vec::new();
        for ((errand, on_miss), entry) in batch.into_iter().zip(entries) {
            let kept =
                entry.filter(|_| errand.duty.flight.generation == generation).and_then(|(bytes, primary)| {
                    *largest = bytes.len().max(*largest);
                    let (stored, now) = (Stored::decode(&bytes)?, primary.now());
                    let usable = stored.stamp == era.stamp(primary) && stored.expires > now + errand.margin;
                    usable.then(|| core.revive(&stored, at.now - now, at.proved))?
                });
            match kept {
                Some(kept) => errand.duty.land(Outcome::Shared(kept.0.clone()), Some(kept)),
                None => missed.push((errand, on_miss)),
            }
        }
        missed
    }

    fn missed(&self, errand: Errand, on_miss: OnMiss) {
        match on_miss {
            OnMiss::Caller(caller) => drop(caller.send(errand)),
            OnMiss::Source => self.loads.push(errand).unwrap_or_else(|errand| self.core.shed(errand)),
        }
    }
}

struct SourceLoads(Arc<Core>);

impl Work for SourceLoads {
    type Item = Errand;

    async fn run(&self, batch: Vec<Errand>) -> usize {
        let oldest = clock::now() - clock::millis(self.0.admission.limits.timeout);
        let (batch, late): (Vec<_>, Vec<_>) = batch.into_iter().partition(|errand| errand.since > oldest);
        late.into_iter().for_each(|errand| self.0.shed(errand));
        self.0.load_from_source(batch).await;
        MAX_LOAD_KEYS
    }
}

impl Core {
    fn shed(&self, errand: Errand) {
        errand.duty.land(Outcome::Failed(self.admission.shed()), None);
    }

    async fn load_from_source(self: &Arc<Self>, errands: Vec<Errand>) {
        let (claimed, held) = self.claim(errands).await;
        self.wait_apart(held);
        if !claimed.is_empty() {
            let load = async { self.source()?.load(claimed.spellings()).await };
            let fetched = self.load(&claimed, shielded(load)).await;
            self.fill(claimed, fetched).await;
        }
    }

    /// Waits for other nodes' leases without holding up the batch. Those that end together go on together.
    fn wait_apart(self: &Arc<Self>, held: Vec<Held>) {
        if held.is_empty() {
            return;
        }
        let core = Arc::clone(self);
        let woken =
            held.into_iter().map(Held::wait).collect::<FuturesUnordered<_>>().ready_chunks(MAX_LOAD_KEYS);
        self.node.runtime.spawn(async move {
            woken.for_each_concurrent(None, |errands| core.load_from_source(errands)).await;
        });
    }

    pub(super) fn source(&self) -> Result<&dyn super::codec::AnySource, Error> {
        self.source.as_deref().ok_or_else(|| {
            Error::config(format!(
                "the cache {:?} has no source: give it one, or read with get_with",
                self.local.name
            ))
        })
    }
}
