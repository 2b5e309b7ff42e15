//! The way in: one node's handle, and its settings.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use crate::cache::builder::MIN_STALENESS;
use crate::cache::host::Host;
use crate::evict::{EvictBuilder, EvictRule, Rules};
use crate::node::{Node, Settings};
use crate::origin::admission::Limits;
use crate::redis::{Layout, Redis, RedisHealth};
use crate::write::behind;
use crate::{CacheBuilder, Cacheable, Durability, Error, Key, Leaderboard, Lock, Stats, Visitors};

/// One node: a memory budget, a tie to Redis, and limits on the origin, shared by its caches. Clones share it.
///
/// Its background tasks end when it and all its caches have been dropped.
#[derive(Clone)]
pub struct Forebay {
    host: Arc<Host>,
    rules: Arc<Rules>,
}

impl Forebay {
    /// Nodes with the same `namespace` and Redis share their caches. It is the prefix of their keys in Redis.
    pub fn builder(namespace: impl Into<String>) -> Builder {
        Builder {
            namespace: namespace.into(),
            redis: None,
            redis_timeout: Duration::from_secs(1),
            memory: 256 << 20,
            max_staleness: Duration::from_secs(5),
            stale_if_error: Duration::from_secs(60),
            max_concurrency: 16,
            max_rate: None,
            timeout: Duration::from_secs(3),
        }
    }

    /// Starts to build the cache called `name`.
    pub fn cache<K: Key, V: Cacheable>(&self, name: &str) -> CacheBuilder<K, V> {
        CacheBuilder::new(Arc::clone(&self.host), name)
    }

    /// Starts to set up a rule that deletes another application's keys. [`sync`](Self::sync) waits for its first
    /// deletes too, but not for second deletes or scans.
    pub fn evict(&self, rule: EvictRule) -> EvictBuilder {
        EvictBuilder::new(Arc::clone(&self.rules), rule)
    }

    /// Returns once this node has applied every change that was committed, and every invalidation that succeeded on
    /// any node, before the call. Concurrent calls share one probe.
    ///
    /// While Redis is out of reach, it covers the changes of feeds alone, and fails if any cache follows none.
    pub async fn sync(&self) -> Result<(), Error> {
        self.host.node.sync().await
    }

    /// As [`Cache::flush`](crate::Cache::flush), for every cache of this node that writes behind.
    pub async fn flush(&self) -> Result<(), Error> {
        self.host.flush().boxed().await
    }

    /// Checks that Redis can give `durability` to the queue of `cache`, as building that cache does. It changes nothing.
    pub async fn check_durability(&self, cache: &str, durability: Durability) -> Result<(), Error> {
        behind::check_durability(&self.host.node, cache, durability).await
    }

    /// The lock called `name`, shared by the nodes of this namespace.
    pub fn lock(&self, name: &str) -> Lock {
        self.host.node.locks.lock(name)
    }

    /// The leaderboard called `name`, shared by the nodes of this namespace.
    pub fn leaderboard(&self, name: &str) -> Leaderboard {
        Leaderboard::new(self.redis().cloned(), &self.host.node.layout, name)
    }

    /// The visitor counts of `page`, shared by the nodes of this namespace.
    pub fn visitors(&self, page: &str) -> Visitors {
        Visitors::new(self.redis().cloned(), &self.host.node.layout, page)
    }

    /// The figures of this node and its caches.
    pub fn stats(&self) -> Stats {
        Stats { evict_rules: self.rules.stats(), ..self.host.stats() }
    }

    /// Asks each Redis primary for its figures. Without Redis there are none.
    pub async fn redis_health(&self) -> Vec<RedisHealth> {
        match self.redis() {
            Some(redis) => redis.health().await,
            None => Vec::new(),
        }
    }

    /// Makes a last try at queued writes and undelivered invalidations, and ends the background tasks. Call it last, before exit.
    pub async fn close(&self) {
        if !matches!(tokio::time::timeout(self.host.node.limits.timeout, self.flush()).await, Ok(Ok(()))) {
            tracing::warn!("closing with writes still queued in Redis: the next node to run will apply them");
        }
        self.host.node.close().await;
    }

    fn redis(&self) -> Option<&Redis> {
        self.host.node.fleet.as_ref().map(|fleet| &fleet.link.redis)
    }
}

impl fmt::Debug for Forebay {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Forebay").finish_non_exhaustive()
    }
}

/// The settings of a node.
#[must_use]
pub struct Builder {
    namespace: String,
    redis: Option<String>,
    redis_timeout: Duration,
    memory: u64,
    max_staleness: Duration,
    stale_if_error: Duration,
    max_concurrency: usize,
    max_rate: Option<u32>,
    timeout: Duration,
}

impl Builder {
    /// The URL of Redis: `redis://host:6379`, `redis+cluster://h1:7000,h2:7000` or
    /// `redis+sentinel://h1:26379,h2:26379/mymaster`, each with a `rediss` form. Without it memory is the only tier.
    pub fn redis(self, url: impl Into<String>) -> Self {
        Self { redis: Some(url.into()), ..self }
    }

    /// How long one request to Redis may take. The default is a second.
    pub fn redis_timeout(self, redis_timeout: Duration) -> Self {
        Self { redis_timeout, ..self }
    }

    /// The bytes of memory for all the caches of this node. The default is 256 MiB.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Whatever fails, no read returns a value that was overwritten longer ago than this. The default is 5 seconds.
    pub fn max_staleness(self, max_staleness: Duration) -> Self {
        Self { max_staleness, ..self }
    }

    /// How much longer an old value may be served if reloading it fails. The default is a minute; zero is never.
    pub fn stale_if_error(self, stale_if_error: Duration) -> Self {
        Self { stale_if_error, ..self }
    }

    /// The most loads that this node runs at once. The default is 16.
    pub fn max_concurrency(self, max_concurrency: usize) -> Self {
        Self { max_concurrency, ..self }
    }

    /// The most statements that this node sends in a second: see [`pace`](crate::pace). By default only concurrency is
    /// limited.
    pub fn max_rate(self, per_second: u32) -> Self {
        Self { max_rate: Some(per_second), ..self }
    }

    /// How long a load may wait for its turn, and then how long it may take. The default is 3 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Starts the node on the current Tokio runtime.
    ///
    /// A wrong setting or password is an error. A Redis that is out of reach is not: that is logged, reads go to the
    /// origin, and the node joins Redis when it appears.
    pub async fn connect(self) -> Result<Forebay, Error> {
        let sensible =
            |span: Duration| (Duration::from_millis(1)..=Duration::from_secs(86_400)).contains(&span);
        let checks = [
            (self.max_staleness >= MIN_STALENESS, "max_staleness must be at least 100ms"),
            (sensible(self.max_staleness), "max_staleness must be at most a day"),
            (sensible(self.timeout), "timeout must be between 1ms and a day"),
            (sensible(self.redis_timeout), "redis_timeout must be between 1ms and a day"),
            ((1..=65_536).contains(&self.max_concurrency), "max_concurrency must be between 1 and 65536"),
            (self.max_rate != Some(0), "max_rate must be at least 1; leave it out for no limit"),
        ];
        if let Some((_, problem)) = checks.into_iter().find(|(holds, _)| !holds) {
            return Err(Error::config(problem));
        }
        let node = Node::start(Settings {
            layout: Layout::new(&self.namespace)?,
            redis: self.redis.map(|url| Redis::new(&url, self.redis_timeout)).transpose()?,
            redis_timeout: self.redis_timeout,
            memory: self.memory,
            limits: Limits::new(self.max_concurrency, self.max_rate.and_then(NonZeroU32::new), self.timeout),
            max_staleness: self.max_staleness,
        });
        let host = Arc::new(Host::new(node.await?, self.max_staleness, self.stale_if_error));
        Ok(Forebay { rules: Arc::new(Rules::new(Arc::clone(&host))), host })
    }
}
