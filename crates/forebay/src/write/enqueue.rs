//! Group commit: the writes that arrive together share one script, one sync and one invalidation.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::entry;
use super::flusher::Flusher;
use crate::batcher::{Sizes, Work};
use crate::tier::ident::Ident;
use crate::{Change, Error, ErrorKind, Name, Write};

/// Redis syncs one batch at a time, so a second worker would only make batches smaller.
pub(super) const SIZES: Sizes = Sizes { batch: 1024, eager: 1, workers: 1, queue: 1 << 16 };
/// About the most bytes in one script.
const BATCH_BYTES: usize = 4 << 20;
/// Increments that are summed are set aside together, so one that the origin is likely to refuse stays alone.
const SUMMED: std::ops::RangeInclusive<i64> = 1..=1000;
/// The longest write that is queued, as it is stored.
pub const MAX_QUEUED_WRITE_BYTES: usize = 1 << 20;

pub(super) struct Request {
    pub(super) ident: Ident,
    pub(super) write: Write,
    pub(super) done: oneshot::Sender<Result<(), Error>>,
}

/// One entry to be, and all who wait for it.
struct Merged {
    ident: Ident,
    write: Write,
    waiters: Vec<oneshot::Sender<Result<(), Error>>>,
}

impl Merged {
    fn answer(self, outcome: &Result<(), Error>) {
        self.waiters.into_iter().for_each(|waiter| _ = waiter.send(outcome.clone()));
    }
}

pub(super) struct Enqueuer {
    pub(super) flusher: Arc<Flusher>,
    /// Counts requests as they are queued.
    pub(super) arrivals: AtomicUsize,
}

impl Work for Enqueuer {
    type Item = Request;

    async fn run(&self, batch: Vec<Request>) -> usize {
        let (requests, mut merged, mut bodies) = (batch.len(), Vec::new(), Vec::new());
        for write in merge(batch) {
            let body = entry::body(write.ident.name(), write.ident.spelling(), &write.write);
            if body.len() > MAX_QUEUED_WRITE_BYTES {
                write.answer(&Err(Error::invalid("a write that is queued may take at most 1 MiB")));
            } else {
                merged.push(write);
                bodies.push(body);
            }
        }
        let names = merged.iter().map(|write| Name::from_slice(write.ident.name())).collect();
        let taken = self.push(&bodies, names).await;
        let arrived = self.arrivals.load(Relaxed);
        for (index, write) in merged.into_iter().enumerate() {
            write.answer(&taken.clone().and_then(|taken| if index < taken { Ok(()) } else { Err(full()) }));
        }
        self.gather(arrived, requests).await;
        BATCH_BYTES / bodies.iter().map(Vec::len).max().unwrap_or(1)
    }
}

impl Enqueuer {
    async fn push(&self, bodies: &[Vec<u8>], names: Vec<Name>) -> Result<usize, Error> {
        let Flusher { node, local, queue, .. } = &*self.flusher;
        queue.promise.check().await?;
        let sequel = node.fleet.as_ref().and_then(|fleet| fleet.deliveries.as_sequel(local, &names));
        let taken = queue.push(bodies, sequel.as_ref()).await;
        if sequel.is_some() && taken.is_ok() {
            local.forget(&Change::Names(names));
        } else {
            // A push that failed may have been made. And one that was made stands even if this fails: the
            // invalidation holds on this node and is retried, and the flusher repeats it.
            let _ = self.flusher.invalidate(names).await;
        }
        taken
    }

    /// Those who were just answered often write again at once. While they keep coming they are let in, or they would
    /// split into two groups that each wait out the other's sync.
    async fn gather(&self, mut seen: usize, answered: usize) {
        let first = seen;
        while answered > 1 && seen.wrapping_sub(first) < answered {
            tokio::task::yield_now().await;
            let before = std::mem::replace(&mut seen, self.arrivals.load(Relaxed));
            if seen == before {
                return;
            }
        }
    }
}

pub(super) fn full() -> Error {
    Error::new(
        ErrorKind::Overloaded,
        "overloaded: the write queue is full, so this write was not taken; try again once the database has caught up",
    )
}

/// Sums the small increments of a field that follow one another for a key.
fn merge(batch: Vec<Request>) -> Vec<Merged> {
    let mut merged: Vec<Merged> = Vec::with_capacity(batch.len());
    let mut latest: HashMap<Name, usize> = HashMap::default();
    for Request { ident, write, done } in batch {
        if let Some(&at) = latest.get(ident.name())
            && absorb(&mut merged[at].write, &write)
        {
            merged[at].waiters.push(done);
        } else {
            latest.insert(Name::from_slice(ident.name()), merged.len());
            merged.push(Merged { ident, write, waiters: vec![done] });
        }
    }
    merged
}

fn absorb(earlier: &mut Write, later: &Write) -> bool {
    let (Write::Increment(earlier), Write::Increment(later)) = (earlier, later) else { return false };
    let ([(field, total)], [(same, more)]) = (earlier.as_mut_slice(), later.as_slice()) else { return false };
    let harmless = field == same && SUMMED.contains(total) && SUMMED.contains(more);
    if harmless {
        *total += more;
    }
    harmless
}
