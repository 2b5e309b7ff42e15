//! A table, a list or a query as the [`Source`] of a cache.

mod builder;
mod definition;
mod load;
mod plan;
mod scan;
mod target;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use forebay::{BoxError, Changes, Error, ErrorKind, Key, Loaded, Naming, Page, Source, Spelling};
use serde::de::DeserializeOwned;

pub use self::builder::RowsBuilder;
pub(crate) use self::plan::Plan;
use self::plan::Planner;
pub(crate) use self::target::Target;
use crate::Database;
use crate::naming::Live;
use crate::query::Syntax;
use crate::value::spell_key;

/// The most rows in one list. A key with more fails by itself.
pub const MAX_LIST_ROWS: usize = 100_000;

/// Loads rows as `V`, for keys of any type. It is made by [`Database::table`] or [`Database::query`].
pub struct Rows<V> {
    pub(crate) plan: Arc<Live<Planner>>,
    shape: Arc<str>,
    pub(crate) changes: Option<Changes>,
    value: PhantomData<fn() -> V>,
}

impl<V> Clone for Rows<V> {
    fn clone(&self) -> Self {
        Self {
            plan: self.plan.clone(),
            shape: self.shape.clone(),
            changes: self.changes.clone(),
            value: PhantomData,
        }
    }
}

impl<V> fmt::Debug for Rows<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rows").field(&self.shape).finish()
    }
}

impl<V> Rows<V> {
    /// How many keys exist. The statement reads them all, and is outside any node's limits.
    pub async fn count_keys(&self) -> Result<u64, Error> {
        let plan = self.plan.current().await?;
        plan.scan.count(&plan.database).await
    }

    /// The tables and views that are followed, each with whether a change to a row invalidates only that row's
    /// keys. Otherwise it clears the cache.
    pub async fn followed_tables(&self) -> Result<Vec<(String, bool)>, Error> {
        Ok(self
            .plan
            .current()
            .await?
            .reads
            .iter()
            .map(|read| (read.table.clone(), read.key.is_some()))
            .collect())
    }
}

impl<K: Key, V: DeserializeOwned + Send + 'static> Source<K> for Rows<V> {
    type Value = V;

    async fn load(&self, keys: &[K]) -> Result<Vec<Loaded<V>>, BoxError> {
        let spelled: Vec<_> = keys.iter().map(|key| key.spell(&mut Spelling::default()).to_owned()).collect();
        let spellings: Vec<_> = spelled.iter().map(String::as_str).collect();
        match self.plan.current().await?.load(&spellings).await {
            // The schema has changed, and the feed has not told of it yet, or there is none.
            Err(cause) if cause.kind() == ErrorKind::Config => self.plan.reset(),
            outcome => return Ok(outcome?),
        }
        Ok(self.plan.current().await?.load(&spellings).await.map_err(Error::origin)?)
    }

    async fn scan(&self, cursor: Option<&str>, limit: usize) -> Result<Page<K>, BoxError> {
        let plan = self.plan.current().await?;
        let Page { keys, cursor } = plan.scan.page(&plan.database, &plan.keys, cursor, limit).await?;
        // A key that `K` cannot hold is one that this cache is never asked for.
        Ok(Page { keys: keys.iter().filter_map(|key| K::parse(key).ok()).collect(), cursor })
    }

    fn shape(&self) -> &str {
        &self.shape
    }

    fn naming(&self) -> Option<Arc<dyn Naming>> {
        Some(self.plan.clone())
    }

    fn changes(&self) -> Option<Changes> {
        self.changes.clone()
    }
}

impl Database {
    /// Runs a `SELECT` of keys, with a column for each part, and spells them. A row with a null is left out.
    pub async fn keys(&self, select: &str) -> Result<Vec<String>, Error> {
        let select = Syntax::of(self).query(select)?.to_string();
        Ok(self.select(&select, Vec::new()).await?.rows().filter_map(spell_key).collect())
    }
}
