//! The settings of one cache.

use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use governor::{Quota, RateLimiter};
use xxhash_rust::xxh3::xxh3_64;

use super::codec::{AnySource, Cacheable, Codec, Erased, Weigher, spelled, typed};
use super::core::Core;
use super::counters::Counters;
use super::engine::{Engine, Lister, Predicate};
use super::host::{Host, Tenancy};
use super::hot::Hot;
use super::invalidator::Invalidator;
use super::lookup::Lookups;
use super::names::Names;
use super::pending::WithPending;
use super::policy::Policy;
use super::source::Loader;
use super::typed::Cache;
use super::writer::{Writer, Writes};
use crate::clock::{self, millis};
use crate::node::backlog::MAX_DELAY;
use crate::node::set::Target;
use crate::origin::admission::Admission;
use crate::tier::local::Traits;
use crate::{BoxError, Changes, Error, Key, Naming, Source};

/// Below this, a probe and an election do not fit in the bound.
pub(crate) const MIN_STALENESS: Duration = Duration::from_millis(100);
const MAX_AHEAD: clock::Millis = 30_000;
/// How many "missing" entries a node puts in Redis in one `missing_ttl`: about 7 MB.
const MISSING_QUOTA: NonZeroU32 = NonZeroU32::new(50_000).unwrap();

/// Builds a [`Cache`]. It comes from [`Forebay::cache`](crate::Forebay::cache).
#[must_use]
pub struct CacheBuilder<K, V> {
    host: Arc<Host>,
    name: String,
    ttl: Duration,
    memory_ttl: Duration,
    missing_ttl: Duration,
    jitter: f64,
    max_staleness: Duration,
    stale_if_error: Duration,
    stale_while_revalidate: Duration,
    version: String,
    source_shape: String,
    source: Option<Box<dyn AnySource>>,
    naming: Option<Arc<dyn Naming>>,
    changes: Vec<Changes>,
    /// Whether some of `changes` were named by the user, and so may not be all that the values rest on.
    partly_followed: bool,
    again_after: Duration,
    bloom: Option<f64>,
    lister: Option<Lister>,
    sole_writer: bool,
    rejects: Option<Predicate>,
    pinned_hottest: usize,
    audit_every: Duration,
    weigher: Option<Weigher>,
    pub(super) writes: Option<Writes>,
    types: PhantomData<fn(K) -> V>,
}

impl<K: Key, V: Cacheable> CacheBuilder<K, V> {
    pub(crate) fn new(host: Arc<Host>, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ttl: Duration::from_secs(3600),
            memory_ttl: Duration::from_secs(300),
            missing_ttl: Duration::from_secs(300),
            jitter: 0.1,
            max_staleness: host.max_staleness,
            stale_if_error: host.stale_if_error,
            stale_while_revalidate: Duration::ZERO,
            version: String::new(),
            source_shape: String::new(),
            source: None,
            naming: None,
            changes: Vec::new(),
            partly_followed: false,
            again_after: Duration::ZERO,
            bloom: None,
            lister: None,
            sole_writer: false,
            rejects: None,
            pinned_hottest: 0,
            audit_every: Duration::from_secs(60),
            weigher: None,
            writes: None,
            types: PhantomData,
            host,
        }
    }

    /// How long a value is kept. The default is an hour.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// How long memory keeps an entry before it goes back to Redis for it. The default is 5 minutes.
    /// Without Redis, memory keeps it for the whole TTL.
    pub fn memory_ttl(self, memory_ttl: Duration) -> Self {
        Self { memory_ttl, ..self }
    }

    /// How long "missing" is kept, within the TTL. The default is 5 minutes; zero does not cache it.
    pub fn missing_ttl(self, missing_ttl: Duration) -> Self {
        Self { missing_ttl, ..self }
    }

    /// Each TTL is shortened at random by up to this share, so that entries loaded together do not expire together.
    /// The default is 0.1.
    pub fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    /// Overrides [`Builder::max_staleness`](crate::Builder::max_staleness) for this cache.
    pub fn max_staleness(self, max_staleness: Duration) -> Self {
        Self { max_staleness, ..self }
    }

    /// Overrides [`Builder::stale_if_error`](crate::Builder::stale_if_error) for this cache.
    pub fn stale_if_error(self, stale_if_error: Duration) -> Self {
        Self { stale_if_error, ..self }
    }

    /// For this long past its TTL, an entry is served while one reload runs for the whole fleet. [`Duration::MAX`] is
    /// for ever. An invalidated entry is never served. It needs a source.
    pub fn stale_while_revalidate(self, stale_while_revalidate: Duration) -> Self {
        Self { stale_while_revalidate, ..self }
    }

    /// Entries stored under another version are misses. Changes to the value's fields are noticed without it; change
    /// it when their meaning changes, or when a flattened or untagged part does.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: version.into(), ..self }
    }

    /// Makes the cache read-through. The auditor compares values with `==`.
    pub fn source(mut self, source: impl Source<K, Value = V>) -> Self
    where
        V: PartialEq,
    {
        self.source_shape = source.shape().to_owned();
        self.naming = source.naming().or(self.naming);
        self.changes.extend(source.changes());
        Self { source: Some(Box::new(Erased(source, PhantomData))), ..self }
    }

    /// Has the cache follow changes in the database. It may be called for several tables of one database.
    ///
    /// Calls of `invalidate` may tell of other changes. So a node that cannot reach Redis, and may be missing such
    /// calls, serves only entries younger than `max_staleness`.
    pub fn invalidated_by(mut self, changes: Changes) -> Self {
        self.naming = self.naming.or_else(|| changes.watch.naming());
        self.changes.push(changes);
        Self { partly_followed: true, ..self }
    }

    /// Repeats every invalidation and clear after this long, for a loader that reads a replica which may lag by up
    /// to that much. Until then a read may get, and cache, the old value. With Redis the repeat survives a restart.
    /// The default is zero, which is never.
    pub fn invalidate_again_after(self, again_after: Duration) -> Self {
        Self { again_after, ..self }
    }

    /// Answers for keys that do not exist from a Bloom filter, which lets through this share of them, such as 0.005.
    ///
    /// It must hear of every new key: from a feed, or by [`sole_writer`](Self::sole_writer). It gets the existing
    /// ones from [`Source::scan`] or [`keys`](Self::keys).
    pub fn bloom(self, false_positive_rate: f64) -> Self {
        Self { bloom: Some(false_positive_rate), ..self }
    }

    /// Promises that every key that is created is written or invalidated through this cache, on some node.
    pub fn sole_writer(self) -> Self {
        Self { sole_writer: true, ..self }
    }

    /// Lists all the keys that exist, for the Bloom filter of a cache whose source cannot.
    pub fn keys<F, E>(self, list: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<K>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let spell = |keys: Result<Vec<K>, E>| Ok(keys.map_err(Into::into)?.iter().map(spelled).collect());
        Self { lister: Some(Box::new(move || list().map(spell).boxed())), ..self }
    }

    /// Keys for which `rejects` is true have no value, and reach neither Redis nor the origin.
    pub fn reject(self, rejects: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        Self {
            rejects: Some(Box::new(move |spelling| K::parse(spelling).is_ok_and(|key| rejects(&key)))),
            ..self
        }
    }

    /// Pins this many of the keys that the node finds hottest, as [`Cache::pin`] does. It needs a source.
    pub fn pin_hottest(self, count: usize) -> Self {
        Self { pinned_hottest: count, ..self }
    }

    /// How often a sample of entries is compared with the source, if the cache follows a feed. The default is a
    /// minute; zero is never.
    pub fn audit_every(self, audit_every: Duration) -> Self {
        Self { audit_every, ..self }
    }

    /// The bytes that a value takes in memory. The default is its own size plus its encoded length, which is too low
    /// for a value that is mostly small numbers or empty collections on the heap.
    pub fn weigher(self, weigh: impl Fn(&V) -> usize + Send + Sync + 'static) -> Self {
        Self { weigher: Some(Box::new(move |value| weigh(typed(value)))), ..self }
    }

    /// Builds the cache. A node has one cache of each name; clone it to share it.
    pub fn build(self) -> Result<Cache<K, V>, Error> {
        if let Some(problem) = self.problem() {
            return Err(Error::config(format!("the cache {:?}: {problem}", self.name)));
        }
        let (node, policy) = (Arc::clone(&self.host.node), self.policy());
        let (queued, relies_on_calls) = (self.is_queued(), self.relies_on_calls());
        let mut shape = format!("{:x}\0{}\0{}", super::shape::of::<V>(), self.version, self.source_shape);
        shape.extend(queued.then_some("\0with pending writes"));
        let group = self.changes.first().map(|changes| changes.feed.id().to_owned());
        let audited = group.is_some() && self.source.is_some() && !self.audit_every.is_zero();
        let local = node.add(Traits {
            name: self.name,
            followed: group.is_some(),
            relies_on_calls: relies_on_calls || group.is_none(),
            max_staleness: policy.max_staleness,
            grace: policy.grace(),
            naming: self.naming,
            filtered: self.bloom.is_some(),
        })?;
        let invalidator = Arc::new(Invalidator::new(&node, &local, self.again_after));
        let writer = self.writes.map(|writes| Writer::new(writes, &node, &local)).transpose()?;
        let behind = writer.as_ref().and_then(Writer::behind).cloned();
        let source = self.source.map(|source| WithPending::over(source, behind.clone(), &local));
        let target: Arc<dyn Target> = invalidator.clone();
        let period = clock::duration(policy.missing_ttl.max(1)) / MISSING_QUOTA.get();
        let quota = Quota::with_period(period.min(Duration::from_secs(60))).expect("it is at least 20 ns");
        // A write behind changes the cache while the origin is down, so it is no sign of life.
        let last_change = if queued { Arc::default() } else { Arc::clone(&local.last_change) };
        let core = Arc::new(Core {
            following: group.as_ref().map(|group| node.watch(group, &target, &self.changes)),
            admission: Admission::new(&local.name, Arc::clone(&node.limits), last_change),
            node: Arc::clone(&node),
            local,
            invalidator,
            policy,
            shape: xxh3_64(shape.as_bytes()),
            codec: Codec::of::<V>(self.weigher),
            source,
            counters: Counters::default(),
            value_size: 0.into(),
            missing_quota: RateLimiter::direct(quota.allow_burst(MISSING_QUOTA)),
        });
        let (names, lookups, loader) = (Names::new(&core), Lookups::new(&core), Loader::new(&core));
        let (hot, rejects, lister) = (Hot::new(self.pinned_hottest), self.rejects, self.lister);
        let engine = Arc::new(Engine { core, names, lookups, loader, hot, rejects, lister, writer });

        let (stop, upkeep) = (node.stop.child_token(), Arc::clone(&engine));
        let (bloom, audit_every) = (self.bloom, audited.then_some(self.audit_every));
        node.spawn(&stop, |_| async move {
            let filter = futures_util::future::OptionFuture::from(bloom.map(|rate| upkeep.keep_filter(rate)));
            let audit = futures_util::future::OptionFuture::from(
                audit_every.map(|every| upkeep.audit_samples(every)),
            );
            let flush =
                futures_util::future::OptionFuture::from(behind.as_deref().map(|behind| behind.tend()));
            tokio::join!(upkeep.tend_hot_keys(), flush, upkeep.core.invalidator.repeat(), filter, audit);
        });
        Ok(Cache::new(Arc::clone(&engine), Tenancy::new(self.host, engine, group, stop.drop_guard())))
    }

    fn is_queued(&self) -> bool {
        matches!(self.writes, Some(Writes::Behind(..)))
    }

    /// Whether a value may change with no word from the feed.
    fn relies_on_calls(&self) -> bool {
        self.partly_followed
            || self.writes.as_ref().is_some_and(|writes| match writes {
                Writes::Through(sink) => !sink.is_followed(),
                Writes::Behind(..) => true,
            })
    }

    fn policy(&self) -> Policy {
        let memory_ttl = millis(if self.host.node.fleet.is_some() { self.memory_ttl } else { Duration::MAX });
        Policy {
            ttl: millis(self.ttl),
            missing_ttl: millis(self.missing_ttl.min(self.ttl)),
            memory_ttl,
            ahead: if self.source.is_some() {
                (millis(self.ttl).min(memory_ttl) / 10).min(MAX_AHEAD)
            } else {
                0
            },
            jitter: self.jitter,
            max_staleness: millis(self.max_staleness) - clock::RESOLUTION,
            stale_if_error: millis(self.stale_if_error),
            stale_while_revalidate: millis(self.stale_while_revalidate),
        }
    }

    fn problem(&self) -> Option<&'static str> {
        let plain = |letter: char| letter.is_alphanumeric() || "_-.$".contains(letter);
        let (sourced, filtered) = (self.source.is_some(), self.bloom.is_some());
        let one_feed = self.changes.windows(2).all(|pair| pair[0].feed.id() == pair[1].feed.id());
        let checks = [
            (
                (1..=200).contains(&self.name.len()) && self.name.chars().all(plain),
                "its name must be 1 to 200 bytes of letters, digits, '_', '-', '.' and '$'",
            ),
            (self.ttl >= Duration::from_millis(1), "ttl must be at least 1ms"),
            ((0.0..1.0).contains(&self.jitter), "jitter must be at least 0 and below 1"),
            (self.max_staleness >= MIN_STALENESS, "max_staleness must be at least 100ms"),
            (
                sourced || self.stale_while_revalidate.is_zero(),
                "stale_while_revalidate needs a source to reload from",
            ),
            (sourced || self.pinned_hottest == 0, "pinning needs a source to reload from"),
            (self.pinned_hottest <= super::typed::MAX_PINNED, "at most 100,000 keys can be pinned"),
            (self.again_after <= MAX_DELAY, "invalidate_again_after must be at most an hour"),
            (
                self.again_after.is_zero() || !self.is_queued(),
                "write-behind must load from the primary, so it takes no invalidate_again_after",
            ),
            (sourced || !self.is_queued(), "write-behind needs a source to lay pending writes over"),
            (
                self.host.node.fleet.is_some() || !self.is_queued(),
                "write-behind keeps its queue in Redis, and none is set: give its URL as `redis`",
            ),
            (one_feed, "its changes must all come from one database"),
            (
                self.bloom.is_none_or(|rate| (1e-9..1.0).contains(&rate)),
                "bloom is a false-positive rate, above 0 and below 1",
            ),
            (
                !filtered || self.sole_writer || !self.changes.is_empty(),
                "bloom would deny new keys, since the cache follows no changes: follow the database, or turn it off",
            ),
            (
                !filtered || sourced || self.lister.is_some(),
                "bloom needs the keys that exist: give a source or keys()",
            ),
        ];
        checks.into_iter().find_map(|(holds, problem)| (!holds).then_some(problem))
    }
}
