//! From a config to a node and a database.

use forebay::{Error, Forebay};
use forebay_sql::Database;

use crate::config::{Config, Follow};

/// Calls a builder's method if the setting is given, so that the builder keeps its default otherwise.
pub(super) trait Given: Sized {
    fn given<T>(self, setting: Option<T>, method: impl FnOnce(Self, T) -> Self) -> Self {
        match setting {
            Some(value) => method(self, value),
            None => self,
        }
    }
}

impl<B> Given for B {}

pub(super) async fn open_database(config: &Config) -> Result<Database, Error> {
    let follow = config.follow.map(|follow| match follow {
        Follow::Binlog => forebay_sql::Follow::Binlog,
        Follow::Outbox => forebay_sql::Follow::Outbox,
        Follow::None => forebay_sql::Follow::None,
    });
    Database::builder(&config.database)
        .given(follow, |database, follow| database.follow(follow))
        // Twice the limit on loads, so that other work finds a connection under full load.
        .given(config.origin.max_concurrency, |database, limit| {
            database.max_connections((limit.get() * 2).min(10_000))
        })
        .connect()
        .await
}

/// Starts the library with the node's settings.
pub(super) async fn connect(config: &Config, namespace: &str) -> Result<Forebay, Error> {
    let node = settings(config, namespace).given(config.redis.as_deref(), |node, url| node.redis(url));
    node.connect().await.map_err(|error| config.blame(&[], error))
}

/// The node's settings, but for its Redis.
pub(super) fn settings(config: &Config, namespace: &str) -> forebay::Builder {
    Forebay::builder(namespace)
        .given(config.redis_timeout, |node, span| node.redis_timeout(span))
        .given(config.memory, |node, bytes| node.memory(bytes))
        .given(config.max_staleness, |node, span| node.max_staleness(span))
        .given(config.stale_if_error, |node, span| node.stale_if_error(span))
        .given(config.origin.max_concurrency, |node, limit| node.max_concurrency(limit.get()))
        .given(config.origin.max_rate, |node, rate| node.max_rate(rate.get()))
        .given(config.origin.timeout, |node, span| node.timeout(span))
}
