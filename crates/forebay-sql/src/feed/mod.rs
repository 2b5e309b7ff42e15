//! Feeds: how a database tells of its changes. Tables, lists, queries and evict rules all follow through one kind of
//! [`watch`], on whichever feed the database was set up with.

mod binlog;
mod checkup;
mod finding;
mod outbox;
mod session;
#[cfg(feature = "sqlite")]
mod sqlite;
mod touched;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use forebay::{Changes, Error, Feed, Naming};

use self::binlog::Binlog;
#[cfg(any(test, fuzzing))]
pub(crate) use self::binlog::fuzz;
pub use self::finding::{Finding, Severity};
use self::outbox::Outbox;
pub use self::outbox::OutboxEntry;
use self::session::Server;
pub use self::watch::Resolve;
use self::watch::{Interest, TableWatch, Target};
use crate::driver::Driver;
use crate::{Database, Follow, naming, schema};

impl Database {
    /// The changes to `table`, named by the columns in `key`, for a cache with its own loader. Give them to
    /// `invalidated_by`. A table in another schema is `schema.table`.
    pub async fn changes(
        &self,
        table: &str,
        key: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Changes, Error> {
        let interest = self.interest(table, key).await?;
        let key = interest.key.as_deref().unwrap_or_default();
        let naming = naming::of_columns(self, &interest.schema, &interest.table, key).await?;
        changes(self, vec![interest], naming).await?.ok_or_else(unfollowed)
    }

    /// The changes to every table that matches `tables`, in which `*` is any text, including tables made later.
    /// `resolver` turns the values that `columns` had and have into names.
    pub async fn changed_rows(
        &self,
        tables: &str,
        columns: impl IntoIterator<Item = impl Into<String>>,
        resolver: Arc<dyn Resolve>,
    ) -> Result<Changes, Error> {
        let interest = self.interest(tables, columns).await?;
        follow(self, TableWatch::new(vec![interest], Target::Rule(resolver))).await?.ok_or_else(unfollowed)
    }

    /// Checks that changes can be followed in the chosen way. Each fault here also fails start-up.
    pub async fn findings(&self) -> Result<Vec<Finding>, Error> {
        Ok(match (self.driver().mysql().map(Server::of), self.follow()) {
            (Some(server), Follow::Binlog) => Binlog::new(self, server).findings().await?,
            (Some(server), Follow::Outbox) => Outbox::new(self.schema(), server).findings().await?,
            _ => Vec::new(),
        })
    }

    /// Checks that the table has the columns. Of a pattern, it checks the tables that match now.
    async fn interest(
        &self,
        table: &str,
        key: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Interest, Error> {
        let key: Vec<String> = key.into_iter().map(Into::into).collect();
        for info in self.matching_tables(table).await? {
            key.iter().try_for_each(|column| info.column(column).map(drop))?;
        }
        let (schema, table) = self.qualified(table);
        Ok(Interest { schema: schema.to_owned(), table: table.to_owned(), key: Some(key), columns: None })
    }

    /// The table, which must be there and be no view; or all that match, if its name has a `*`.
    pub(crate) async fn matching_tables(&self, table: &str) -> Result<Vec<schema::TableInfo>, Error> {
        let (schema, table) = self.qualified(table);
        let mut names = vec![table.to_owned()];
        if table.contains('*') {
            names = schema::table_names(self, schema).await?;
            names.retain(|name| watch::matches(table, name));
        }
        let mut tables = Vec::new();
        for name in &names {
            let info = schema::require(self, schema, name).await?;
            if info.view.is_some() && !table.contains('*') {
                return Err(Error::config(format!(
                    "{name:?} is a view, which has no rows to follow: name a table"
                )));
            }
            tables.push(info);
        }
        Ok(tables)
    }

    fn qualified<'a>(&'a self, table: &'a str) -> (&'a str, &'a str) {
        table.split_once('.').unwrap_or((self.schema(), table))
    }
}

/// The changes that concern one cache, or `None` if the database is not followed. Fails if it cannot be.
pub(crate) async fn changes(
    database: &Database,
    interests: Vec<Interest>,
    naming: Arc<dyn Naming>,
) -> Result<Option<Changes>, Error> {
    follow(database, TableWatch::new(interests, Target::Cache(naming))).await
}

async fn follow(database: &Database, watch: TableWatch) -> Result<Option<Changes>, Error> {
    let watch = Arc::new(watch);
    let feed: Arc<dyn Feed> = match (database.driver(), database.follow()) {
        (_, Follow::None) => return Ok(None),
        (Driver::MySql(pool), Follow::Binlog) => {
            let binlog = Binlog::new(database, Server::of(pool));
            binlog.check(&watch).await?;
            Arc::new(binlog)
        }
        (Driver::MySql(pool), Follow::Outbox) => {
            let outbox = Outbox::new(database.schema(), Server::of(pool));
            outbox.connect().await?;
            Arc::new(outbox)
        }
        #[cfg(feature = "sqlite")]
        (Driver::Sqlite(sqlite), Follow::Binlog) => Arc::new(sqlite::SqliteFeed::new(sqlite)),
        #[cfg(feature = "sqlite")]
        (Driver::Sqlite(_), Follow::Outbox) => {
            return Err(Error::config(
                "SQLite has no outbox, and is followed without one: leave `follow` unset",
            ));
        }
    };
    Ok(Some(Changes { feed, watch }))
}

fn unfollowed() -> Error {
    Error::config("this database was opened with follow = \"none\", so it tells of no changes")
}

/// Waits between two polls, or until someone asks.
async fn pause(asks: &mut tokio::sync::watch::Receiver<u64>, span: Duration) {
    tokio::select! {
        Ok(()) = asks.changed() => {}
        () = tokio::time::sleep(span) => {}
    }
}
