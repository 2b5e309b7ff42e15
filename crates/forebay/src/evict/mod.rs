//! Evict rules: deleting another application's keys when rows change.

mod builder;
mod destination;
mod encoding;
mod pattern;
mod rule;

pub(crate) use self::builder::Rules;
pub use self::builder::{EvictBuilder, EvictRule, Eviction};
pub use self::encoding::Encoding;
pub use self::pattern::{KeyPattern, Piece};
