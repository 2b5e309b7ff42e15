//! What the user asked for. A table is turned into a query, so that both are planned and followed by one path.

use forebay::Error;
use sqlparser::ast::{OrderByExpr, Query};

use super::MAX_LIST_ROWS;
use crate::Database;
use crate::driver::quote;
use crate::query::{Dependency, Syntax, column_of, order_by};
use crate::schema::{self, TableInfo, list, same_name};

/// The most columns in an index of MySQL.
const MAX_KEY_COLUMNS: usize = 16;
/// Changes when the same definition and data would be rendered or named differently.
const SHAPE_VERSION: u32 = 1;

pub(super) enum Relation {
    Table(String),
    Query(String),
}

pub(super) struct Definition {
    pub(super) relation: Relation,
    pub(super) key: Vec<String>,
    pub(super) columns: Option<Vec<String>>,
    pub(super) filter: Option<String>,
    pub(super) many: bool,
    pub(super) order_by: Option<String>,
    pub(super) limit: Option<u64>,
    pub(super) depends: Vec<Dependency>,
    pub(super) followed: bool,
}

/// A definition as a query, under the schema of the moment.
pub(super) struct Draft {
    pub(super) query: Query,
    /// The columns of the result that hold the key.
    pub(super) key: Vec<String>,
    /// How many columns at the end of the result are there only to hold the key.
    pub(super) hidden: usize,
    pub(super) depends: Vec<Dependency>,
    /// The table, if the definition is of one.
    pub(super) table: Option<TableInfo>,
    /// Whether the query's order leaves no ties.
    pub(super) totally_ordered: bool,
}

impl Definition {
    pub(super) fn new(relation: Relation, followed: bool) -> Self {
        let (key, depends) = (Vec::new(), Vec::new());
        Self {
            relation,
            key,
            columns: None,
            filter: None,
            many: false,
            order_by: None,
            limit: None,
            depends,
            followed,
        }
    }

    /// Fills in the defaults, which later changes to the schema must not move, and checks that the settings agree.
    pub(super) async fn settle(mut self, database: &Database) -> Result<Self, Error> {
        match &self.relation {
            Relation::Table(name) if self.key.is_empty() => {
                let table = find_table(database, name).await?;
                let primary = table.primary_key().filter(|_| !self.many);
                self.key = primary.ok_or_else(|| no_key(&table, self.many))?.to_vec();
            }
            Relation::Query(_) if self.columns.is_some() || self.filter.is_some() => {
                return Err(Error::config("`columns` and `where` are for a table: write them in the query"));
            }
            Relation::Query(_) => self.many |= self.key.is_empty(),
            Relation::Table(_) => {}
        }
        if !self.many && (self.order_by.is_some() || self.limit.is_some()) {
            return Err(Error::config("`order_by` and `limit` are for a list: set `many` too"));
        }
        if self.limit.is_some_and(|limit| !(1..=MAX_LIST_ROWS as u64).contains(&limit)) {
            return Err(Error::config(format!("`limit` must be from 1 to {MAX_LIST_ROWS}")));
        }
        if self.key.len() > MAX_KEY_COLUMNS || repeated(&self.key).is_some() {
            return Err(Error::config(format!(
                "`key` must name at most {MAX_KEY_COLUMNS} columns, each once"
            )));
        }
        if self.columns.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::config("`columns` is empty: leave it out to load all columns"));
        }
        Ok(self)
    }

    pub(super) fn shape(&self, database: &Database) -> String {
        let (kind, text) = match &self.relation {
            Relation::Table(name) => ("table", name),
            Relation::Query(select) => ("query", select),
        };
        let Self { key, columns, filter, many, order_by, limit, .. } = self;
        serde_json::json!([
            SHAPE_VERSION,
            database.name(),
            kind,
            text,
            key,
            columns,
            filter,
            many,
            order_by,
            limit
        ])
        .to_string()
    }

    pub(super) async fn draft(&self, database: &Database) -> Result<Draft, Error> {
        let syntax = Syntax::of(database);
        match &self.relation {
            Relation::Table(name) => self.draft_table(syntax, find_table(database, name).await?),
            Relation::Query(select) => {
                let (mut query, key, depends) =
                    (syntax.query(select)?, self.key.clone(), self.depends.clone());
                if let Some(order) = &self.order_by {
                    order_by(&mut query, syntax.order(order)?)?;
                }
                Ok(Draft { query, key, hidden: 0, depends, table: None, totally_ordered: false })
            }
        }
    }

    fn draft_table(&self, syntax: Syntax, table: TableInfo) -> Result<Draft, Error> {
        let spelled = |names: &[String]| -> Result<Vec<String>, Error> {
            names.iter().map(|name| Ok(table.column(name)?.name.clone())).collect()
        };
        let columns = spelled(&self.key)?;
        let is_unique =
            table.unique_keys.iter().any(|unique| unique.columns.iter().all(|part| columns.contains(part)));
        if !self.many && !is_unique && table.view.is_none() {
            return Err(Error::config(format!(
                "the key ({}) of {:?} is not unique: set `many` to cache lists, or use one of its unique keys: {}",
                columns.join(", "),
                table.name,
                unique_keys(&table)
            )));
        }
        let shown = self.columns.as_deref().map(spelled).transpose()?;
        let mut selected =
            shown.as_ref().map_or(vec!["*".to_owned()], |shown| shown.iter().map(|c| quote(c)).collect());
        let (mut key, mut hidden) = (columns.clone(), 0);
        for part in &mut key {
            if !shown.as_ref().map_or(!table.column(part)?.invisible, |shown| shown.contains(part)) {
                hidden += 1;
                let alias = format!("forebay_key_{hidden}");
                selected.push(format!("{} AS {alias}", quote(&std::mem::replace(part, alias.clone()))));
            }
        }
        let mut sql =
            format!("SELECT {} FROM {}.{}", selected.join(", "), quote(&table.schema), quote(&table.name));
        if let Some(filter) = &self.filter {
            sql += &format!(" WHERE {}", syntax.condition(filter)?);
        }
        let own_order =
            self.order_by.as_deref().map(|order| syntax.order(order)).transpose()?.unwrap_or_default();
        let (order, totally_ordered) = total_order(&table, &own_order);
        if self.many && !order.is_empty() {
            sql += &format!(" ORDER BY {}", order.join(", "));
        }
        let own = Dependency { table: format!("{}.{}", table.schema, table.name), columns };
        let depends = [own].into_iter().chain(self.depends.iter().cloned()).collect();
        Ok(Draft { query: syntax.query(&sql)?, key, hidden, depends, table: Some(table), totally_ordered })
    }
}

/// The user's order and then, if there is one, a key that every row has. That goes in the direction of the last
/// term, as an index that is read backwards would give it.
fn total_order(table: &TableInfo, own: &[OrderByExpr]) -> (Vec<String>, bool) {
    let never_null = |name: &String| table.column(name).is_ok_and(|column| !column.nullable);
    let identity = table.unique_keys.iter().find(|unique| unique.columns.iter().all(never_null));
    let direction = own.last().map(|term| term.options.to_string()).unwrap_or_default();
    let is_used =
        |name: &&String| own.iter().any(|term| column_of(&term.expr).is_some_and(|c| same_name(&c.1, name)));
    let rest = identity.iter().flat_map(|unique| &unique.columns).filter(|name| !is_used(name));
    let terms =
        own.iter().map(ToString::to_string).chain(rest.map(|name| format!("{}{direction}", quote(name))));
    (terms.collect(), identity.is_some())
}

/// `name` is a table of the default schema or, failing that, `schema.table`.
async fn find_table(database: &Database, name: &str) -> Result<TableInfo, Error> {
    let qualified = name.split_once('.').filter(|(schema, name)| !schema.is_empty() && !name.is_empty());
    match (schema::table(database, database.schema(), name).await?, qualified) {
        (Some(table), _) => Ok(table),
        (None, Some((schema, name))) => schema::require(database, schema, name).await,
        (None, None) => schema::require(database, database.schema(), name).await,
    }
}

fn no_key(table: &TableInfo, many: bool) -> Error {
    let name = &table.name;
    if many {
        return Error::config(format!("a list of {name:?} needs a `key`: the column that its rows share"));
    }
    Error::config(format!(
        "{name:?} has no primary key: set `key`. Its unique keys are: {}",
        unique_keys(table)
    ))
}

fn unique_keys(table: &TableInfo) -> String {
    list(table.unique_keys.iter().map(|unique| format!("({})", unique.columns.join(", "))))
}

pub(super) fn repeated(names: &[String]) -> Option<&String> {
    let mut seen = std::collections::HashSet::new();
    names.iter().find(|name| !seen.insert(name.to_lowercase()))
}
