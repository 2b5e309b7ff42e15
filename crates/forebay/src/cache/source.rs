//! Loads from a cache's own source, gathered into one call for all the flights that are waiting.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::core::Core;
use super::load::{Errand, Held};
use crate::batcher::{Batcher, Sizes, Work};
use crate::clock;
use crate::origin::admission::shielded;
use crate::tier::flight::Outcome;
use crate::tier::shared::BATCH_BYTES;
use crate::{Error, MAX_LOAD_KEYS};

/// The most reads of one cache that may wait for a batch.
pub(super) const MAX_QUEUED: usize = 32_768;
/// One batch each for claim, load and fill. More would only make each statement carry fewer keys.
const EAGER_LOADS: usize = 3;

pub(super) struct Loader(Batcher<SourceLoads>);

impl Loader {
    pub(super) fn new(core: &Arc<Core>) -> Self {
        let workers = core.admission.limits.concurrency;
        let sizes =
            Sizes { batch: MAX_LOAD_KEYS, eager: workers.min(EAGER_LOADS), workers, queue: MAX_QUEUED };
        Self(Batcher::new(SourceLoads(Arc::clone(core)), sizes, core.node.runtime.clone()))
    }

    pub(super) fn load(&self, errand: Errand) {
        self.0.push(errand).unwrap_or_else(|errand| self.0.work().0.shed(errand));
    }

    pub(super) fn hold(&self) -> impl Sized {
        self.0.hold()
    }
}

struct SourceLoads(Arc<Core>);

impl Work for SourceLoads {
    type Item = Errand;

    async fn run(&self, batch: Vec<Errand>) -> usize {
        self.0.node.learn_epoch(&self.0.local).await;
        let oldest = clock::now() - clock::millis(self.0.admission.limits.timeout);
        let (batch, late): (Vec<_>, Vec<_>) = batch.into_iter().partition(|errand| errand.since > oldest);
        late.into_iter().for_each(|errand| self.0.shed(errand));
        self.0.load_from_source(batch).await;
        BATCH_BYTES / self.0.value_size.load(Relaxed).max(1)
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
