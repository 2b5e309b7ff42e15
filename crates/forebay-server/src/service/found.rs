//! The rows that a write has just found to exist. Every write invalidates its key, so without this a hot row would be
//! loaded before each. A write to one that has gone meanwhile is set aside, as it would be if it had gone just after.

use std::time::{Duration, Instant};

use foldhash::HashSet;
use parking_lot::Mutex;

/// This also bounds how many keys there are.
const LIFETIME: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Found(Mutex<Option<(Instant, HashSet<String>)>>);

impl Found {
    pub(super) fn has(&self, key: &str) -> bool {
        let mut found = self.0.lock();
        found.take_if(|(since, _)| since.elapsed() > LIFETIME);
        found.as_ref().is_some_and(|(_, keys)| keys.contains(key))
    }

    pub(super) fn note(&self, key: &str) {
        self.0.lock().get_or_insert_with(|| (Instant::now(), HashSet::default())).1.insert(key.to_owned());
    }

    pub(super) fn forget(&self) {
        *self.0.lock() = None;
    }
}
