//! Runs statements on MySQL, MariaDB or SQLite, and returns their values in one form.

mod mysql;
mod mysql_value;
mod outcome;
#[cfg(feature = "sqlite")]
mod sqlite;
mod transaction;
mod url;

use forebay::Error;

pub(crate) use self::mysql::{Flavor, IS_READ_ONLY, Pool, Primary, identify};
pub(crate) use self::outcome::Failure;
#[cfg(feature = "sqlite")]
pub(crate) use self::sqlite::Sqlite;
pub(crate) use self::transaction::Transaction;
use crate::column::Column;
use crate::value::Value;

pub(crate) enum Driver {
    MySql(Pool),
    #[cfg(feature = "sqlite")]
    Sqlite(Sqlite),
}

/// The rows that a statement returned.
#[derive(Debug, Default)]
pub(crate) struct ResultSet {
    pub(crate) names: Vec<String>,
    values: Vec<Value>,
}

impl ResultSet {
    pub(crate) fn rows(&self) -> std::slice::ChunksExact<'_, Value> {
        self.values.chunks_exact(self.names.len().max(1))
    }
}

impl Driver {
    pub(crate) async fn connect(url: &str, max_connections: usize) -> Result<Self, Error> {
        match url.trim().split_once(':') {
            Some(("mysql" | "mariadb", rest)) if rest.starts_with("//") => {
                Ok(Self::MySql(Pool::new(url::options(&rest[2..])?, max_connections).await?))
            }
            #[cfg(feature = "sqlite")]
            Some(("sqlite", path)) => {
                Ok(Self::Sqlite(Sqlite::new(path.strip_prefix("//").unwrap_or(path), max_connections).await?))
            }
            #[cfg(not(feature = "sqlite"))]
            Some(("sqlite", _)) => Err(Error::config("SQLite needs the feature `sqlite` of forebay-sql")),
            _ => Err(Error::config(
                "the database URL must look like mysql://user:password@host:3306/name or sqlite:path",
            )),
        }
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::MySql(pool) => pool.opts().db_name().unwrap_or_default(),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(sqlite) => sqlite.name(),
        }
    }

    pub(crate) fn mysql(&self) -> Option<&Pool> {
        match self {
            Self::MySql(pool) => Some(pool),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => None,
        }
    }

    pub(crate) fn is_sqlite(&self) -> bool {
        self.mysql().is_none()
    }

    pub(crate) async fn select(&self, sql: &str, params: Vec<Value>) -> Result<ResultSet, Error> {
        forebay::pace().await;
        match self {
            Self::MySql(pool) => pool.select(sql, params).await,
            #[cfg(feature = "sqlite")]
            Self::Sqlite(sqlite) => sqlite.select(sql, params).await,
        }
    }

    /// The columns that a statement would return, without running it. Their collations are not filled in.
    pub(crate) async fn describe(&self, sql: &str) -> Result<Vec<Column>, Error> {
        forebay::pace().await;
        match self {
            Self::MySql(pool) => pool.describe(sql).await,
            #[cfg(feature = "sqlite")]
            Self::Sqlite(sqlite) => sqlite.describe(sql).await,
        }
    }
}

/// Quotes a name. SQLite takes backticks too, and unlike double quotes never mistakes them for a string.
pub(crate) fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// The size that a batch is padded to, so that a few prepared statements serve all batches.
pub(crate) fn padded(count: usize) -> usize {
    if count == 2 { 4 } else { count.next_power_of_two() }
}
