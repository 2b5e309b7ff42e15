//! A table as the [`Sink`] or the [`BatchSink`] of a cache.

mod cell;
mod change;
mod foresee;
mod merge;
mod runs;
mod statements;
mod watermarks;

use std::fmt;
use std::sync::Arc;

use forebay::{
    Advance, BatchSink, BoxError, Document, Error, ErrorKind, Foreseen, Key, Name, Naming, Sink, Spelling,
    Write, Written,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use self::change::{Action, Change, Table, no_row};
use self::merge::merge;
use self::statements::Statements;
use crate::column::ColumnType;
use crate::driver::Failure;
use crate::rows::Plan;
use crate::{Database, Follow, Rows};

/// How often a transaction is run that keeps losing a deadlock.
const ATTEMPTS: usize = 5;

/// Writes the rows of a table, for keys of any type. It is made by [`Rows::sink`].
///
/// A put sets the columns that it names; any other keeps its value, or in a new row takes its default. Only the
/// cache's `columns` can be written, and only rows within its `where`.
pub struct TableSink<V> {
    rows: Rows<V>,
    database: Database,
    counters: Arc<[String]>,
}

impl<V> Rows<V> {
    /// The sink that writes these rows. `counters` are the columns that an increment may add to.
    pub async fn sink(&self, counters: &[&str]) -> Result<TableSink<V>, Error> {
        let plan = self.plan.current().await?;
        let counters = counters.iter().map(|&name| name.to_owned()).collect();
        let sink = TableSink { rows: self.clone(), database: plan.database.clone(), counters };
        let table = sink.table(&plan)?;
        for name in &*sink.counters {
            let place = table.place(name).map_err(|cause| Error::config(format!("`counters`: {cause}")))?;
            let column = table.slot(place).column;
            if column.kind != ColumnType::Integer || column.generated || table.is_contested(place) {
                return Err(Error::config(format!(
                    "the column {name:?} cannot be in `counters`: it must hold integers, and be neither generated \
                     nor in a unique key"
                )));
            }
        }
        Ok(sink)
    }
}

impl<V> TableSink<V> {
    /// The fields for an update, from each column's value as text. For a JSON column that is the document.
    pub async fn fields_from_text(&self, fields: &[(String, String)]) -> Result<Document, Error> {
        let plan = self.rows.plan.current().await?;
        let table = self.table(&plan)?;
        let mut members = std::collections::BTreeMap::new();
        for (name, text) in fields {
            let place = table.place(name)?;
            let inline = table.slot(place).column.kind == ColumnType::Json;
            let json = if inline { RawValue::from_string(text.clone()) } else { to_raw_value(text) };
            let json =
                json.map_err(|cause| Error::invalid(format!("the column {name:?} takes JSON: {cause}")))?;
            members.insert(table.name(place), json);
        }
        Document::new(&members)
    }

    fn table<'a>(&'a self, plan: &'a Plan) -> Result<Table<'a>, Error> {
        let target = plan.target.as_ref().ok_or_else(|| {
            Error::config(
                "only a cache of a table's single rows can be written: not a list, a query or a view",
            )
        })?;
        Ok(Table {
            target,
            keys: &plan.keys,
            counters: &self.counters,
            sqlite: self.database.driver().is_sqlite(),
        })
    }
}

/// What one transaction is to do.
#[derive(Clone, Copy)]
struct Job<'a> {
    writes: &'a [(String, &'a Write)],
    advance: Option<Advance<'a>>,
}

impl<V: Serialize + DeserializeOwned> TableSink<V> {
    /// `None` if the watermark was not where it was expected.
    async fn run(&self, job: Job<'_>) -> Result<Option<Written>, Error> {
        let mut replanned = false;
        for _ in 1..ATTEMPTS {
            match self.attempt(job).await {
                Err(Failure::Deadlock(_)) => {}
                // The schema may have changed, and a write that another node has checked must not be set aside for that.
                Err(Failure::Other(cause))
                    if !replanned
                        && (cause.kind() == ErrorKind::Config
                            || cause.kind() == ErrorKind::Invalid && job.advance.is_some()) =>
                {
                    self.rows.plan.reset();
                    replanned = true;
                }
                outcome => return Ok(outcome?),
            }
        }
        Ok(self.attempt(job).await?)
    }

    async fn attempt(&self, job: Job<'_>) -> Result<Option<Written>, Failure> {
        let plan = self.rows.plan.current().await?;
        let table = self.table(&plan)?;
        let changes = self.changes(table, job.writes).await?;
        let mut transaction = self.database.driver().begin().await?;
        let outcome = async {
            let Some(advance) = job.advance else {
                let mut statements = Statements { table, transaction: &mut transaction };
                return Ok(Some(match changes.first() {
                    Some((_, change)) => statements.make_and_tell(change).await?,
                    None => Written { deleted: Some(false), counter: None },
                }));
            };
            if !watermarks::advance(&mut transaction, advance).await? {
                return Ok(None);
            }
            let (merged, mut statements) =
                (merge(table, changes), Statements { table, transaction: &mut transaction });
            statements.make_all(&merged.in_order).await?;
            statements.add(&merged.sums).await.map(|()| Some(Written::default()))
        };
        let outcome = outcome.await;
        transaction.end(outcome).await
    }

    /// Leaves out the delete of a key that no row can have.
    async fn changes(
        &self,
        table: Table<'_>,
        writes: &[(String, &Write)],
    ) -> Result<Vec<(Name, Change)>, Error> {
        let spellings: Vec<&str> = writes.iter().map(|(key, _)| key.as_str()).collect();
        let mut changes = Vec::with_capacity(writes.len());
        for ((key, write), resolved) in writes.iter().zip(table.keys.resolve(&spellings).await?) {
            match (resolved?, write) {
                (resolved, _) if resolved.possible => {
                    changes.push((resolved.name, table.change::<V>(key, write).await?))
                }
                (_, Write::Delete) => {}
                (_, Write::Put(_)) => return Err(Error::invalid("the key does not fit its column")),
                _ => return Err(no_row()),
            }
        }
        Ok(changes)
    }
}

fn spelled(key: &impl Key) -> String {
    key.spell(&mut Spelling::default()).to_owned()
}

impl<K: Key, V: Serialize + DeserializeOwned + 'static> Sink<K> for TableSink<V> {
    async fn write(&self, key: &K, write: &Write) -> Result<Written, BoxError> {
        Ok(self.run(Job { writes: &[(spelled(key), write)], advance: None }).await?.unwrap_or_default())
    }

    fn is_followed(&self) -> bool {
        self.rows.changes.is_some() && self.database.follow() == Follow::Binlog
    }
}

impl<K: Key, V: Serialize + DeserializeOwned + PartialEq + Send + Sync + 'static> BatchSink<K>
    for TableSink<V>
{
    type Value = V;

    async fn prepare(&self) -> Result<(), BoxError> {
        let plan = self.rows.plan.current().await?;
        let table = &self.table(&plan)?.target.table;
        if !["", "InnoDB", "ROCKSDB"].contains(&table.engine.as_str()) {
            let (name, engine) = (&table.name, &table.engine);
            let message =
                format!("write-behind needs transactions, and {name:?} is a {engine} table: use InnoDB");
            return Err(Error::config(message).into());
        }
        Ok(watermarks::create(&self.database).await?)
    }

    async fn check(&self, key: &K, write: &Write) -> Result<(), BoxError> {
        let plan = self.rows.plan.current().await?;
        let table = self.table(&plan)?;
        let Change { key, action } = table.change::<V>(&spelled(key), write).await?;
        if let Action::Put(_) = action {
            table
                .target
                .key
                .iter()
                .zip(&key)
                .try_for_each(|(&place, part)| table.slot(place).check_key(part))?;
        }
        Ok(())
    }

    async fn watermark(&self, queue: &str) -> Result<u64, BoxError> {
        Ok(watermarks::read(&self.database, queue).await?)
    }

    async fn apply(&self, advance: Advance<'_>, writes: &[(K, &Write)]) -> Result<bool, BoxError> {
        let writes: Vec<_> = writes.iter().map(|(key, write)| (spelled(key), *write)).collect();
        Ok(self.run(Job { writes: &writes, advance: Some(advance) }).await?.is_some())
    }

    async fn foresee(&self, key: &K, stored: Option<&V>, writes: &[&Write]) -> Foreseen<V> {
        let foreseen = async {
            let (plan, key) = (self.rows.plan.current().await.ok()?, spelled(key));
            let (table, mut changes) = (self.table(&plan).ok()?, Vec::with_capacity(writes.len()));
            for write in writes {
                changes.push(table.change::<V>(&key, write).await.ok()?);
            }
            foresee::foresee(table, stored, &changes)
        };
        foreseen.await.map_or(Foreseen::Unknown, |row| row.map_or(Foreseen::Missing, Foreseen::Found))
    }
}

impl<V> Clone for TableSink<V> {
    fn clone(&self) -> Self {
        Self { rows: self.rows.clone(), database: self.database.clone(), counters: self.counters.clone() }
    }
}

impl<V> fmt::Debug for TableSink<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TableSink").field(&self.rows).finish()
    }
}
