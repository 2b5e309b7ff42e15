//! What a cache must hear of: for each table that its query reads, the columns that matter and those that hold
//! the key.

use forebay::Error;
use sqlparser::ast::Query;
use sqlparser::tokenizer::Token;

use super::Catalog;
use super::mentions::Mentions;
use super::pins::{Pins, pinned};
use crate::Database;
use crate::naming::Keys;
use crate::schema::{TableInfo, list};

/// The user's word that these columns of a table hold the key.
#[derive(Clone, Debug)]
pub(crate) struct Dependency {
    pub(crate) table: String,
    pub(crate) columns: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Read {
    pub(crate) schema: String,
    pub(crate) table: String,
    /// The columns that hold the key. With `None`, any change clears the cache.
    pub(crate) key: Option<Vec<String>>,
    /// The columns that matter, or `None` for all.
    pub(crate) columns: Option<Vec<String>>,
}

impl Read {
    /// Whether following this tells of every change that following `other` would.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let columns = match (&self.columns, &other.columns) {
            (Some(own), Some(others)) => others.iter().all(|column| own.contains(column)),
            (own, _) => own.is_none(),
        };
        (&self.schema, &self.table) == (&other.schema, &other.table)
            && (self.key.is_none() || self.key == other.key)
            && columns
    }
}

/// `key` names the columns of the result that hold the key, and `keys` describes them.
pub(crate) async fn reads(
    database: &Database,
    query: &Query,
    catalog: &Catalog,
    (key, keys): (&[String], &Keys),
    depends: &[Dependency],
) -> Result<Vec<Read>, Error> {
    let mentions = Mentions::of(query, catalog)?;
    let claims = claims(catalog, key, depends)?;
    let through_view =
        claims.iter().zip(&catalog.relations).any(|(claim, of)| claim.is_some() && of.query.is_some());
    let provable = is_provable(query, catalog, &mentions)?;
    let pins = pinned(query, key, catalog);
    let mut reads = Vec::new();
    for (index, table) in catalog.relations.iter().map(|relation| &relation.table).enumerate() {
        let claim = claims[index].as_deref();
        let pins = pins[index].as_deref().filter(|_| provable && (claim.is_some() || through_view));
        let mut exact = pins.and_then(|pins| key_columns(table, pins, key.len(), claim));
        if let Some(columns) = &exact
            && !compares_like(database, table, columns, keys).await?
        {
            exact = None;
        }
        if exact.is_none() && claim.is_some() && table.view.is_none() {
            tracing::warn!(
                table = table.name,
                "any change to this table clears the cache: the query does not show that only its rows with a key's \
                 value in the given columns, of the same type and collation, affect that key"
            );
        }
        let (schema, table) = (table.schema.clone(), table.name.clone());
        reads.push(Read { schema, table, key: exact, columns: mentions.columns(index) });
    }
    Ok(reads)
}

/// Checks `depends`, and gives the columns that it names for each relation of the catalog.
fn claims(
    catalog: &Catalog,
    key: &[String],
    depends: &[Dependency],
) -> Result<Vec<Option<Vec<String>>>, Error> {
    let mut claims = vec![None; catalog.relations.len()];
    let tables = || catalog.relations.iter().map(|relation| &relation.table);
    for Dependency { table: wanted, columns } in depends {
        let is_wanted = |table: &TableInfo| {
            *wanted == table.name || *wanted == format!("{}.{}", table.schema, table.name)
        };
        let Some((index, table)) = tables().enumerate().find(|(_, table)| is_wanted(table)) else {
            let read = list(tables().map(|table| &table.name));
            return Err(Error::config(format!(
                "`depends` names {wanted:?}, but the query reads only: {read}"
            )));
        };
        if columns.len() != key.len() || key.is_empty() {
            return Err(Error::config(format!(
                "`depends` gives {} columns of {wanted:?} for a key of {}: give one for each column of `key`",
                columns.len(),
                key.len()
            )));
        }
        let spelled = columns.iter().map(|column| Ok(table.column(column)?.name.clone()));
        claims[index] = Some(spelled.collect::<Result<_, Error>>()?);
    }
    Ok(claims)
}

/// The parser binds `XOR` and `||` tighter than MySQL does, and full-text relevance depends on the whole table.
fn is_provable(query: &Query, catalog: &Catalog, mentions: &Mentions<'_>) -> Result<bool, Error> {
    let mut provable = !["xor", "match"].iter().any(|word| mentions.has(word));
    for query in catalog.queries(query).filter(|_| !catalog.syntax.sqlite) {
        provable &= !catalog.syntax.tokens(query)?.contains(&Token::StringConcat);
    }
    Ok(provable)
}

/// For each part of the key, a column that is pinned to it: the one claimed, if there is a claim.
fn key_columns(
    table: &TableInfo,
    pins: &[Pins],
    parts: usize,
    claim: Option<&[String]>,
) -> Option<Vec<String>> {
    let of_part = |part: usize| {
        let mut pinned = table.columns.iter().zip(pins).filter(|(_, pins)| *pins >> part & 1 == 1);
        pinned
            .find(|(column, _)| claim.is_none_or(|claim| claim[part] == column.name))
            .map(|(c, _)| c.name.clone())
    };
    (0..parts).map(of_part).collect()
}

/// The follower names a changed row's values as it would the key's, which is right only if they compare alike.
async fn compares_like(
    database: &Database,
    table: &TableInfo,
    columns: &[String],
    keys: &Keys,
) -> Result<bool, Error> {
    match Keys::of_table(database, table, columns).await {
        Ok(own) => Ok(own.compares_like(keys)),
        Err(cause) if cause.kind() == forebay::ErrorKind::Config => Ok(false),
        Err(cause) => Err(cause),
    }
}
