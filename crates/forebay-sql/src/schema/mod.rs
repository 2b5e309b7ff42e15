//! What the database says of its tables.

mod mysql;
mod sqlite;

use forebay::Error;

use crate::Database;
use crate::column::Column;
use crate::value::Value;

/// The table in which write-behind keeps how far each queue has been applied. Its name carries its version.
pub(crate) const WATERMARK_TABLE: &str = "forebay_watermark_v1";

/// A table or a view.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableInfo {
    /// The database that it is in.
    pub schema: String,
    /// Its name, as the database spells it.
    pub name: String,
    /// Its columns, in order.
    pub columns: Vec<Column>,
    /// The sets of columns that no two rows share, the primary key first.
    pub unique_keys: Vec<UniqueKey>,
    /// For a view, its definition. That is empty if the user lacks the grant `SHOW VIEW`.
    pub view: Option<String>,
    /// Its storage engine. Empty for a view, and on SQLite `virtual` or empty.
    pub engine: String,
}

/// A primary key or a unique index.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UniqueKey {
    /// Whether it is the primary key.
    pub primary: bool,
    /// Its columns, in order.
    pub columns: Vec<String>,
}

impl TableInfo {
    /// The columns of the primary key, if there is one.
    pub fn primary_key(&self) -> Option<&[String]> {
        self.unique_keys.iter().find(|key| key.primary).map(|key| key.columns.as_slice())
    }

    /// Finds a column in any letter case, or fails with the names that there are.
    pub(crate) fn column(&self, name: &str) -> Result<&Column, Error> {
        self.place(name).map(|place| &self.columns[place])
    }

    /// As [`column`](Self::column), and gives its index.
    pub(crate) fn place(&self, name: &str) -> Result<usize, Error> {
        self.columns.iter().position(|column| same_name(&column.name, name)).ok_or_else(|| {
            let names = list(self.columns.iter().map(|column| &column.name));
            Error::config(format!("the table {:?} has no column {name:?}; it has: {names}", self.name))
        })
    }
}

impl Database {
    /// Describes every table and view, in order of name.
    pub async fn tables(&self) -> Result<Vec<TableInfo>, Error> {
        let mut tables = Vec::new();
        for name in table_names(self, self.schema()).await? {
            tables.extend(table(self, self.schema(), &name).await?);
        }
        Ok(tables)
    }
}

/// Whether two names are of one column.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// Lists names in an error.
pub(crate) fn list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const SHOWN: usize = 60;
    let names: Vec<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    match names.len() {
        0 => "none".to_owned(),
        1..=SHOWN => names.join(", "),
        all => format!("{} and {} more", names[..SHOWN].join(", "), all - SHOWN),
    }
}

pub(crate) async fn table(database: &Database, schema: &str, name: &str) -> Result<Option<TableInfo>, Error> {
    if database.driver().is_sqlite() {
        sqlite::table(database, name).await
    } else {
        mysql::table(database, schema, name).await
    }
}

/// As [`table`], but a table that is not there is an error that lists those that are.
pub(crate) async fn require(database: &Database, schema: &str, name: &str) -> Result<TableInfo, Error> {
    match table(database, schema, name).await? {
        Some(table) => Ok(table),
        None => Err(Error::config(format!(
            "the table {name:?} does not exist in {schema:?}, or this user may not read it; there are: {}",
            list(table_names(database, schema).await?)
        ))),
    }
}

pub(crate) async fn table_names(database: &Database, schema: &str) -> Result<Vec<String>, Error> {
    let names = if database.driver().is_sqlite() {
        database.select(sqlite::TABLE_NAMES, Vec::new()).await?
    } else {
        database.select(mysql::TABLE_NAMES, vec![schema.into()]).await?
    };
    Ok(names.rows().map(|row| row[0].text().to_owned()).collect())
}

/// The stored functions that a query could call without naming their schema.
pub(crate) async fn stored_functions(database: &Database, schema: &str) -> Result<Vec<String>, Error> {
    if database.driver().is_sqlite() {
        return Ok(Vec::new());
    }
    let names = database.select(mysql::STORED_FUNCTIONS, vec![schema.into()]).await?;
    Ok(names.rows().map(|row| row[0].text().to_owned()).collect())
}

/// Reads, in one statement, something that differs whenever the columns or definitions of `tables` do.
pub(crate) async fn fingerprint(
    database: &Database,
    tables: &[(String, String)],
) -> Result<Vec<Value>, Error> {
    let found = if database.driver().is_sqlite() {
        database.select(sqlite::SCHEMA_VERSION, Vec::new()).await?
    } else {
        mysql::definitions(database, tables).await?
    };
    Ok(found.rows().flatten().cloned().collect())
}

/// Gathers rows of (index, whether it is primary, column) into keys. An index on an expression is left out.
fn unique_keys<'a>(rows: impl Iterator<Item = &'a [Value]>) -> Vec<UniqueKey> {
    let rows: Vec<_> = rows.collect();
    rows.chunk_by(|a, b| a[0] == b[0])
        .filter(|parts| parts.iter().all(|part| part[2] != Value::Null))
        .map(|parts| UniqueKey {
            primary: parts[0][1].count() == 1,
            columns: parts.iter().map(|part| part[2].text().to_owned()).collect(),
        })
        .collect()
}
