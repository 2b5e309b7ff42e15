//! Describes a table, a list or a query, and checks it against the database.

use std::future::IntoFuture;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use forebay::Error;
use futures_util::future::BoxFuture;

use super::Rows;
use super::definition::{Definition, Relation};
use super::plan::{Plan, Planner};
use crate::naming::Live;
use crate::query::Dependency;
use crate::{Database, Follow, feed};

const SET_UP_TIMEOUT: Duration = Duration::from_secs(60);

impl Database {
    /// Starts to describe a source of rows of a table or a view, by default whole and by primary key.
    ///
    /// `V` is [`Json`](crate::Json) or any type that serde can fill from a row; for a list, `Json` or a `Vec`.
    ///
    /// ```no_run
    /// # async fn example(database: forebay_sql::Database) -> Result<(), forebay::Error> {
    /// #[derive(serde::Deserialize)]
    /// struct Order {
    ///     id: u64,
    ///     total: String,
    /// }
    ///
    /// let by_id = database.table::<Order>("orders").await?;
    /// let latest = database.table::<Vec<Order>>("orders").key(["member_id"]).many().order_by("id DESC").limit(20).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn table<V>(&self, name: &str) -> RowsBuilder<V> {
        RowsBuilder::new(self, Relation::Table(name.to_owned()))
    }

    /// Starts to describe a source of the rows of any `SELECT`. With no key its whole result is one list.
    pub fn query<V>(&self, select: &str) -> RowsBuilder<V> {
        RowsBuilder::new(self, Relation::Query(select.to_owned()))
    }
}

/// The description of [`Rows`]. Await it to check it against the database and get the source.
#[must_use]
pub struct RowsBuilder<V> {
    database: Database,
    definition: Definition,
    value: PhantomData<fn() -> V>,
}

fn owned(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    names.into_iter().map(|name| name.as_ref().to_owned()).collect()
}

impl<V> RowsBuilder<V> {
    fn new(database: &Database, relation: Relation) -> Self {
        let definition = Definition::new(relation, database.follow() != Follow::None);
        Self { database: database.clone(), definition, value: PhantomData }
    }

    /// The columns that hold the key: of a table, a unique key unless it is [`many`](Self::many); of a query,
    /// columns of its result.
    pub fn key(mut self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.definition.key = owned(columns);
        self
    }

    /// The columns of a table to load, in this order. A change to any other invalidates nothing.
    pub fn columns(mut self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.definition.columns = Some(owned(columns));
        self
    }

    /// A condition in SQL on a table's rows. The other rows count as missing.
    pub fn filter(mut self, condition: &str) -> Self {
        self.definition.filter = Some(condition.to_owned());
        self
    }

    /// Makes the value a list of all the rows that have the key, which is empty if there are none.
    pub fn many(mut self) -> Self {
        self.definition.many = true;
        self
    }

    /// The order of a list, in SQL.
    pub fn order_by(mut self, order: &str) -> Self {
        self.definition.order_by = Some(order.to_owned());
        self
    }

    /// The most rows in each list.
    pub fn limit(mut self, rows: u64) -> Self {
        self.definition.limit = Some(rows);
        self
    }

    /// Says which columns of a table that the query reads hold the key, so that a change to it invalidates only
    /// the keys of the changed rows. If the query does not bear that out, the change clears the cache.
    pub fn depends(mut self, table: &str, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.definition.depends.push(Dependency { table: table.to_owned(), columns: owned(columns) });
        self
    }

    /// Follows no changes, so that only the TTL bounds staleness. That allows `NOW()` and the like.
    pub fn unfollowed(mut self) -> Self {
        self.definition.followed = false;
        self
    }
}

impl<V: 'static> IntoFuture for RowsBuilder<V> {
    type Output = Result<Rows<V>, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { database, definition, value } = self;
        let build = async move {
            let definition = definition.settle(&database).await?;
            let plan = Plan::new(&database, &definition).await?;
            let (shape, followed, reads) =
                (definition.shape(&database), definition.followed, plan.reads.clone());
            let plan = Arc::new(Live::new(&database, Planner { definition, followed: reads.clone() }, plan));
            let changes = if followed { feed::changes(&database, reads, plan.clone()).await? } else { None };
            Ok(Rows { plan, shape: shape.into(), changes, value })
        };
        let late =
            |_| Error::origin(format!("the database did not describe its tables within {SET_UP_TIMEOUT:?}"));
        Box::pin(async move { tokio::time::timeout(SET_UP_TIMEOUT, build).await.map_err(late)? })
    }
}
