//! One cache, as clients see it.

use std::time::Duration;

use forebay::{Answer, Audit, Cache, Error, Tier};
use forebay_sql::{Json, Rows, TableSink};

use super::excerpt;
use super::found::Found;
use super::row_size::RowSize;

pub(crate) struct Served {
    pub(crate) cache: Cache<String, Json>,
    pub(crate) rows: Rows<Json>,
    /// It is a query with no key, and holds its one value under the empty key.
    pub(crate) keyless: bool,
    pub(crate) holds_lists: bool,
    pub(super) writing: Option<Writing>,
    /// How long a write waits for a read before or after it.
    pub(super) glance: Duration,
    pub(crate) row_size: RowSize,
}

/// How a cache takes writes.
pub(crate) struct Writing {
    pub(super) sink: TableSink<Json>,
    pub(super) behind: bool,
    pub(super) found: Found,
}

impl Served {
    pub(crate) fn name(&self) -> &str {
        self.cache.name()
    }

    /// Checks that a key is given if and only if this cache has keys, and that it is text.
    #[inline]
    pub(crate) fn key<'k>(&self, key: Option<&'k [u8]>) -> Result<&'k str, Error> {
        let problem = match (key, self.keyless) {
            (None, true) => return Ok(""),
            (Some(key), false) => match str::from_utf8(key) {
                Ok(key) => return Ok(key),
                Err(_) => format!("the key {:?} is not UTF-8: write a binary key in hex", excerpt(key)),
            },
            (Some(_), true) => {
                format!("the cache {:?} has one value and no keys: name it alone", self.name())
            }
            (None, false) => {
                format!("a key is needed: write {0}:KEY, or over HTTP /v1/rows/{0}/KEY", self.name())
            }
        };
        Err(Error::invalid(problem))
    }

    /// Shows the row to `look`, if memory has the answer.
    #[inline]
    pub(crate) fn peek<R>(&self, key: &str, look: impl FnOnce(Option<&Json>) -> R) -> Option<R> {
        self.cache.peek(key, look)
    }

    /// The answer, if a read finds it without waiting.
    pub(crate) fn in_memory(&self, key: &str) -> Option<Answer<Json>> {
        self.cache.get_in_memory(key).map(|value| Answer { value, from: Tier::Memory })
    }

    pub(crate) async fn read(&self, key: &str) -> Result<Answer<Json>, Error> {
        self.cache.read(key).await.inspect(|answer| self.row_size.note(std::slice::from_ref(answer)))
    }

    /// G2: what writes have found of which rows exist no longer counts.
    pub(super) fn doubt_rows(&self) {
        self.writing.iter().for_each(|writing| writing.found.forget());
    }

    pub(crate) async fn clear(&self) -> Result<(), Error> {
        self.doubt_rows();
        self.cache.clear().await
    }

    /// Loads every row, and tells `progress` how many more are done.
    pub(crate) async fn warm_all(&self, mut progress: impl FnMut(u64) + Send) -> Result<u64, Error> {
        if self.keyless {
            return self.read("").await.map(|_| 1).inspect(|one| progress(*one));
        }
        self.cache.warm_all(progress).await
    }

    /// Compares every entry of `caches` in Redis with the database, and repairs those that differ.
    pub(crate) async fn audit(
        caches: &[&Self],
        progress: impl FnMut(u64) + Send,
    ) -> Result<Vec<Audit>, Error> {
        Cache::audit_many(&Vec::from_iter(caches.iter().map(|served| &served.cache)), progress).await
    }
}
