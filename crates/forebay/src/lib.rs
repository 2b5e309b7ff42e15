//! A cache for MySQL: memory first, Redis second, the database last.
//!
//! Start a node with [`Forebay::builder`], and build each [`Cache`] with [`Forebay::cache`]. A cache loads through
//! [`Cache::get_with`] or from a [`Source`]; the crate `forebay-sql` has sources that follow the database's changes.
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let forebay = forebay::Forebay::builder("shop").connect().await?;
//! let names = forebay.cache::<u64, String>("name").build()?;
//! let name = names.get_with(&42, || async { Ok::<_, std::io::Error>(Some("Kettle".to_owned())) }).await?;
//! assert_eq!(name.as_deref().map(String::as_str), Some("Kettle"));
//! names.invalidate(&42).await?;
//! # Ok(())
//! # }
//! ```

mod batcher;
mod cache;
mod clock;
mod error;
mod evict;
mod fault;
mod forebay;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod key;
mod leaderboard;
mod lock;
mod node;
mod origin;
mod redis;
mod stats;
mod tier;
mod unique;
mod visitors;
mod write;

pub use cache::answer::{Answer, Tier};
#[doc(hidden)]
pub use cache::attributes;
pub use cache::audit::Audit;
pub use cache::builder::CacheBuilder;
pub use cache::codec::Cacheable;
pub use cache::load::MAX_VALUE_BYTES;
pub use cache::typed::Cache;
pub use cache::writing::WriteBehindBuilder;
pub use error::{BoxError, Error, ErrorKind, LoadError};
pub use evict::{Encoding, EvictBuilder, EvictRule, Eviction, KeyPattern, Piece};
pub use forebay::{Builder, Forebay};
pub use jiff::{civil::Date, tz::TimeZone};
pub use key::{Key, MAX_KEY_BYTES, Spelling, join_key, split_key};
pub use leaderboard::{Leaderboard, Score, Scored, Standing};
pub use lock::{Lock, LockError, LockGuard};
pub use origin::admission::{Place, pace};
pub use origin::feed::{Batch, Change, Changes, Feed, Tail, Watch, Watched};
pub use origin::naming::{Name, NameBuffer, Named, Naming};
pub use origin::sink::{Advance, BatchSink, Document, Foreseen, Sink, Write, Written};
pub use origin::source::{Loaded, MAX_LOAD_KEYS, Page, Source};
pub use redis::RedisHealth;
pub use stats::{
    CacheStats, EvictStats, FeedStats, LOAD_BUCKETS, OriginStats, QueueStats, Reads, Stats, WriteStats,
};
pub use visitors::Visitors;
pub use write::behind::{MAX_QUEUED_WRITE_BYTES, SetAside};
pub use write::durability::Durability;

/// Calls the function only if the cache lacks the key, as [`Cache::get_with`] does: Spring's `@Cacheable`.
///
/// With `condition = ...` false the cache is passed by. A `result` for which `unless = ...` is true is not cached.
pub use forebay_macros::cached;

/// Calls the function, and caches what it returns: Spring's `@CachePut`.
///
/// If the function fails or is cancelled, or another write overlapped it, or `unless = ...` is true
/// of its `result`, the key is invalidated instead.
pub use forebay_macros::cache_put;

/// Calls the function, and then invalidates `key`, `keys` or `all`, however it ends: Spring's `@CacheEvict`.
pub use forebay_macros::cache_evict;
