//! All that is worked out from a definition and the schema: statements, names of columns, and what to follow.

use forebay::Error;

use super::definition::{Definition, Draft, repeated};
use super::scan::Scan;
use super::target::Target;
use crate::Database;
use crate::column::{Column, ColumnType};
use crate::naming::{Keys, Reader};
use crate::query::{Catalog, Read, Syntax, Template, break_ties, is_limited, reads, refuse_volatile};
use crate::schema::{list, same_name};
use crate::value::Fields;

pub(crate) struct Plan {
    pub(crate) database: Database,
    pub(crate) keys: Keys,
    /// What can be written, if anything.
    pub(crate) target: Option<Target>,
    pub(super) template: Template,
    /// The columns of a statement's result, and which of them hold the key.
    pub(super) names: Vec<String>,
    pub(super) key_at: Vec<usize>,
    pub(super) fields: Fields,
    pub(super) many: bool,
    pub(super) limit: Option<usize>,
    pub(super) scan: Scan,
    /// Empty if nothing is followed.
    pub(super) reads: Vec<Read>,
    tables: Vec<(String, String)>,
}

impl Plan {
    pub(super) async fn new(database: &Database, definition: &Definition) -> Result<Self, Error> {
        let syntax = Syntax::of(database);
        let Draft { mut query, key, hidden, depends, table, totally_ordered } =
            definition.draft(database).await?;
        let catalog = Catalog::load(database, &query, definition.followed).await?;
        if definition.followed {
            refuse_volatile(database, &query, &catalog).await?;
        }
        let columns = database.driver().describe(&query.to_string()).await?;
        let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        check_result(&columns, &names, catalog.hides_expressions())?;
        let key_at: Vec<_> = key.iter().map(|part| find_output(&names, part)).collect::<Result<_, _>>()?;
        let key_columns: Vec<&Column> = key_at.iter().map(|&at| &columns[at]).collect();
        // The server refuses in parentheses whatever does more than read, such as SELECT INTO.
        database.driver().describe(&format!("SELECT 1 FROM ({query}) AS q")).await?;
        let keys = match &table {
            Some(table) => Keys::of_table(database, table, &definition.key).await?,
            None => Keys::new(database, &format!("({query})"), &key_columns).await?,
        };
        let reads = match definition.followed {
            true => reads(database, &query, &catalog, (&key, &keys), &depends).await?,
            false => Vec::new(),
        };
        let needs_order = query.order_by.is_none() && (definition.many || is_limited(&query));
        if let Some(view) = catalog.ordered_view().filter(|_| needs_order) {
            return Err(Error::config(format!(
                "the order of the view {view:?} is not kept: repeat it in the query, or in `order_by`"
            )));
        }
        if !totally_ordered {
            break_ties(syntax, &mut query, &columns[..columns.len() - hidden], definition.many)?;
        }
        let template = Template::new(&catalog, &query, &columns, (&key_at, &keys), definition.many)?;
        if template.is_limited() && definition.limit.is_some() {
            return Err(Error::config("the query has a LIMIT of its own: leave out `limit`"));
        }
        database.driver().describe(&template.batch(1, 1)).await?;
        let writable = table.filter(|table| table.view.is_none() && !definition.many);
        let shown = &names[..names.len() - hidden];
        Ok(Self {
            database: database.clone(),
            target: writable.map(|table| Target::new(syntax, definition, table, shown)).transpose()?,
            scan: Scan::new(&query, &key_columns, &keys),
            fields: Fields::new(shown.to_vec()),
            many: definition.many,
            limit: definition.limit.map(|limit| limit as usize),
            tables: catalog.tables(),
            reads,
            keys,
            template,
            names,
            key_at,
        })
    }
}

fn check_result(columns: &[Column], names: &[String], may_be_computed: bool) -> Result<(), Error> {
    if let Some(name) = repeated(names) {
        return Err(Error::config(format!(
            "two columns are called {name:?}: leave one out, or give it an alias"
        )));
    }
    // The server sends these as bytes or as digits, by the plan that it chose, and does not say which.
    let is_wide_bit = |column: &&Column| column.kind == ColumnType::Bit && column.length > 1;
    match columns.iter().filter(is_wide_bit).find(|column| column.generated || may_be_computed) {
        Some(Column { name, .. }) => Err(Error::config(format!(
            "the column {name:?} is a BIT that is computed or comes through a view or a subquery, which cannot be \
             read reliably: select it as CAST(... AS UNSIGNED)"
        ))),
        None => Ok(()),
    }
}

fn find_output(names: &[String], key: &str) -> Result<usize, Error> {
    names.iter().position(|name| same_name(name, key)).ok_or_else(|| {
        Error::config(format!(
            "the key {key:?} is not a column of the query's result, which has: {}",
            list(names)
        ))
    })
}

/// Plans again after the schema has changed.
pub(crate) struct Planner {
    pub(super) definition: Definition,
    /// What the cache was set up to follow.
    pub(super) followed: Vec<Read>,
}

impl Reader for Planner {
    type Output = Plan;

    async fn read(&self, database: &Database) -> Result<Plan, Error> {
        let plan = Plan::new(database, &self.definition).await?;
        match plan.reads.iter().find(|read| !self.followed.iter().any(|followed| followed.covers(read))) {
            Some(read) => Err(Error::origin(format!(
                "since the schema changed, the cache reads {:?} in a way that is not being followed: restart to \
                 follow it",
                read.table
            ))),
            None => Ok(plan),
        }
    }

    fn tables<'a>(&'a self, plan: &'a Plan) -> &'a [(String, String)] {
        &plan.tables
    }

    fn keys(plan: &Plan) -> &Keys {
        &plan.keys
    }
}
