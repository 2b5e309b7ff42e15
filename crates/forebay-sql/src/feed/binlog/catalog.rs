//! The tables that are followed: those that watches name, and those from which a change can cascade to them.
//!
//! Definitions are read from the server as they are now, so they can be newer than the events being read, and keys
//! taken with them can be wrong. The DDL that made them newer is later in the binlog, and clears. So the one rule is
//! that an ask is not answered before a head that was read after the definitions: see [`Catalog::take_news`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::concern::Concern;
use super::cursor::Cursor;
use super::definition::Definition;
use super::rows::Plan;
use super::statement::{Object, Objects};
use super::table_map;
use crate::feed::Interest;
use crate::feed::session::{Fault, Session};
use crate::feed::touched::Touched;
use crate::feed::watch::{TableWatch, Target, matches};
use crate::{Database, schema};

/// How rows of a table are read.
pub(super) enum Reading {
    Ignore,
    Walk(Plan),
    /// They cannot be walked, so any of them clears these watches.
    Clear(Vec<usize>),
}

pub(super) struct Catalog {
    database: Database,
    watches: Vec<Arc<TableWatch>>,
    /// Whether the server takes table names in any case.
    folds_case: bool,
    /// The tables that watches name or match.
    roots: Objects,
    definitions: BTreeMap<Object, Definition>,
    concerns: BTreeMap<Object, BTreeSet<Concern>>,
    /// Watches that depend on a hidden table, to which anything might cascade.
    blind: BTreeSet<usize>,
    has_news: bool,
    /// What has been logged already.
    warned: BTreeSet<(Object, &'static str)>,
}

impl Catalog {
    pub(super) async fn read(
        database: &Database,
        watches: &[Arc<TableWatch>],
        session: &mut Session,
    ) -> Result<Self, Fault> {
        let folds_case = session.one::<u8>("SELECT @@lower_case_table_names").await? != 0;
        let (roots, definitions, concerns, blind, warned) = Default::default();
        let (database, has_news) = (database.clone(), false);
        let mut catalog = Self {
            database,
            watches: watches.to_vec(),
            folds_case,
            roots,
            definitions,
            concerns,
            blind,
            has_news,
            warned,
        };
        let mut tables = Vec::new();
        for watch in watches {
            for interest in &watch.interests {
                let names = if is_pattern(watch, interest) {
                    schema::table_names(&catalog.database, &interest.schema).await?
                } else {
                    vec![interest.table.clone()]
                };
                tables.extend(names.iter().map(|name| Object::new(&interest.schema, name)));
            }
        }
        tables.iter().for_each(|table| catalog.admit(&catalog.fold(table)));
        catalog.trace(session).await?;
        Ok(catalog)
    }

    /// Whether definitions have changed since the last call.
    pub(super) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = (&Object, &Definition)> {
        self.definitions.iter()
    }

    /// The watches that a statement on `table` may touch. Unless it `cascades`, only those that read the table.
    pub(super) fn watches_of(&self, table: &Object, cascades: bool) -> Vec<usize> {
        let table = self.fold(table);
        let mut watches: Vec<_> = self.interests_in(&table).map(|(watch, _)| watch).collect();
        if cascades {
            watches.extend(self.concerns.get(&table).into_iter().flatten().map(|concern| concern.watch));
            watches.extend(&self.blind);
        }
        watches
    }

    /// The watches that a new, empty table touches. For a rule it changes no row, and for a cache it ends an error.
    pub(super) fn caches_of(&self, table: &Object) -> Vec<usize> {
        let mut watches = self.watches_of(table, false);
        watches.retain(|&watch| matches!(self.watches[watch].target, Target::Cache(_)));
        watches
    }

    pub(super) fn tables_in(&self, schema: &str) -> Objects {
        let schema = self.fold(&Object::new(schema, "")).schema;
        self.definitions.keys().filter(|table| table.schema == schema).cloned().collect()
    }

    /// Reads definitions again after DDL on `tables`.
    pub(super) async fn redefine(&mut self, tables: &Objects, session: &mut Session) -> Result<(), Fault> {
        let mut tables: Objects = tables.iter().map(|table| self.fold(table)).collect();
        tables.iter().for_each(|table| self.admit(table));
        tables.retain(|table| self.roots.contains(table) || self.definitions.contains_key(table));
        if tables.is_empty() {
            return Ok(());
        }
        // A foreign key follows its parent to a new name, so children change too.
        self.definitions.retain(|table, definition| {
            let links = if let Definition::Table(table) = definition { &table.foreign_keys[..] } else { &[] };
            let is_parent =
                |parent: &Object| tables.iter().any(|table| table.name.eq_ignore_ascii_case(&parent.name));
            !tables.contains(table) && !links.iter().any(|link| is_parent(&link.parent))
        });
        self.trace(session).await
    }

    /// Decides how to read a table whose map has not been seen before.
    ///
    /// A table gets a new number after any DDL, even DDL that was kept out of the binlog. So its definition is read
    /// again here, and a difference clears.
    pub(super) async fn reading(
        &mut self,
        mut map: Cursor<'_>,
        session: &mut Session,
        touched: &mut Touched,
    ) -> Result<Reading, Fault> {
        let Some(table) = table_map::table(&mut map).map(|table| self.fold(&table)) else {
            return Ok(Reading::Clear((0..self.watches.len()).collect()));
        };
        self.admit(&table);
        if self.roots.contains(&table) || self.definitions.contains_key(&table) {
            let definition = Definition::read(&table, &self.database, session).await?;
            if self.definitions.get(&table) != Some(&definition) {
                touched.clear(self.watches_of(&table, true));
                self.definitions.insert(table.clone(), definition);
                self.trace(session).await?;
            }
        }
        let blind = self.blind.iter().map(|&watch| Concern::any_cascade(watch));
        let concerns: Vec<_> =
            self.concerns.get(&table).into_iter().flatten().cloned().chain(blind).collect();
        if concerns.is_empty() {
            return Ok(Reading::Ignore);
        }
        let Some(columns) = table_map::columns(map) else {
            let problem = "has a column in an unknown format, so each change to it clears: rebuild it with \
                           ALTER TABLE ... FORCE";
            self.warn(&table, problem);
            return Ok(Reading::Clear(concerns.iter().map(|concern| concern.watch).collect()));
        };
        let known = match self.definitions.get(&table) {
            Some(Definition::Table(known)) if known.is_stored_as(&columns) => Some(known),
            _ => None,
        };
        let takes: Vec<_> = concerns.iter().map(|concern| concern.take(known, &columns)).collect();
        if known.is_some()
            && concerns.iter().zip(&takes).any(|(one, take)| one.has_key() && take.key.is_none())
        {
            let problem = "lacks a key column, or has one that cannot be spelled, such as a float, so each change to \
                           it clears: add the column, or change the cache's key or the rule's pattern";
            self.warn(&table, problem);
        }
        Ok(Reading::Walk(Plan::new(&columns, takes)))
    }

    /// Works out every concern, from the roots up through their foreign keys, reading the definitions that it lacks.
    async fn trace(&mut self, session: &mut Session) -> Result<(), Fault> {
        let direct = |root: &Object| {
            let concerns = self.interests_in(root).map(|(watch, interest)| Concern::direct(watch, interest));
            concerns.map(|concern| (root.clone(), concern)).collect::<Vec<_>>()
        };
        let mut todo: Vec<_> = self.roots.iter().flat_map(direct).collect();
        (self.concerns, self.blind, self.has_news) = (BTreeMap::new(), BTreeSet::new(), true);
        while let Some((table, concern)) = todo.pop() {
            if !self.concerns.entry(table.clone()).or_default().insert(concern.clone()) {
                continue;
            }
            if !self.definitions.contains_key(&table) {
                self.definitions
                    .insert(table.clone(), Definition::read(&table, &self.database, session).await?);
            }
            match &self.definitions[&table] {
                Definition::Table(known) => todo.extend(known.foreign_keys.iter().filter_map(|link| {
                    concern.through(known, link).map(|concern| (self.fold(&link.parent), concern))
                })),
                Definition::Hidden => {
                    self.blind.insert(concern.watch);
                    let problem = "cannot be read, so each update or delete on the server clears what depends on \
                                   it: GRANT SELECT on it, and restart Forebay";
                    self.warn(&table, problem);
                }
                Definition::NoRows => {}
            }
        }
        self.definitions.retain(|table, _| self.concerns.contains_key(table));
        Ok(())
    }

    fn warn(&mut self, table: &Object, problem: &'static str) {
        if self.warned.insert((table.clone(), problem)) {
            tracing::warn!("the table {}.{} {problem}", table.schema, table.name);
        }
    }

    fn admit(&mut self, table: &Object) {
        if self.interests_in(table).next().is_some() {
            self.roots.insert(table.clone());
        }
    }

    fn interests_in(&self, table: &Object) -> impl Iterator<Item = (usize, &Interest)> {
        self.watches.iter().enumerate().flat_map(move |(index, watch)| {
            let names = move |interest: &&Interest| {
                let own = self.fold(&Object::new(&interest.schema, &interest.table));
                own == *table
                    || (is_pattern(watch, interest)
                        && own.schema == table.schema
                        && matches(&own.name, &table.name))
            };
            watch.interests.iter().filter(names).map(move |interest| (index, interest))
        })
    }

    fn fold(&self, table: &Object) -> Object {
        if self.folds_case {
            Object { schema: table.schema.to_lowercase(), name: table.name.to_lowercase() }
        } else {
            table.clone()
        }
    }
}

fn is_pattern(watch: &TableWatch, interest: &Interest) -> bool {
    matches!(watch.target, Target::Rule(_)) && interest.table.contains('*')
}
