//! The settings of one cache.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::time::Duration;

use forebay::Durability;
use serde::Deserialize;

use super::values::{self, Columns};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section for each cache, [cache.NAME]")]
pub(crate) struct CacheConfig {
    pub(crate) table: Option<String>,
    pub(crate) query: Option<String>,
    pub(crate) key: Option<Columns>,
    pub(crate) columns: Option<Columns>,
    #[serde(rename = "where")]
    pub(crate) filter: Option<String>,
    pub(crate) many: bool,
    pub(crate) order_by: Option<String>,
    #[serde(deserialize_with = "values::count")]
    pub(crate) limit: Option<NonZeroU32>,
    pub(crate) depends: BTreeMap<String, Columns>,
    pub(crate) follow: Option<Unfollowed>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) ttl: Option<Duration>,
    #[serde(deserialize_with = "values::share")]
    pub(crate) jitter: Option<f64>,
    #[serde(deserialize_with = "values::duration_or_zero")]
    pub(crate) memory_ttl: Option<Duration>,
    #[serde(deserialize_with = "values::duration_or_zero")]
    pub(crate) missing_ttl: Option<Duration>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) max_staleness: Option<Duration>,
    #[serde(deserialize_with = "values::duration_or_zero")]
    pub(crate) stale_if_error: Option<Duration>,
    #[serde(deserialize_with = "values::duration_or_forever")]
    pub(crate) stale_while_revalidate: Option<Duration>,
    #[serde(deserialize_with = "values::duration_or_zero")]
    pub(crate) audit_every: Option<Duration>,
    /// The filter's rate of false positives.
    #[serde(deserialize_with = "values::bloom")]
    pub(crate) bloom: Option<f64>,
    pub(crate) warm: Option<String>,
    pub(crate) pin: Option<Pin>,
    pub(crate) write: Option<WriteMode>,
    pub(crate) counters: Option<Columns>,
    pub(crate) durability: Option<Durability>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) flush_every: Option<Duration>,
    #[serde(deserialize_with = "values::count")]
    pub(crate) max_batch: Option<NonZeroUsize>,
    #[serde(deserialize_with = "values::count")]
    pub(crate) max_queued: Option<NonZeroU64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WriteMode {
    Through,
    Behind,
}

/// A cache can opt out of the node's feed, but cannot choose another.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Unfollowed {
    None,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a number of hot keys, or a SELECT of keys in quotes")]
pub(crate) enum Pin {
    Hottest(usize),
    Select(String),
}

impl CacheConfig {
    /// Whether it is a query with no key, which holds one value.
    pub(crate) fn is_keyless(&self) -> bool {
        self.query.is_some() && self.key.is_none()
    }

    /// Finds a setting that the others would leave with no effect, and returns its name and the fix.
    pub(super) fn check(&self, name: &str) -> Result<(), (&'static str, &'static str)> {
        const IN_THE_QUERY: &str =
            "a cache with a `query` takes no table, columns or where: write that in the query";
        const NEEDS_MANY: &str = "order_by and limit shape a list: add many = true";
        const NEEDS_KEY: &str = "a query with no `key` has one value, and takes no depends, bloom, warm or pin: \
                                 set `key` to the result column that holds the key";
        const NEEDS_BEHIND: &str =
            "durability, flush_every, max_batch and max_queued are for the queue: add write = \"behind\"";
        let (writes, queues) = (self.write.is_some(), self.write == Some(WriteMode::Behind));
        let (query, keyless) = (self.query.is_some(), self.is_keyless());
        let faults = [
            (
                "",
                name.is_empty() || name.contains([':', '/']),
                "a cache's name cannot be empty or hold ':' or '/'",
            ),
            ("table", query && self.table.is_some(), IN_THE_QUERY),
            ("columns", query && self.columns.is_some(), IN_THE_QUERY),
            ("where", query && self.filter.is_some(), IN_THE_QUERY),
            ("order_by", !self.many && self.order_by.is_some(), NEEDS_MANY),
            ("limit", !self.many && self.limit.is_some(), NEEDS_MANY),
            (
                "many",
                !query && self.many && self.key.is_none(),
                "a list needs `key`: the column that its rows share",
            ),
            (
                "depends",
                !query && !self.depends.is_empty(),
                "only a cache with a `query` takes `depends`: remove it",
            ),
            ("depends", keyless && !self.depends.is_empty(), NEEDS_KEY),
            ("bloom", keyless && self.bloom.is_some(), NEEDS_KEY),
            (
                "bloom",
                self.many && self.bloom.is_some(),
                "a list is [] and never missing, so it takes no bloom",
            ),
            (
                "write",
                writes && (query || self.many),
                "only single rows of a table can be written, not a list or a query",
            ),
            (
                "counters",
                !writes && self.counters.is_some(),
                "counters are written: add write = \"through\" or \"behind\"",
            ),
            ("durability", !writes && self.durability.is_some(), NEEDS_BEHIND),
            ("flush_every", !queues && self.flush_every.is_some(), NEEDS_BEHIND),
            ("max_batch", !queues && self.max_batch.is_some(), NEEDS_BEHIND),
            ("max_queued", !queues && self.max_queued.is_some(), NEEDS_BEHIND),
            ("warm", keyless && self.warm.is_some(), NEEDS_KEY),
            ("pin", keyless && matches!(self.pin, Some(Pin::Select(_))), NEEDS_KEY),
        ];
        faults.into_iter().find(|(_, found, _)| *found).map_or(Ok(()), |(key, _, fix)| Err((key, fix)))
    }
}
