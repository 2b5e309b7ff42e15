//! One cache's write-behind, as the rest of the library sees it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::durability::Durability;
pub use super::enqueue::MAX_QUEUED_WRITE_BYTES;
use super::enqueue::{self, Enqueuer, Request};
use super::entry::{Entry, Watermark};
use super::erased::AnyBatchSink;
use super::flusher::{Flusher, names};
pub(crate) use super::queue::Pending;
use super::queue::{Queue, Status};
use crate::batcher::Batcher;
use crate::fault::Fault;
use crate::node::Node;
use crate::origin::admission::{Admission, shielded};
use crate::redis::Redis;
use crate::stats::QueueStats;
use crate::tier::ident::Ident;
use crate::tier::local::Local;
use crate::{Error, ErrorKind, Name, Write};

const FLUSHER_LEASE: Duration = Duration::from_secs(2);
const STATUS_EVERY: Duration = Duration::from_millis(500);
const NAMING_EVERY: Duration = Duration::from_millis(100);
/// How many set-aside writes one call to Redis handles.
const ASIDE_PAGE: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) durability: Durability,
    pub(crate) flush_every: Duration,
    pub(crate) max_batch: usize,
    pub(crate) max_queued: u64,
}

/// A write that was acknowledged, and that the origin then refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetAside {
    /// What to retry or drop it by.
    pub id: u64,
    /// The key's spelling.
    pub key: String,
    /// The write.
    pub write: Write,
    /// When it was queued, by the clock of Redis.
    pub accepted: SystemTime,
    /// Why it was refused.
    pub reason: String,
}

/// The check that [`Behind::prepare`] makes, with no queue.
pub(crate) async fn check_durability(node: &Node, cache: &str, durability: Durability) -> Result<(), Error> {
    Queue::new(redis(node)?, &node.layout, cache, (durability, 0)).promise.check_at_start().await
}

fn redis(node: &Node) -> Result<&Redis, Error> {
    Ok(&Redis::required(node.fleet.as_ref(), "write-behind caches")?.link.redis)
}

pub(crate) struct Behind {
    flusher: Arc<Flusher>,
    enqueuer: Batcher<Enqueuer>,
    flush_every: Duration,
    status: Mutex<Status>,
    /// Raised while the queue is out of reach, or Redis cannot keep the promise.
    fault: Fault,
}

impl Behind {
    pub(crate) fn new(
        (node, local): (&Arc<Node>, &Arc<Local>),
        admission: Arc<Admission>,
        (sink, settings): (Box<dyn AnyBatchSink>, Settings),
    ) -> Result<Self, Error> {
        let flusher = Arc::new(Flusher {
            node: Arc::clone(node),
            local: Arc::clone(local),
            queue: Queue::new(
                redis(node)?,
                &node.layout,
                &local.name,
                (settings.durability, settings.max_queued),
            ),
            sink,
            admission,
            fault: Fault::new(format!("flushing the cache {:?}", local.name)),
            max_batch: settings.max_batch,
            batch: settings.max_batch.into(),
        });
        Ok(Self {
            enqueuer: Batcher::new(
                Enqueuer { flusher: Arc::clone(&flusher), arrivals: 0.into() },
                enqueue::SIZES,
                node.runtime.clone(),
            ),
            flusher,
            flush_every: settings.flush_every,
            status: Mutex::default(),
            fault: Fault::new(format!("the write queue of the cache {:?}", local.name)),
        })
    }

    pub(crate) fn sink(&self) -> &dyn AnyBatchSink {
        &*self.flusher.sink
    }

    /// A Redis that is out of reach is no error: it is checked before it takes a write.
    pub(crate) async fn prepare(&self) -> Result<(), Error> {
        match self.flusher.queue.promise.check_at_start().await {
            Err(cause) if cause.kind() == ErrorKind::Config => return Err(cause),
            checked => self.fault.note(&checked),
        }
        let _ = self.status().await;
        shielded(self.sink().prepare()).await
    }

    /// Flushes while elected, and keeps the figures. Never ends.
    pub(crate) async fn tend(&self) {
        let Flusher { node, local, queue, fault, .. } = &*self.flusher;
        let election = format!("flusher:{}", local.name);
        let flush = node.locks.while_elected(&election, FLUSHER_LEASE, || self.flusher.run(self.flush_every));
        let watch = async {
            loop {
                tokio::time::sleep(STATUS_EVERY).await;
                let status = self.status().await;
                // Another node may have been elected since this one failed.
                if status
                    .as_ref()
                    .is_ok_and(|status| Duration::from_millis(status.oldest_millis) < self.flush_every)
                {
                    fault.clear();
                }
                self.fault.note(&status.and(queue.promise.check().await));
            }
        };
        tokio::join!(flush, watch, self.keep_naming());
    }

    /// After a clear the naming must ask the origin once. Asking now lets writes be taken if the origin goes down.
    async fn keep_naming(&self) {
        let Flusher { local, admission, .. } = &*self.flusher;
        let Some(naming) = &local.naming else { return };
        let mut known = None;
        loop {
            tokio::time::sleep(NAMING_EVERY).await;
            let generation = Some(local.generation());
            if generation != known && admission.run(shielded(naming.ask(&[]))).await.is_ok() {
                known = generation;
            }
        }
    }

    async fn status(&self) -> Result<Status, Error> {
        self.flusher.queue.status().await.inspect(|status| *self.status.lock() = *status)
    }

    /// Gives the write its place in the order. The future ends once it is durable, and its key is invalidated.
    pub(crate) async fn enqueue(
        &self,
        ident: Ident,
        write: Write,
    ) -> Result<impl Future<Output = Result<(), Error>> + use<>, Error> {
        shielded(self.sink().check(ident.spelling(), &write)).await?;
        let (done, outcome) = oneshot::channel();
        self.enqueuer.push(Request { ident, write, done }).map_err(|_| enqueue::full())?;
        self.enqueuer.work().arrivals.fetch_add(1, Relaxed);
        Ok(async {
            outcome.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Redis, "the runtime has shut down")))
        })
    }

    pub(crate) async fn flush(&self) -> Result<(), Error> {
        self.flusher.flush_through(self.status().await?.tail).await?;
        let _ = self.status().await;
        Ok(())
    }

    /// For a load, which keeps half of its time to answer for the keys that have no pending writes.
    pub(crate) async fn flush_for_load(&self, last: u64) -> Result<(), Error> {
        let limit = self.flusher.admission.limits.timeout / 2;
        tokio::time::timeout(limit, self.flusher.flush_through(last)).await.unwrap_or_else(|_| {
            Err(Error::origin(format!("the key's pending writes could not be applied within {limit:?}")))
        })
    }

    pub(crate) async fn pending(&self, names: &[Name]) -> Result<Vec<Pending>, Error> {
        self.flusher.queue.pending(names).await.map_err(|cause| {
            Error::new(ErrorKind::Redis, format!("the cache's pending writes cannot be read: {cause}"))
        })
    }

    /// The caller must have been admitted to the origin.
    pub(crate) async fn watermark(&self, queue: &str) -> Result<Watermark, Error> {
        self.sink().watermark(queue).await.map(Watermark)
    }

    /// The spellings of the keys that have a put in the queue.
    pub(crate) async fn keys_being_put(&self) -> Result<Vec<String>, Error> {
        let (last, mut after, mut keys) = (self.status().await?.tail, 0, Vec::new());
        while after < last {
            let page = self.flusher.queue.page(after, self.flusher.max_batch).await?;
            after = page.last().map_or(last, |end| end.number);
            let puts = page.into_iter().filter(|entry| matches!(entry.write, Write::Put(_)));
            keys.extend(puts.map(|entry| entry.spelling));
        }
        Ok(keys)
    }

    pub(crate) async fn set_aside(&self, after: u64) -> Result<Vec<SetAside>, Error> {
        let describe = |(entry, why): (Entry, Option<String>)| SetAside {
            id: entry.number,
            key: entry.spelling,
            write: entry.write,
            accepted: SystemTime::UNIX_EPOCH + Duration::from_millis(entry.accepted),
            reason: why.unwrap_or_else(|| "a node stopped before it noted why: retry it to see".into()),
        };
        Ok(self.flusher.queue.list(after, ASIDE_PAGE).await?.into_iter().map(describe).collect())
    }

    pub(crate) async fn unblock(&self) -> Result<(), Error> {
        self.flusher.unblock().await
    }

    pub(crate) async fn retry(&self, ids: &[u64]) -> Result<usize, Error> {
        let mut count = 0;
        for ids in ids.chunks(ASIDE_PAGE) {
            let entries = self.flusher.queue.retry(ids).await?;
            count += entries.len();
            self.flusher.invalidate(names(&entries)).await?;
        }
        Ok(count)
    }

    pub(crate) async fn discard(&self, ids: &[u64]) -> Result<usize, Error> {
        let mut count = 0;
        for ids in ids.chunks(ASIDE_PAGE) {
            count += self.flusher.queue.discard(ids).await?;
        }
        Ok(count)
    }

    pub(crate) fn stats(&self) -> QueueStats {
        let status = *self.status.lock();
        QueueStats {
            queued: status.queued,
            capacity: self.flusher.queue.capacity,
            set_aside: status.set_aside,
            oldest_seconds: status.oldest_millis as f64 / 1e3,
            fault: self.fault.cause().or_else(|| self.flusher.fault.cause()).map(|cause| cause.to_string()),
        }
    }
}
