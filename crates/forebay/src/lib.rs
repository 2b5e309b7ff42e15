//! A cache for MySQL: memory first, Redis second, the database last.

mod batcher;
mod cache;
mod clock;
mod error;
mod evict;
mod fault;
mod forebay;
mod key;
mod leaderboard;
mod lock;
mod node;
mod origin;
mod redis;
mod stats;
mod tier;
mod visitors;

pub use cache::answer::{Answer, Tier};
pub use cache::audit::Audit;
pub use cache::builder::CacheBuilder;
pub use cache::codec::Cacheable;
pub use cache::load::MAX_VALUE_BYTES;
pub use cache::typed::Cache;
pub use error::{BoxError, Error, ErrorKind, LoadError};
pub use evict::{Encoding, EvictBuilder, EvictRule, Eviction, KeyPattern, Piece};
pub use forebay::{Builder, Forebay};
pub use jiff::{civil::Date, tz::TimeZone};
pub use key::{Key, MAX_KEY_BYTES, Spelling, join_key, split_key};
pub use leaderboard::{Leaderboard, Score, Scored, Standing};
pub use lock::{Lock, LockError, LockGuard};
pub use origin::feed::{Batch, Change, Changes, Feed, Tail, Watch, Watched};
pub use origin::naming::{Name, NameBuffer, Named, Naming};
pub use origin::source::{Loaded, MAX_LOAD_KEYS, Page, Source};
pub use redis::RedisHealth;
pub use stats::{CacheStats, EvictStats, FeedStats, LOAD_BUCKETS, OriginStats, Reads, Stats};
pub use visitors::Visitors;
