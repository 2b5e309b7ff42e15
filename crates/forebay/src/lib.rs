//! A cache for MySQL: memory first, Redis second, the database last.

mod clock;
mod error;
mod key;
mod lock;
mod origin;
mod redis;

pub use error::{BoxError, Error, ErrorKind, LoadError};
pub use key::{Key, MAX_KEY_BYTES, Spelling, join_key, split_key};
pub use lock::{Lock, LockError, LockGuard};
pub use origin::feed::{Batch, Change, Changes, Feed, Tail, Watch, Watched};
pub use origin::naming::{Name, NameBuffer, Named, Naming};
pub use origin::source::{Loaded, MAX_LOAD_KEYS, Page, Source};
pub use redis::RedisHealth;
