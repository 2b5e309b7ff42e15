//! What counts as wrong. packaging/prometheus/rules.yml says the same to Prometheus.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use forebay::{CacheStats, EvictStats, QueueStats, Reads, RedisHealth, Stats};

use super::Status;
use super::alerts::Condition;
use crate::Config;

/// With fewer reads in the window, a hit rate says little.
const MIN_READS: u64 = 100;
/// How many earlier figures span the window.
const MARKS: u32 = 12;

pub(super) struct Rules {
    window: Duration,
    max_redis_memory: f64,
    max_redis_keys: u64,
    min_hit_rate: f64,
    max_lag: Duration,
    max_queue_age: Duration,
    /// Oldest first. Once the node has run for a window, the first is a window old.
    marks: VecDeque<(Instant, Stats)>,
    /// The last figures of each Redis primary, so that a full one does not seem to recover by falling silent.
    redis: Vec<RedisHealth>,
}

#[derive(Default)]
struct Found(Vec<Condition>);

impl Found {
    fn add(&mut self, name: &'static str, subject: &str, message: String) {
        self.0.push(Condition { name, subject: subject.to_owned(), message });
    }
}

impl Rules {
    pub(super) fn new(config: &Config) -> Self {
        let alerts = &config.alerts;
        Self {
            window: alerts.window.unwrap_or(Duration::from_secs(60)),
            max_redis_memory: alerts.max_redis_memory.unwrap_or(0.8),
            max_redis_keys: alerts.max_redis_keys.map_or(10_000_000, |keys| keys.get().into()),
            min_hit_rate: alerts.min_hit_rate.unwrap_or(0.5),
            max_lag: alerts.max_lag.or(config.max_staleness).unwrap_or(Duration::from_secs(5)),
            max_queue_age: alerts.max_queue_age.unwrap_or(Duration::from_secs(30)),
            marks: VecDeque::new(),
            redis: Vec::new(),
        }
    }

    pub(super) fn apply(&mut self, status: &Status, now: Instant) -> Vec<Condition> {
        self.remember(status, now);
        let (mut found, stats, (then, earlier)) = (Found::default(), &status.stats, &self.marks[0]);
        of_servers(status, &mut found);
        self.redis.iter().for_each(|redis| self.of_redis(redis, &mut found));
        for feed in stats.feeds.iter().filter(|feed| feed.lag_seconds > self.max_lag.as_secs_f64()) {
            let cause = feed.fault.as_deref().unwrap_or("see the log of the node that follows");
            let message = format!("changes from {} are {:.0}s late: {cause}", feed.id, feed.lag_seconds);
            found.add("FollowerLag", &feed.id, message);
        }
        // A node's caches and rules never change, so they pair up by place.
        for (cache, before) in stats.caches.iter().zip(&earlier.caches) {
            // The misses of a cold start are no fall.
            if status.uptime_seconds - (now - *then).as_secs_f64() > self.window.as_secs_f64() / 2.0 {
                self.of_hit_rate(cache, &before.reads, &mut found);
            }
            of_cache(cache, before, status.servers.database_fault.is_none(), &mut found);
            if let Some(queue) = cache.writes.as_ref().and_then(|writes| writes.queue.as_ref()) {
                self.of_queue(&cache.name, queue, &mut found);
            }
        }
        for (rule, before) in stats.evict_rules.iter().zip(&earlier.evict_rules) {
            of_evict_rule(rule, before, &mut found);
        }
        found.0
    }

    fn remember(&mut self, status: &Status, now: Instant) {
        if self.marks.back().is_none_or(|(then, _)| now - *then >= self.window / MARKS) {
            self.marks.push_back((now, status.stats.clone()));
        }
        // Three marks at least, so that a single event stays in sight for the two checks that start an alert.
        while self.marks.len() > 3 && now - self.marks[1].0 >= self.window {
            self.marks.pop_front();
        }
        let latest = |redis: &RedisHealth| {
            let known = self.redis.iter().find(|known| known.address == redis.address);
            known.filter(|_| !redis.reachable).unwrap_or(redis).clone()
        };
        self.redis = status.servers.redis.iter().map(latest).collect();
    }

    fn of_redis(&self, redis: &RedisHealth, found: &mut Found) {
        let RedisHealth { address, used_memory, keys, .. } = redis;
        let (limit, what, fix) = match redis.max_memory {
            0 => (redis.system_memory, "its machine's memory", "set maxmemory"),
            limit => (limit, "maxmemory", "raise maxmemory, or shorten TTLs"),
        };
        let share = *used_memory as f64 / limit as f64;
        if limit > 0 && share > self.max_redis_memory {
            let (percent, limit) = (share * 100.0, ByteSize(limit));
            found.add(
                "RedisMemoryHigh",
                address,
                format!("Redis at {address} uses {percent:.0}% of {what} ({limit}): {fix}"),
            );
        }
        if *keys > self.max_redis_keys {
            let message = format!(
                "Redis at {address} holds {keys} keys: shorten TTLs, set bloom on caches that are asked for missing rows, \
                 or raise max_redis_keys"
            );
            found.add("RedisTooManyKeys", address, message);
        }
    }

    fn of_hit_rate(&self, cache: &CacheStats, before: &Reads, found: &mut Found) {
        let hits = |reads: &Reads| reads.memory + reads.redis + reads.filter;
        let misses = |reads: &Reads| reads.database + reads.stale;
        let hit = hits(&cache.reads).saturating_sub(hits(before));
        let reads = hit + misses(&cache.reads).saturating_sub(misses(before));
        let rate = hit as f64 / reads as f64;
        if reads >= MIN_READS && rate < self.min_hit_rate {
            let message = format!(
                "the cache {:?} answered {:.0}% of its last {reads} reads without the database: look for a short ttl, \
                 frequent clears or keys that do not exist",
                cache.name,
                rate * 100.0
            );
            found.add("HitRateLow", &cache.name, message);
        }
    }

    fn of_queue(&self, name: &str, queue: &QueueStats, found: &mut Found) {
        let QueueStats { queued, capacity, set_aside, oldest_seconds, .. } = queue;
        if *oldest_seconds > self.max_queue_age.as_secs_f64() || *queued > capacity / 2 {
            let message = format!(
                "{queued} writes of the cache {name:?} are queued, of at most {capacity}, and the oldest has waited \
                 {oldest_seconds:.0}s"
            );
            found.add("QueueGrowing", name, message);
        }
        if let Some(fault) = &queue.fault {
            found.add(
                "QueueFailing",
                name,
                format!("the write queue of the cache {name:?} is failing: {fault}"),
            );
        }
        if *set_aside > 0 {
            let message = format!(
                "the database refused {set_aside} acknowledged writes of the cache {name:?}: see `forebay queue`"
            );
            found.add("WriteSetAside", name, message);
        }
    }
}

fn of_servers(status: &Status, found: &mut Found) {
    if let Some(fault) = &status.servers.database_fault {
        found.add("DatabaseUnreachable", "database", format!("the database is out of reach: {fault}"));
    }
    let silent = status.servers.redis.iter().find(|redis| !redis.reachable);
    let silent = silent.map(|redis| format!("{} does not answer", redis.address));
    if let Some(fault) = status.stats.redis_fault.clone().or(silent) {
        found.add(
            "RedisUnreachable",
            "redis",
            format!("Redis is out of use, so more reads reach the database: {fault}"),
        );
    }
}

fn of_cache(cache: &CacheStats, before: &CacheStats, database_is_up: bool, found: &mut Found) {
    let name = &cache.name;
    // A breaker stays open until a read tries it, so alone it may be old news.
    let is_failing = database_is_up && cache.origin.failures > before.origin.failures;
    if let Some(fault) = cache.origin.fault.as_ref().filter(|_| is_failing) {
        found.add("LoadsFailing", name, format!("the cache {name:?} cannot load: {fault}"));
    }
    if cache.audit_differences > before.audit_differences {
        let message = format!(
            "entries of the cache {name:?} differed from the database, so some change bypasses the feed: run `forebay audit`"
        );
        found.add("AuditDifference", name, message);
    }
}

fn of_evict_rule(rule: &EvictStats, before: &EvictStats, found: &mut Found) {
    let table = &rule.table;
    if let Some(fault) = &rule.fault {
        found.add(
            "EvictionFailing",
            table,
            format!("the evict rule of {table:?} cannot delete keys: {fault}"),
        );
    }
    if rule.refused_scans > before.refused_scans {
        let message = format!(
            "rows of {table:?} changed and their keys could not be known, so these may be stale: {}. Delete them, or set \
             scan = true",
            rule.keys.join(", ")
        );
        found.add("EvictionSkipped", table, message);
    }
}
