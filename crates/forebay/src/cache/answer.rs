//! What a read returns.

use std::sync::Arc;

/// Where a read was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// This node's memory.
    Memory,
    /// Redis.
    Redis,
    /// The source or the loader.
    Database,
    /// The Bloom filter or the predicate, which know that the key has no value.
    Filter,
    /// An old entry, because the reload failed.
    Stale,
}

impl Tier {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Redis => "redis",
            Self::Database => "database",
            Self::Filter => "filter",
            Self::Stale => "stale",
        }
    }
}

/// A value, with where it came from.
#[derive(Debug)]
pub struct Answer<V: ?Sized> {
    /// `None` if the key has no value.
    pub value: Option<Arc<V>>,
    /// Where the read was answered.
    pub from: Tier,
}

pub(super) type Untyped = Answer<dyn std::any::Any + Send + Sync>;
