//! A transaction on either driver. One that is dropped is rolled back, and its connection closed.

use forebay::Error;

use super::Driver;
use super::outcome::{Done, Failure};
use crate::value::Value;

pub(crate) enum Transaction<'a> {
    MySql(super::mysql::Transaction<'a>),
    #[cfg(feature = "sqlite")]
    Sqlite(super::sqlite::Transaction<'a>),
}

impl Driver {
    pub(crate) async fn begin(&self) -> Result<Transaction<'_>, Error> {
        Ok(match self {
            Self::MySql(pool) => Transaction::MySql(pool.begin().await?),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(sqlite) => Transaction::Sqlite(sqlite.begin().await?),
        })
    }
}

impl Transaction<'_> {
    pub(crate) async fn run(&mut self, sql: &str, params: Vec<Value>) -> Result<Done, Failure> {
        forebay::pace().await;
        self.send(sql, params).await
    }

    async fn send(&mut self, sql: &str, params: Vec<Value>) -> Result<Done, Failure> {
        match self {
            Self::MySql(transaction) => transaction.run(sql, params).await,
            #[cfg(feature = "sqlite")]
            Self::Sqlite(transaction) => transaction.run(sql, params).await,
        }
    }

    /// Commits if `outcome` is a success, and otherwise rolls back. Neither waits for the rate: locks are held.
    pub(crate) async fn end<T>(mut self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        let ended = self.send(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" }, Vec::new()).await;
        match self {
            _ if ended.is_err() => {}
            Self::MySql(transaction) => transaction.release(),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(transaction) => transaction.release(),
        }
        outcome.and_then(|value| ended.map(|_| value))
    }
}
