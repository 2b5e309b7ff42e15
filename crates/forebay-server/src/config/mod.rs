//! The config file, and what the environment and the command line put in its place.
//!
//! A setting that is left out stays `None`, so that each default is stated once, where it is used.

mod alerts;
mod cache;
mod evict;
mod file;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::Path;
use std::time::Duration;

use forebay::Error;
use serde::Deserialize;

use self::alerts::AlertsConfig;
pub(crate) use self::cache::{CacheConfig, Pin, WriteMode};
pub(crate) use self::evict::{Encoding, EvictConfig};
use self::file::File;
pub(crate) use self::values::{Follow, parse_address, parse_duration};

/// A server's settings. It holds secrets, so it has no `Debug`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub(crate) database: String,
    pub(crate) redis: Option<String>,
    pub(crate) namespace: Option<String>,
    #[serde(deserialize_with = "values::address")]
    pub(crate) resp: Option<SocketAddr>,
    #[serde(deserialize_with = "values::address")]
    pub(crate) http: Option<SocketAddr>,
    pub(crate) token: Option<String>,
    pub(crate) read_token: Option<String>,
    pub(crate) follow: Option<Follow>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) max_staleness: Option<Duration>,
    #[serde(deserialize_with = "values::duration_or_zero")]
    pub(crate) stale_if_error: Option<Duration>,
    #[serde(deserialize_with = "values::size")]
    pub(crate) memory: Option<u64>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) redis_timeout: Option<Duration>,
    #[serde(deserialize_with = "values::count")]
    pub(crate) max_connections: Option<NonZeroUsize>,
    #[serde(deserialize_with = "values::size")]
    pub(crate) client_memory: Option<u64>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) client_timeout: Option<Duration>,
    #[serde(deserialize_with = "values::duration_or_zero")]
    pub(crate) warm_timeout: Option<Duration>,
    pub(crate) origin: OriginConfig,
    pub(crate) alerts: AlertsConfig,
    #[serde(rename = "cache")]
    pub(crate) caches: BTreeMap<String, CacheConfig>,
    pub(crate) evict: Vec<EvictConfig>,
    #[serde(rename = "leaderboard")]
    pub(crate) leaderboards: BTreeMap<String, LeaderboardConfig>,
    pub(crate) visitors: VisitorsConfig,
    #[serde(skip)]
    file: Option<File>,
    /// Settings that came from outside the file, each with the variable or flag that gave it.
    #[serde(skip)]
    overridden: BTreeMap<&'static str, String>,
}

/// The most that one node asks of the database.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section, [origin]")]
pub(crate) struct OriginConfig {
    #[serde(deserialize_with = "values::count")]
    pub(crate) max_concurrency: Option<NonZeroUsize>,
    #[serde(deserialize_with = "values::count")]
    pub(crate) max_rate: Option<NonZeroU32>,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) timeout: Option<Duration>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section for each leaderboard, [leaderboard.NAME]")]
pub(crate) struct LeaderboardConfig {
    #[serde(deserialize_with = "values::count")]
    pub(crate) cap: Option<NonZeroUsize>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section, [visitors]")]
pub(crate) struct VisitorsConfig {
    #[serde(deserialize_with = "values::days")]
    pub(crate) retention: Option<u32>,
    #[serde(deserialize_with = "values::time_zone")]
    pub(crate) time_zone: Option<jiff::tz::TimeZone>,
}

impl Config {
    /// Reads a config file.
    pub fn load(path: &Path) -> Result<Self, Error> {
        File::read(path)?.into_config()
    }

    /// Parses `text` as if it were the file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, Error> {
        File::new(path, text.to_owned()).into_config()
    }

    /// A config with no file, and a cache with default settings for each table.
    pub(crate) fn of_tables(tables: impl IntoIterator<Item = String>) -> Self {
        Self {
            caches: tables.into_iter().map(|table| (table, CacheConfig::default())).collect(),
            ..Self::default()
        }
    }

    /// Puts the `FOREBAY_*` variables that `variable` finds in place of the file's settings.
    pub(crate) fn apply_environment(&mut self, variable: impl Fn(&str) -> Option<String>) {
        let mut take = |key: &'static str| {
            let name = format!("FOREBAY_{}", key.to_uppercase());
            let value = variable(&name).filter(|value| !value.is_empty())?;
            self.overridden.insert(key, name);
            Some(value)
        };
        if let Some(url) = take("database") {
            self.database = url;
        }
        self.alerts.webhook = take("webhook").or(self.alerts.webhook.take());
        self.redis = take("redis").or(self.redis.take());
        self.token = take("token").or(self.token.take());
        self.read_token = take("read_token").or(self.read_token.take());
    }

    /// Notes that the flag of the same name gave the setting `key`, if there is a `value`, and passes that on.
    pub(crate) fn flag<T>(&mut self, key: &'static str, value: Option<T>) -> Option<T> {
        value.inspect(|_| drop(self.overridden.insert(key, format!("--{key}"))))
    }

    /// Checks what no single setting can show.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.database.is_empty() {
            return Err(self.blame(
                &[],
                "no database is named: set database = \"mysql://USER:PASSWORD@HOST:3306/NAME\", or FOREBAY_DATABASE",
            ));
        }
        if self.caches.is_empty() && self.evict.is_empty() {
            return Err(
                self.blame(&[], "there is no cache: add a section named after a table, such as [cache.film], or an [[evict]] rule")
            );
        }
        self.alerts.check().map_err(|(key, problem)| self.blame(&["alerts", key], problem))?;
        self.check_tokens()?;
        for (index, rule) in self.evict.iter().enumerate() {
            if let Some(problem) = rule.problem(self.redis.is_some()) {
                return Err(self.blame(&["evict", &index.to_string()], problem));
            }
        }
        for (name, cache) in &self.caches {
            cache.check(name).map_err(|(key, problem)| self.blame(&["cache", name, key], problem))?;
            if cache.write == Some(WriteMode::Behind) && self.redis.is_none() {
                let problem =
                    "write-behind keeps its queue in Redis: set `redis`, or use write = \"through\"";
                return Err(self.blame(&["cache", name, "write"], problem));
            }
        }
        Ok(())
    }

    fn check_tokens(&self) -> Result<(), Error> {
        for (key, token) in [("token", &self.token), ("read_token", &self.read_token)] {
            let Some(token) = token else { continue };
            let fits_a_header = token.trim() == token && !token.contains(char::is_control);
            if !fits_a_header || !(1..=MAX_TOKEN_BYTES).contains(&token.len()) {
                return Err(self.blame(
                    &[key],
                    format!(
                        "a token needs 1 to {MAX_TOKEN_BYTES} bytes, on one line, with no space at either end"
                    ),
                ));
            }
        }
        match (&self.token, &self.read_token) {
            (None, Some(_)) => {
                Err(self.blame(&["read_token"], "read_token needs `token` too: set that as well"))
            }
            (Some(full), Some(read)) if full == read => {
                Err(self
                    .blame(&["read_token"], "read_token equals `token`, so it could write: choose another"))
            }
            _ => Ok(()),
        }
    }

    /// An error that names the line, variable or flag where the setting at `path` was given.
    pub(crate) fn blame(&self, path: &[&str], problem: impl Display) -> Error {
        let key = if let ["alerts", key] = path { Some(key) } else { path.first() };
        let source = key.and_then(|key| self.overridden.get(key)).cloned();
        let place = source.or_else(|| self.file.as_ref().map(|file| file.place_of(path)));
        let place = place.map(|place| format!("{place}: ")).unwrap_or_default();
        match path {
            ["cache", name, ..] => Error::config(format!("{place}cache {name:?}: {problem}")),
            ["evict", ..] => Error::config(format!("{place}evict rule: {problem}")),
            _ => Error::config(format!("{place}{problem}")),
        }
    }

    /// How long a client may take to authenticate, to finish a request, or to accept more of a reply.
    pub(crate) fn client_timeout(&self) -> Duration {
        self.client_timeout.unwrap_or(Duration::from_secs(30))
    }
}

/// A token must fit in the small requests that are allowed before `AUTH`.
const MAX_TOKEN_BYTES: usize = 1024;
