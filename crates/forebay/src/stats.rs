//! Figures about a node and its caches. Counts run from when the cache was built.

use serde::Serialize;

/// The upper bounds of [`OriginStats::latencies`], in seconds.
pub const LOAD_BUCKETS: [f64; 12] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5];

/// A snapshot of one node.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The bytes that entries in memory take.
    pub memory_bytes: u64,
    /// The budget for them.
    pub memory_budget: u64,
    /// The number of entries in memory.
    pub memory_entries: u64,
    /// Whether Redis is configured.
    pub has_redis: bool,
    /// Why Redis is out of use, if it is.
    pub redis_fault: Option<String>,
    /// Invalidations that have not reached Redis, and are being retried.
    pub undelivered: u64,
    /// One item for each feed that this node's caches watch.
    pub feeds: Vec<FeedStats>,
    /// One item for each cache, by name.
    pub caches: Vec<CacheStats>,
    /// One item for each evict rule, by table.
    pub evict_rules: Vec<EvictStats>,
}

/// The figures of one evict rule on this node.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EvictStats {
    /// The table that it follows.
    pub table: String,
    /// The templates of its keys.
    pub keys: Vec<String>,
    /// Keys that changes named, whether or not Redis had them, and keys that scans found. Second deletes do not count.
    pub evicted: u64,
    /// Scans that ran to their end.
    pub scans: u64,
    /// Times that the changed keys could not be known, and some template could not be scanned for. Its keys may be stale.
    pub refused_scans: u64,
    /// Why keys cannot be deleted, while that lasts.
    pub fault: Option<String>,
}

/// How a feed is being followed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FeedStats {
    /// The feed's id.
    pub id: String,
    /// Whether this node reads it: as the elected follower, or for itself for want of Redis.
    pub following: bool,
    /// How long the oldest probe that the follower has not answered has waited, in seconds.
    pub lag_seconds: f64,
    /// Why this node's last attempt to follow it failed, until a follower answers.
    pub fault: Option<String>,
}

/// The figures of one cache.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CacheStats {
    /// The cache's name.
    pub name: String,
    /// Reads, by how they ended.
    pub reads: Reads,
    /// Keys that were loaded and had no value: the reads that penetrated to the origin for nothing.
    pub missing_loads: u64,
    /// Calls to the origin.
    pub origin: OriginStats,
    /// Whether the node has proof, younger than `max_staleness`, that it has heard of every change.
    pub in_step: bool,
    /// The size of the Bloom filter, while one is in use.
    pub filter_bytes: Option<u64>,
    /// Entries that the auditor compared with the origin.
    pub audited: u64,
    /// Those that differed, and were repaired.
    pub audit_differences: u64,
    /// Its writes, unless it is read-only.
    pub writes: Option<WriteStats>,
    /// The spellings of the most read keys, hottest first.
    pub hot_keys: Vec<String>,
}

/// Reads, by how they ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reads {
    /// Answered from memory.
    pub memory: u64,
    /// Answered from Redis.
    pub redis: u64,
    /// Answered by a load, their own or one that they shared.
    pub database: u64,
    /// Denied by the Bloom filter or the predicate.
    pub filter: u64,
    /// Answered with an old value, because the reload failed.
    pub stale: u64,
    /// Failed.
    pub failed: u64,
}

/// The calls of one cache to the origin.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OriginStats {
    /// Calls that were made.
    pub statements: u64,
    /// Those that failed or timed out.
    pub failures: u64,
    /// Requests that were refused to keep within the limits.
    pub shed: u64,
    /// The time that all calls took.
    pub seconds: f64,
    /// Calls by how long they took: one count for each of [`LOAD_BUCKETS`], and one for the rest.
    pub latencies: Vec<u64>,
    /// Why the circuit breaker is open, if it is.
    pub fault: Option<String>,
}

/// The writes of one cache.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WriteStats {
    /// Writes that this node acknowledged.
    pub accepted: u64,
    /// Writes that it answered with an error.
    pub failed: u64,
    /// Its calls to the origin for writes and flushes.
    pub origin: OriginStats,
    /// The queue, if the cache writes behind.
    pub queue: Option<QueueStats>,
}

/// A write queue, which all nodes share, as this node last saw it: at most a second ago, unless there is a fault.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct QueueStats {
    /// Writes that wait to be applied.
    pub queued: u64,
    /// The most that can be queued and set aside together.
    pub capacity: u64,
    /// Acknowledged writes that the origin refused, and that wait to be retried or dropped.
    pub set_aside: u64,
    /// How long the oldest queued write has waited.
    pub oldest_seconds: f64,
    /// Why writes cannot be queued, or why this node's last flush failed.
    pub fault: Option<String>,
}
