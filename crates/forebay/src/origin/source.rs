//! Where a read-through cache loads from.

use std::sync::Arc;

use crate::{BoxError, Changes, Error, Key, Naming};

/// The most keys that one call of [`Source::load`] is given.
pub const MAX_LOAD_KEYS: usize = 256;

/// What a source found for one key.
#[derive(Debug)]
pub enum Loaded<V> {
    /// The key has this value.
    Found(V),
    /// The key has no value. This is cached too.
    Missing,
    /// This key failed, and the others of its batch did not. Nothing is cached.
    Failed(Error),
}

impl<V> From<Option<V>> for Loaded<V> {
    fn from(value: Option<V>) -> Self {
        value.map_or(Self::Missing, Self::Found)
    }
}

/// Loads values in batches, for a cache that owns it.
///
/// A load must read the primary, in a snapshot that begins after the call.
pub trait Source<K: Key>: Send + Sync + 'static {
    /// What is cached.
    type Value;

    /// Loads `keys`, and returns one outcome for each, in order.
    fn load(&self, keys: &[K]) -> impl Future<Output = Result<Vec<Loaded<Self::Value>>, BoxError>> + Send;

    /// Lists about `limit` keys that exist, going on from the `cursor` of the page before. The Bloom filter and
    /// [`Cache::warm_all`](crate::Cache::warm_all) need it. A key may be listed twice.
    fn scan(
        &self,
        cursor: Option<&str>,
        limit: usize,
    ) -> impl Future<Output = Result<Page<K>, BoxError>> + Send {
        let _ = (cursor, limit);
        async { Err(Error::config("this source cannot list its keys: implement Source::scan").into()) }
    }

    /// Describes what is loaded, such as a query's text. Entries stored under another shape are misses.
    fn shape(&self) -> &str {
        ""
    }

    /// How keys are named, if one key can have several spellings.
    fn naming(&self) -> Option<Arc<dyn Naming>> {
        None
    }

    /// The changes that invalidate what is loaded.
    fn changes(&self) -> Option<Changes> {
        None
    }
}

/// One page of [`Source::scan`].
#[derive(Debug)]
pub struct Page<K> {
    /// Keys that exist.
    pub keys: Vec<K>,
    /// Where the next page starts, or `None` after the last.
    pub cursor: Option<String>,
}
