//! The settings of one evict rule.

use std::time::Duration;

use serde::Deserialize;

use super::values;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section for each rule, [[evict]], in double brackets")]
pub(crate) struct EvictConfig {
    pub(crate) table: String,
    #[serde(deserialize_with = "values::templates")]
    pub(crate) keys: Vec<String>,
    pub(crate) lookup: Option<String>,
    pub(crate) redis: Option<String>,
    pub(crate) encoding: Option<Encoding>,
    #[serde(deserialize_with = "values::duration_or_zero")]
    pub(crate) again_after: Option<Duration>,
    pub(crate) scan: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encoding {
    Utf8,
    Jdk,
}

impl EvictConfig {
    /// What the rule lacks, given whether there is a `redis` at the top of the config.
    pub(super) fn problem(&self, default_redis: bool) -> Option<&'static str> {
        if self.table.is_empty() {
            Some("name the table to follow, as in table = \"users\"")
        } else if self.keys.is_empty() {
            Some("name the keys to delete, as in keys = [\"users::{id}\"]")
        } else if self.redis.is_none() && !default_redis {
            Some("name the application's Redis: set `redis`, here or at the top of the file")
        } else {
            None
        }
    }
}
