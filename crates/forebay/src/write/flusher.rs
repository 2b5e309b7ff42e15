//! Takes the queue to the origin, a batch at a time. Every step may be cut short, or race another node's.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::entry::{Entry, Watermark};
use super::erased::AnyBatchSink;
use super::is_refusal;
use super::queue::Queue;
use crate::fault::Fault;
use crate::node::Node;
use crate::node::set::Scope;
use crate::origin::admission::{Admission, shielded};
use crate::tier::local::Local;
use crate::{Advance, Change, Error, Name};

const PAUSE: Duration = Duration::from_millis(100);
const MAX_REASON_CHARS: usize = 1000;

pub(super) struct Flusher {
    pub(super) node: Arc<Node>,
    pub(super) local: Arc<Local>,
    pub(super) queue: Queue,
    pub(super) sink: Box<dyn AnyBatchSink>,
    pub(super) admission: Arc<Admission>,
    pub(super) fault: Fault,
    pub(super) max_batch: usize,
    /// The size of the next batch, and the right to take a step. It halves on a failure, which finds a refused
    /// write, or a size that fits the timeout.
    pub(super) batch: Mutex<usize>,
}

impl Flusher {
    pub(super) async fn invalidate(&self, mut names: Vec<Name>) -> Result<(), Error> {
        names.sort_unstable();
        names.dedup();
        self.node.invalidate(&self.local, Change::Names(names), Scope::Fleet).await
    }

    /// The elected node's job. Never ends.
    pub(super) async fn run(&self, every: Duration) {
        let mut announced = 0;
        let mut due = Instant::now();
        loop {
            due = (due + every).max(Instant::now());
            sleep_until(due).await;
            let drained = async {
                let status = self.queue.status().await?;
                while status.queued > 0 && self.step(status.tail).await? {}
                Ok(())
            };
            let outcome = drained.await;
            self.fault.note(&outcome);
            announced = match outcome {
                Ok(()) => 0,
                Err(_) => {
                    sleep(PAUSE).await;
                    self.announce(announced).await
                }
            };
        }
    }

    /// A writer may have died before it invalidated. While writes cannot be applied, this makes up for it.
    async fn announce(&self, mut after: u64) -> u64 {
        let Ok(last) = self.queue.status().await.map(|status| status.tail) else { return 0 };
        while after < last
            && let Ok(page) = self.queue.page(after, self.max_batch).await
            && let Some(end) = page.last()
            && self.invalidate(names(&page)).await.is_ok()
        {
            after = end.number;
        }
        after.min(last)
    }

    /// Returns once the writes up to the number `last` are dealt with. It gives up when it has got nowhere for the
    /// origin's timeout.
    pub(super) async fn flush_through(&self, last: u64) -> Result<(), Error> {
        let mut progressed = Instant::now();
        loop {
            match self.step(last).await {
                Ok(false) => return Ok(()),
                Ok(true) => progressed = Instant::now(),
                Err(_) if progressed.elapsed() < self.admission.limits.timeout => sleep(PAUSE).await,
                Err(cause) => {
                    let message =
                        format!("the queued writes are safe, but could not be applied yet: {cause}");
                    return Err(Error::new(cause.kind(), message));
                }
            }
        }
    }

    /// Deals with the first writes in the queue. False if none is left up to the number `last`.
    async fn step(&self, last: u64) -> Result<bool, Error> {
        self.step_with(&mut *self.batch.lock().await, last, is_refusal).await
    }

    /// Tries the first write by itself, and takes any failure for a refusal. In an outage that fails too, since
    /// setting aside moves the watermark.
    pub(super) async fn unblock(&self) -> Result<(), Error> {
        let _alone = self.batch.lock().await;
        self.step_with(&mut 1, u64::MAX, |_| true).await.map(drop)
    }

    async fn step_with(
        &self,
        batch: &mut usize,
        last: u64,
        is_refusal: fn(&Error) -> bool,
    ) -> Result<bool, Error> {
        let mut page = self.queue.page(0, *batch).await?;
        let Some(queue) = page.first().filter(|first| first.number <= last).map(|first| first.queue) else {
            return Ok(false);
        };
        page.truncate(page.iter().take_while(|entry| entry.queue == queue).count());

        // Another flusher may have died between the origin and Redis.
        let watermark = Watermark(self.admission.run(shielded(self.sink.watermark(&queue))).await?);
        if let Some(number) = watermark.refusal().filter(|&number| page[0].number <= number) {
            self.queue.refuse(&queue, number, "").await?;
        }
        let passed = page.partition_point(|entry| watermark.has_passed(entry));
        if passed > 0 {
            return self.retire(&page[..passed]).await.map(|()| true);
        }

        let end = Watermark::applied(&page[page.len() - 1]);
        let applied = self.advance(&queue, (watermark, end), &page).await;
        *batch = if applied.is_ok() { *batch * 2 } else { page.len() / 2 }.clamp(1, self.max_batch);
        match (applied, page.as_slice()) {
            (Ok(true), _) => self.retire(&page).await?,
            // Another node is flushing too.
            (Ok(false), _) => sleep(PAUSE / 20).await,
            (Err(cause), [only]) if is_refusal(&cause) => self.set_aside(only, watermark, &cause).await?,
            (Err(cause), _) if !is_refusal(&cause) => return Err(cause),
            _ => {}
        }
        Ok(true)
    }

    async fn advance(
        &self,
        queue: &str,
        marks: (Watermark, Watermark),
        page: &[Entry],
    ) -> Result<bool, Error> {
        let advance = Advance { queue, from: marks.0.0, to: marks.1.0 };
        self.admission.run(shielded(self.sink.apply(advance, page))).await
    }

    async fn set_aside(&self, entry: &Entry, watermark: Watermark, cause: &Error) -> Result<(), Error> {
        if !self.advance(&entry.queue, (watermark, Watermark::refused(entry)), &[]).await? {
            return Ok(());
        }
        let why: String = cause.to_string().chars().take(MAX_REASON_CHARS).collect();
        tracing::error!(cache = self.local.name, id = entry.number, "a queued write was set aside: {why}");
        self.queue.refuse(&entry.queue, entry.number, &why).await?;
        self.retire(std::slice::from_ref(entry)).await
    }

    /// The invalidation brings in what the origin made of the writes, and covers a writer that died before its own.
    async fn retire(&self, entries: &[Entry]) -> Result<(), Error> {
        self.invalidate(names(entries)).await?;
        self.queue.trim(entries).await
    }
}

pub(super) fn names(entries: &[Entry]) -> Vec<Name> {
    entries.iter().map(|entry| entry.name.clone()).collect()
}
