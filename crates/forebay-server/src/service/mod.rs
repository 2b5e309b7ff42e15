//! What the server can do, written once for both protocols and the command line.

mod batch;
mod checks;
mod connect;
mod evict;
mod examine;
mod found;
mod open;
mod row_size;
mod served;
mod warm;
mod write;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use forebay::{Error, Forebay, Leaderboard, RedisHealth, Stats, Visitors};
use forebay_sql::Database;

pub(crate) use self::batch::{KEYS_AT_ONCE, MAX_BATCH_KEYS, check_reply_size, invalidate_many, read_many};
use self::connect::Given;
pub(crate) use self::examine::{Verdict, examine};
pub(crate) use self::row_size::size_of_rows;
pub(crate) use self::served::Served;
pub(crate) use self::write::document;
use crate::Config;
use crate::access::Tokens;
use crate::budget::Budget;
use crate::config::{LeaderboardConfig, VisitorsConfig};

/// The largest request in the Redis protocol, and the largest body in HTTP.
pub(crate) const MAX_REQUEST_BYTES: usize = 16 << 20;

pub(crate) struct Service {
    forebay: Forebay,
    evictions: evict::Evictions,
    database: Database,
    caches: HashMap<Vec<u8>, Served>,
    leaderboards: BTreeMap<String, LeaderboardConfig>,
    visitors: VisitorsConfig,
    ready: AtomicBool,
    pub(crate) namespace: String,
    pub(crate) tokens: Tokens,
    pub(crate) client_timeout: Duration,
    pub(crate) budget: Arc<Budget>,
}

impl Service {
    #[inline]
    pub(crate) fn cache(&self, name: &[u8]) -> Result<&Served, Error> {
        self.caches.get(name).ok_or_else(|| self.no_such_cache(name))
    }

    /// Splits `cache:key`. A cache with no key is named alone.
    #[inline]
    pub(crate) fn locate<'k>(&self, text: &'k [u8]) -> Result<(&Served, &'k str), Error> {
        let (name, key) = match text.iter().position(|byte| *byte == b':') {
            Some(colon) => (&text[..colon], Some(&text[colon + 1..])),
            None => (text, None),
        };
        let cache = self.cache(name)?;
        Ok((cache, cache.key(key)?))
    }

    /// The names of the caches, in order.
    pub(crate) fn cache_names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.caches.values().map(Served::name).collect();
        names.sort_unstable();
        names
    }

    /// Returns once this node has applied all that was committed before the call.
    pub(crate) async fn sync(&self) -> Result<(), Error> {
        tokio::try_join!(self.forebay.sync(), self.evictions.sync())?;
        self.caches.values().for_each(Served::doubt_rows);
        Ok(())
    }

    /// Returns once acknowledged writes are in the database.
    pub(crate) async fn flush(&self) -> Result<(), Error> {
        self.forebay.flush().await
    }

    /// Any name will do. One with no settings of its own takes those of `*`.
    pub(crate) fn leaderboard(&self, name: &str) -> Leaderboard {
        let cap = self.leaderboards.get(name).or(self.leaderboards.get("*")).and_then(|board| board.cap);
        self.forebay.leaderboard(name).given(cap, |board, cap| board.keep(cap.get()))
    }

    pub(crate) fn visitors(&self, page: &str) -> Visitors {
        self.forebay
            .visitors(page)
            .given(self.visitors.retention, Visitors::retention_days)
            .given(self.visitors.time_zone.clone(), Visitors::time_zone)
    }

    pub(crate) fn stats(&self) -> Stats {
        self.evictions.added_to(self.forebay.stats())
    }

    /// Runs the checks of `forebay doctor` that building the caches has not. It logs warnings, and fails at a fault.
    pub(crate) async fn check(&self, config: &Config) -> Result<(), Error> {
        checks::before_serving(config, &self.database, &self.redis_health().await).await
    }

    pub(crate) async fn redis_health(&self) -> Vec<RedisHealth> {
        self.forebay.redis_health().await
    }

    pub(crate) async fn database_version(&self) -> Result<String, Error> {
        self.database.version().await
    }

    /// Whether warming is over. An outage does not undo this: it hits all nodes alike, and memory still serves.
    pub(crate) fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub(crate) async fn close(&self) {
        tokio::join!(self.forebay.close(), self.evictions.close());
    }

    #[cold]
    fn no_such_cache(&self, name: &[u8]) -> Error {
        const SHOWN: usize = 20;
        let mut known = self.cache_names();
        if known.len() > SHOWN {
            known.splice(SHOWN.., ["..."]);
        }
        Error::invalid(format!("unknown cache {:?}: this server has {}", excerpt(name), known.join(", ")))
    }
}

/// The start of a client's text, for an error to quote.
pub(crate) fn excerpt(text: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&text[..text.len().min(64)])
}
