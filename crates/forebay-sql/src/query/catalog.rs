//! The tables and views that a query names, and those that the views name.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use forebay::Error;
use sqlparser::ast::{ObjectName, Query, TableFactor, Visit, Visitor};

use super::syntax::{Syntax, name, qualified};
use crate::Database;
use crate::schema::{self, TableInfo, same_name};

/// A schema and a name in it, as a query spells them.
type Spelled = (String, String);

pub(crate) struct Catalog {
    pub(super) syntax: Syntax,
    schema: String,
    pub(super) relations: Vec<Relation>,
    spellings: BTreeMap<Spelled, Option<usize>>,
    has_derived_table: bool,
}

pub(super) struct Relation {
    pub(super) table: TableInfo,
    /// The query of a view.
    pub(super) query: Option<Query>,
}

impl Catalog {
    /// Looks up what `query` names. With `through_views` it also looks inside them, and fails if it cannot.
    pub(crate) async fn load(database: &Database, query: &Query, through_views: bool) -> Result<Self, Error> {
        let (syntax, schema) = (Syntax::of(database), database.schema().to_owned());
        let mut catalog = Self {
            syntax,
            schema,
            relations: Vec::new(),
            spellings: BTreeMap::new(),
            has_derived_table: false,
        };
        let mut names = Names::default();
        let _ = query.visit(&mut names);
        while let Some(object) = names.tables.pop() {
            let spelled = catalog.spelled(&object);
            if catalog.spellings.contains_key(&spelled) {
                continue;
            }
            let (schema, name) = &spelled;
            let table =
                if names.not_tables.iter().any(|other| same_name(other, name)) || same_name(name, "dual") {
                    schema::table(database, schema, name).await?
                } else {
                    Some(schema::require(database, schema, name).await?)
                };
            let index = table.map(|table| catalog.add(table, through_views, &mut names)).transpose()?;
            catalog.spellings.insert(spelled, index);
        }
        catalog.has_derived_table = names.has_derived_table;
        Ok(catalog)
    }

    fn add(&mut self, table: TableInfo, through_views: bool, names: &mut Names) -> Result<usize, Error> {
        if let Some(index) = self.relations.iter().position(|known| known.table == table) {
            return Ok(index);
        }
        let query = match table.view.as_deref().filter(|_| through_views) {
            Some("") => {
                return Err(Error::config(format!(
                    "cannot tell which tables the view {:?} reads: GRANT SHOW VIEW on it to this user",
                    table.name
                )));
            }
            Some(definition) => Some(self.syntax.view(&table.name, definition)?),
            None => None,
        };
        let _ = query.visit(names);
        self.relations.push(Relation { table, query });
        Ok(self.relations.len() - 1)
    }

    /// Each table and view, by schema and name.
    pub(crate) fn tables(&self) -> Vec<(String, String)> {
        self.relations
            .iter()
            .map(|relation| (relation.table.schema.clone(), relation.table.name.clone()))
            .collect()
    }

    /// Whether every `FROM` has only tables: no view, subquery or common table expression.
    pub(super) fn names_only_tables(&self) -> bool {
        let is_table =
            |index: &Option<usize>| index.is_some_and(|index| self.relations[index].table.view.is_none());
        !self.has_derived_table && self.spellings.values().all(is_table)
    }

    /// Whether the server may describe a computed column as a stored one, as MySQL does through a view or a subquery.
    pub(crate) fn hides_expressions(&self) -> bool {
        !self.syntax.mariadb && !self.names_only_tables()
    }

    /// A view that has an `ORDER BY`.
    pub(crate) fn ordered_view(&self) -> Option<&str> {
        let is_ordered = |table: &&TableInfo| {
            let query = table.view.as_deref().and_then(|sql| self.syntax.view(&table.name, sql).ok());
            query.is_some_and(|query| query.order_by.is_some())
        };
        self.relations
            .iter()
            .map(|relation| &relation.table)
            .find(is_ordered)
            .map(|table| table.name.as_str())
    }

    pub(super) fn find(&self, object: &ObjectName) -> Option<usize> {
        *self.spellings.get(&self.spelled(object))?
    }

    /// `query` itself, and the query of each view.
    pub(super) fn queries<'a>(&'a self, query: &'a Query) -> impl Iterator<Item = &'a Query> {
        self.relations.iter().filter_map(|relation| relation.query.as_ref()).chain([query])
    }

    /// MySQL stores a view with the schema of each table spelled out.
    fn spelled(&self, object: &ObjectName) -> Spelled {
        let (schema, name) = qualified(object);
        (schema.unwrap_or_else(|| self.schema.clone()), name)
    }
}

#[derive(Default)]
struct Names {
    tables: Vec<ObjectName>,
    /// The names of common table expressions and table functions.
    not_tables: Vec<String>,
    has_derived_table: bool,
}

impl Visitor for Names {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let defined = query.with.iter().flat_map(|with| &with.cte_tables);
        self.not_tables.extend(defined.map(|cte| name(&cte.alias.name)));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.has_derived_table |= matches!(factor, TableFactor::Derived { .. });
        if let TableFactor::Table { name, args, .. } = factor {
            self.tables.push(name.clone());
            self.not_tables.extend(args.as_ref().map(|_| qualified(name).1));
        }
        ControlFlow::Continue(())
    }
}
