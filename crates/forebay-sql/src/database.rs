//! The handle on a database, from which sources and watches are made.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use forebay::Error;

use crate::collation::Collations;
use crate::driver::{Driver, ResultSet};
use crate::value::Value;

/// Twice the origin's default concurrency, so that naming and the follower find a connection under full load.
const DEFAULT_MAX_CONNECTIONS: usize = 32;

/// How caches learn that the database changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Follow {
    /// From the binlog; on SQLite, from its change counter.
    #[default]
    Binlog,
    /// From a table that the application writes keys to.
    Outbox,
    /// Not at all: only the TTL and calls of `invalidate` bound staleness.
    None,
}

/// A MySQL, MariaDB or SQLite database. Clones share one pool of connections.
#[derive(Clone)]
pub struct Database(Arc<Inner>);

struct Inner {
    driver: Driver,
    follow: Follow,
    collations: Collations,
    has_read_binlog: AtomicBool,
}

/// The settings of a [`Database`].
#[must_use]
pub struct DatabaseBuilder {
    url: String,
    follow: Follow,
    max_connections: usize,
}

impl DatabaseBuilder {
    /// How changes are followed. The default is [`Follow::Binlog`].
    pub fn follow(mut self, follow: Follow) -> Self {
        self.follow = follow;
        self
    }

    /// The most connections that run statements at once. The default is 32.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = count;
        self
    }

    /// Opens the first connection, so that a wrong address or password fails here.
    pub async fn connect(self) -> Result<Database, Error> {
        if !(1..=10_000).contains(&self.max_connections) {
            return Err(Error::config("max_connections must be from 1 to 10000"));
        }
        let driver = Driver::connect(&self.url, self.max_connections).await?;
        Ok(Database(Arc::new(Inner {
            driver,
            follow: self.follow,
            collations: Default::default(),
            has_read_binlog: false.into(),
        })))
    }
}

impl Database {
    /// Connects with default settings to `mysql://user:password@host:port/name` or `sqlite:path`.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::builder(url).connect().await
    }

    /// Starts to describe a connection to `url`.
    pub fn builder(url: &str) -> DatabaseBuilder {
        DatabaseBuilder {
            url: url.to_owned(),
            follow: Follow::default(),
            max_connections: DEFAULT_MAX_CONNECTIONS,
        }
    }

    /// The database's name; for SQLite, the file's name without its extension.
    pub fn name(&self) -> &str {
        self.0.driver.name()
    }

    /// The schema of tables that are named without one.
    pub(crate) fn schema(&self) -> &str {
        if self.driver().is_sqlite() { "main" } else { self.name() }
    }

    pub(crate) fn follow(&self) -> Follow {
        self.0.follow
    }

    pub(crate) fn driver(&self) -> &Driver {
        &self.0.driver
    }

    /// Whether the user has been seen to have the grants for it.
    pub(crate) fn has_read_binlog(&self) -> &AtomicBool {
        &self.0.has_read_binlog
    }

    pub(crate) fn collations(&self) -> &Collations {
        &self.0.collations
    }

    /// Runs a statement that only reads, with a value for each `?`.
    pub(crate) async fn select(&self, sql: &str, params: Vec<Value>) -> Result<ResultSet, Error> {
        self.0.driver.select(sql, params).await
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Database").field(&self.name()).finish()
    }
}
