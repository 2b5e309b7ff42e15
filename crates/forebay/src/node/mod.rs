//! One node: its caches, and the tasks that keep them in step with the fleet and the database.

mod asks;
pub(crate) mod backlog;
mod checkpoint;
mod deliver;
mod follow;
pub(crate) mod link;
mod listen;
mod probe;
pub(crate) mod set;
mod succession;
mod sync;
mod tickets;
mod watches;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::asks::Asks;
use self::deliver::Deliveries;
use self::link::{Link, Part};
use self::set::Scope;
use self::tickets::Tickets;
use crate::clock::{self, Millis};
use crate::lock::Locks;
use crate::origin::admission::Limits;
use crate::redis::{Layout, Redis};
use crate::stats::Stats;
use crate::tier::local::{Local, Traits};
use crate::tier::memory::Memory;
use crate::{Change, Error, ErrorKind};

pub(crate) struct Settings {
    pub(crate) layout: Layout,
    pub(crate) redis: Option<Redis>,
    pub(crate) redis_timeout: Duration,
    pub(crate) memory: u64,
    pub(crate) limits: Limits,
    pub(crate) max_staleness: Duration,
}

/// What a node has when it has Redis.
pub(crate) struct Fleet {
    pub(crate) link: Arc<Link>,
    pub(crate) deliveries: Deliveries,
    asks: Asks,
    /// The latest ticket whose probe came back.
    returned: AtomicU64,
}

pub(crate) struct Node {
    pub(crate) layout: Layout,
    pub(crate) fleet: Option<Fleet>,
    pub(crate) redis_timeout: Duration,
    pub(crate) locks: Locks,
    pub(crate) limits: Arc<Limits>,
    pub(crate) runtime: Handle,
    /// Ends the node's tasks.
    pub(crate) stop: CancellationToken,
    tasks: TaskTracker,
    memory: Arc<Memory>,
    max_staleness: Duration,
    tickets: Tickets,
    caches: RwLock<BTreeMap<String, Arc<Local>>>,
    caches_changed: Notify,
    sets: Mutex<watches::Sets>,
}

impl Node {
    /// Fails on a wrong setting. A Redis that is merely out of reach is logged, and tried again.
    pub(crate) async fn start(settings: Settings) -> Result<Arc<Self>, Error> {
        let Settings { layout, redis, redis_timeout, memory, limits, max_staleness } = settings;
        let runtime = Handle::current();
        let fleet = redis.clone().map(|redis| {
            let link = Arc::new(Link::new(redis, layout.clone(), redis_timeout));
            let deliveries = Deliveries::new(Arc::clone(&link), runtime.clone());
            Fleet { link, deliveries, asks: Asks::new(), returned: 0.into() }
        });
        let node = Arc::new(Self {
            locks: Locks::new(redis, layout.clone()),
            layout,
            fleet,
            redis_timeout,
            limits: Arc::new(limits),
            runtime,
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
            memory: Arc::new(Memory::new(memory)),
            max_staleness,
            tickets: Tickets::new(),
            caches: RwLock::default(),
            caches_changed: Notify::new(),
            sets: Mutex::default(),
        });
        let stop_on_failure = node.stop.clone().drop_guard();
        node.spawn(&node.stop, |node| async move { node.tick().await });
        node.join_fleet().await?;
        stop_on_failure.disarm();
        Ok(node)
    }

    async fn join_fleet(self: &Arc<Self>) -> Result<(), Error> {
        let Some(Fleet { link, .. }) = &self.fleet else { return Ok(()) };
        let reached = async { link.redis.refresh().await.and(link.log.head().await) }.await;
        match &reached {
            Err(cause) if cause.kind() == ErrorKind::Config => return Err(cause.clone()),
            Err(cause) => link.report(Part::Prober, Err(cause)),
            Ok(_) => {}
        }
        self.spawn(&self.stop, |node| async move {
            if let Some(fleet) = &node.fleet {
                tokio::join!(node.probe(fleet), node.listen(fleet));
            }
        });
        if reached.is_ok() {
            let _ = tokio::time::timeout(link.timeout * 3, link.until_up(true)).await;
        }
        Ok(())
    }

    /// Runs a task until `stop`.
    pub(crate) fn spawn<F>(self: &Arc<Self>, stop: &CancellationToken, task: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.tasks.spawn_on(stop.clone().run_until_cancelled_owned(task(Arc::clone(self))), &self.runtime);
    }

    /// The link, if Redis may be read now.
    pub(crate) fn readable_link(&self) -> Option<&Arc<Link>> {
        self.fleet
            .as_ref()
            .filter(|fleet| fleet.link.is_up() && !fleet.deliveries.is_behind())
            .map(|fleet| &fleet.link)
    }

    pub(crate) fn add(&self, traits: Traits) -> Result<Arc<Local>, Error> {
        let mut caches = self.caches.write();
        if caches.contains_key(&traits.name) {
            return Err(Error::config(format!(
                "there is a cache named {:?} already: clone that one",
                traits.name
            )));
        }
        let prefix = self.layout.entry_prefix(&traits.name);
        let cache = Arc::new(Local::new(traits, prefix, Arc::clone(&self.memory)));
        if self.fleet.is_none() && !cache.followed {
            // Every change that it can be told of is a call on this node.
            cache.prove(-clock::NEVER);
        }
        caches.insert(cache.name.clone(), Arc::clone(&cache));
        self.caches_changed.notify_one();
        Ok(cache)
    }

    pub(crate) fn remove(&self, cache: &Local) {
        self.caches.write().remove(&cache.name);
    }

    fn local(&self, name: &str) -> Option<Arc<Local>> {
        self.caches.read().get(name).cloned()
    }

    fn with(&self, name: &str, act: impl FnOnce(&Local)) {
        self.local(name).as_deref().map(act);
    }

    fn locals(&self) -> Vec<Arc<Local>> {
        self.caches.read().values().cloned().collect()
    }

    fn strictest_staleness(&self) -> Duration {
        let strictest: Option<Millis> = self.caches.read().values().map(|cache| cache.max_staleness).min();
        strictest.map_or(self.max_staleness, clock::duration)
    }

    /// Five probes may be lost before the node is out of step.
    fn probe_interval(&self) -> Duration {
        (self.strictest_staleness() / 5).min(Duration::from_secs(1))
    }

    /// Starts an invalidation, which runs to its end even if the future is dropped.
    pub(crate) fn invalidate(
        &self,
        cache: &Arc<Local>,
        change: Change,
        scope: Scope,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let sent = match &self.fleet {
            Some(fleet) if scope == Scope::Fleet => Some(fleet.deliveries.send(cache, change)),
            _ => {
                cache.forget(&change);
                None
            }
        };
        async { futures_util::future::OptionFuture::from(sent).await.unwrap_or(Ok(())) }
    }

    /// Makes a last try at what is undelivered, and ends the node's tasks.
    pub(crate) async fn close(&self) {
        if let Some(fleet) = &self.fleet
            && let Err(cause) = fleet.deliveries.retry().await
        {
            tracing::error!(
                "closing with {} undelivered invalidations: {cause}",
                fleet.deliveries.undelivered()
            );
        }
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.locks.settle().await;
    }

    /// The figures of the node itself, with no caches.
    pub(crate) fn stats(&self) -> Stats {
        let ((memory_bytes, memory_entries), fleet) = (self.memory.usage(), self.fleet.as_ref());
        Stats {
            memory_bytes,
            memory_budget: self.memory.budget,
            memory_entries,
            has_redis: fleet.is_some(),
            redis_fault: fleet.and_then(|fleet| fleet.link.fault.cause()).map(|cause| cause.to_string()),
            undelivered: fleet.map_or(0, |fleet| fleet.deliveries.undelivered() as u64),
            feeds: self.feed_stats(),
            caches: Vec::new(),
            evict_rules: Vec::new(),
        }
    }
}
