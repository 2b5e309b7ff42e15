//! R4: an invalidation goes to Redis, then to the log, then to this node's memory.
//!
//! It runs in a task of its own, so it ends even if its caller is cancelled. If Redis fails, memory is dropped all the
//! same, and the invalidation is kept and retried; until it is delivered this node reads nothing from Redis.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::link::Link;
use crate::batcher::{Batcher, Sizes, Work, runs};
use crate::clock;
use crate::redis::Call;
use crate::tier::local::Local;
use crate::tier::message::Message;
use crate::tier::shared;
use crate::unique::unique;
use crate::{Change, Error, ErrorKind, Name};

/// Past this many undelivered names, a cache is cleared instead.
const MAX_UNDELIVERED: usize = 100_000;
/// The size of one entry of the log, which with the log's length bounds its memory.
const MESSAGE_BYTES: usize = 8 << 10;
const SIZES: Sizes = Sizes { batch: 1024, eager: 2, workers: 2, queue: 1 << 16 };

struct Job {
    cache: Arc<Local>,
    change: Change,
    /// Whether Redis has the new value already.
    stored: bool,
    done: oneshot::Sender<Result<(), Error>>,
}

/// `None` is the whole cache.
type Undelivered = HashMap<String, (Arc<Local>, Option<HashSet<Name>>)>;

struct Courier {
    link: Arc<Link>,
    undelivered: Mutex<Undelivered>,
    /// Stays set while a retry is under way.
    behind: AtomicBool,
    retrying: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
pub(crate) struct Deliveries(Batcher<Courier>);

impl Deliveries {
    pub(super) fn new(link: Arc<Link>, runtime: Handle) -> Self {
        let courier =
            Courier { link, undelivered: Mutex::default(), behind: false.into(), retrying: ().into() };
        Self(Batcher::new(courier, SIZES, runtime))
    }

    /// Starts at the call, not at the first poll. A clear reaches memory through the log, with its epoch.
    pub(crate) fn send(
        &self,
        cache: &Arc<Local>,
        change: Change,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        self.queue(cache, change, false)
    }

    /// As [`send`](Self::send), but leaves the entries in Redis, where the caller has just replaced them.
    pub(crate) fn announce(
        &self,
        cache: &Arc<Local>,
        change: Change,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        self.queue(cache, change, true)
    }

    /// An invalidation to send right behind another command, which saves two round trips and a sync of the disk.
    /// There is none on a cluster, or while the primary is in doubt.
    /// The caller drops its own memory once it has succeeded, and otherwise calls `send`.
    pub(crate) fn as_sequel(&self, cache: &Local, names: &[Name]) -> Option<Call> {
        let Link { redis, log, unconfirmed, .. } = &*self.0.work().link;
        (redis.is_unsharded() && unconfirmed.lock().is_none()).then(|| {
            cache.sent_at.store(clock::now(), SeqCst);
            let keys: Vec<_> = names.iter().map(|name| cache.redis_key(name)).collect();
            log.delete_and_append(
                &keys,
                &Vec::from_iter(changes(cache.id, redis.view().0, &cache.name, names)),
            )
        })
    }

    fn queue(
        &self,
        cache: &Arc<Local>,
        change: Change,
        stored: bool,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let (done, outcome) = oneshot::channel();
        if let Err(job) = self.0.push(Job { cache: Arc::clone(cache), change, stored, done }) {
            self.0
                .work()
                .finish(job, &Err(Error::new(ErrorKind::Overloaded, "too many invalidations are waiting")));
        }
        async {
            outcome.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Redis, "the runtime has shut down")))
        }
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.0.work().behind.load(SeqCst)
    }

    pub(super) fn undelivered(&self) -> usize {
        self.0
            .work()
            .undelivered
            .lock()
            .values()
            .map(|(_, names)| names.as_ref().map_or(1, HashSet::len))
            .sum()
    }

    pub(super) async fn retry(&self) -> Result<(), Error> {
        let courier = self.0.work();
        let _alone = courier.retrying.lock().await;
        let taken = std::mem::take(&mut *courier.undelivered.lock());
        let sends: Vec<_> = taken
            .into_values()
            .map(|(cache, names)| {
                if names.is_none() {
                    // The old epoch must not be used between the delivery and its coming back through the log.
                    cache.distrust();
                }
                self.send(&cache, names.map_or(Change::All, |names| Change::Names(Vec::from_iter(names))))
            })
            .collect();
        let outcomes = futures_util::future::join_all(sends).await;
        let undelivered = courier.undelivered.lock();
        courier.behind.store(!undelivered.is_empty(), SeqCst);
        outcomes.into_iter().collect()
    }
}

impl Work for Courier {
    type Item = Job;

    async fn run(&self, jobs: Vec<Job>) -> usize {
        let outcome = self.deliver(&jobs).await;
        jobs.into_iter().for_each(|job| self.finish(job, &outcome));
        SIZES.batch
    }
}

impl Courier {
    async fn deliver(&self, jobs: &[Job]) -> Result<(), Error> {
        let (mut changed, mut cleared) = (HashMap::default(), HashSet::default());
        // The keys lie end to end, since the follower's batches have thousands.
        let (mut bytes, mut keys) = (Vec::new(), Vec::new());
        for Job { cache, change, stored, .. } in jobs {
            cache.sent_at.store(clock::now(), SeqCst);
            match change {
                Change::All => _ = cleared.insert(&cache.name),
                Change::Names(names) => {
                    for name in names.iter().filter(|_| !stored) {
                        let start = bytes.len();
                        bytes.extend_from_slice(&cache.prefix);
                        bytes.extend_from_slice(name);
                        keys.push(start..bytes.len());
                    }
                    changed.entry((cache.id, &cache.name)).or_insert_with(Vec::new).extend(names);
                }
            }
        }
        let Link { redis, log, unconfirmed, .. } = &*self.link;
        let confirmed = self.link.confirm_if_overdue().await;
        let before = redis.view();
        shared::delete(redis, &Vec::from_iter(keys.into_iter().map(|key| &bytes[key]))).await?;
        // Readers repeat the deletes if they see other primaries than these. No reader sees the view 0.
        let view = if redis.view() == before { before.0 } else { 0 };
        let clears = cleared.into_iter().map(|cache| Message::Epoch {
            cache: cache.clone(),
            epoch: unique(),
            cleared: true,
        });
        let changes =
            changed.iter().flat_map(|(&(sender, cache), names)| changes(sender, view, cache, names));
        let messages: Vec<Message> = clears.chain(changes).collect();
        log.append(&messages).await?;
        // It may have gone to a primary that has been replaced, and whose log nobody reads.
        unconfirmed.lock().clone().map_or(confirmed, Err)
    }

    fn finish(&self, job: Job, outcome: &Result<(), Error>) {
        if outcome.is_err() {
            self.keep(&job);
            self.link.suspect();
        }
        if outcome.is_err() || job.change != Change::All {
            job.cache.forget(&job.change);
        }
        let _ = job.done.send(outcome.clone().map_err(|cause| {
            let message =
                "the invalidation holds on this node, but may not have reached the others and will be retried";
            Error::new(ErrorKind::Redis, format!("{message}: {cause}"))
        }));
    }

    fn keep(&self, Job { cache, change, .. }: &Job) {
        let mut undelivered = self.undelivered.lock();
        let (_, kept) = undelivered
            .entry(cache.name.clone())
            .or_insert_with(|| (Arc::clone(cache), Some(HashSet::default())));
        match (kept.as_mut(), change) {
            (Some(kept), Change::Names(names)) if kept.len() + names.len() <= MAX_UNDELIVERED => {
                kept.extend(names.iter().cloned());
            }
            _ => *kept = None,
        }
        self.behind.store(true, SeqCst);
    }
}

fn changes<N: AsRef<[u8]>>(
    sender: u64,
    view: u64,
    cache: &str,
    names: &[N],
) -> impl Iterator<Item = Message> {
    let message = move |names: &[N]| Message::Changed {
        sender,
        view,
        cache: cache.to_owned(),
        names: names.iter().map(|name| Name::from_slice(name.as_ref())).collect(),
    };
    runs(names, MESSAGE_BYTES, |name| name.as_ref().len() + 2).map(message)
}
