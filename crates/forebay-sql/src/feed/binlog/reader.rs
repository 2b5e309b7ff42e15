//! Turns events into what their transactions touch.

use std::sync::Arc;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::{Catalog, Reading};
use super::cursor::Cursor;
use super::event::{Event, Query, Rows};
use super::position::{Place, Prepared};
use super::programs::Programs;
use super::statement::{Objects, Statement, Write};
use super::transactions::Transactions;
use crate::feed::session::{Fault, Session};
use crate::feed::watch::TableWatch;

/// How many table maps are remembered from one transaction to the next.
const MAX_MAPS: usize = 10_000;

pub(super) struct Reader {
    pub catalog: Catalog,
    pub programs: Programs,
    pub transactions: Transactions,
    /// By table number: the map, and how to read the table's rows.
    maps: HashMap<u64, (Vec<u8>, Reading)>,
    /// Whether `maps` was made under older definitions. It lasts to the end of the transaction all the same.
    maps_are_old: bool,
    has_news: bool,
    /// The end of the event before the one being read.
    last: Place,
}

impl Reader {
    pub(super) fn new(catalog: Catalog, watches: &[Arc<TableWatch>], prepared: &Prepared) -> Self {
        let digests = watches.iter().map(|watch| xxh3_64(forebay::Watch::id(&**watch).as_bytes())).collect();
        let (programs, maps, last) = Default::default();
        let transactions = Transactions::new(digests, prepared);
        Self { catalog, programs, transactions, maps, maps_are_old: false, has_news: false, last }
    }

    /// Whether definitions have changed since the last call.
    pub(super) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Takes in an event that ends at `end`.
    pub(super) async fn read(
        &mut self,
        event: Event<'_>,
        end: Place,
        session: &mut Session,
    ) -> Result<(), Fault> {
        match event {
            Event::Start { id, begins } => {
                self.transactions.commit(self.last);
                self.transactions.start(id);
                if begins {
                    self.transactions.begin();
                }
            }
            Event::TableMap { table, map } if self.maps.get(&table).is_none_or(|known| known.0 != map) => {
                let touched = &mut self.transactions.open;
                let reading = Box::pin(self.catalog.reading(Cursor(map), session, touched)).await?;
                self.maps.insert(table, (map.to_vec(), reading));
            }
            Event::Rows(rows) => self.rows(&rows),
            Event::Begin => self.transactions.begin(),
            Event::Query(query) => Box::pin(self.query(&query, end, session)).await?,
            Event::Commit => self.transactions.commit(end),
            Event::Prepare(xid) => self.transactions.prepare(xid),
            // Neither comes inside a transaction, so the last one ended in a way that was not understood.
            Event::Heartbeat | Event::Rotate(_) => self.transactions.commit(self.last),
            // The server may have restarted, and then it gives out the same table numbers again.
            Event::Format => self.maps.clear(),
            Event::Unreadable => {
                self.unknown("an event", end);
                self.transactions.end_statement(end);
            }
            Event::TableMap { .. } | Event::Payload(_) | Event::Harmless => {}
        }
        self.last = end;
        if self.catalog.take_news() {
            (self.has_news, self.maps_are_old) = (true, true);
        }
        if self.transactions.is_between() && (self.maps_are_old || self.maps.len() > MAX_MAPS) {
            self.maps.clear();
            self.maps_are_old = false;
        }
        Ok(())
    }

    fn rows(&mut self, rows: &Rows<'_>) {
        let touched = &mut self.transactions.open;
        match self.maps.get(&rows.table).map(|(_, reading)| reading) {
            Some(Reading::Ignore) => {}
            Some(Reading::Walk(plan)) => plan.walk(rows, touched),
            Some(Reading::Clear(watches)) => touched.clear(watches.iter().copied()),
            // An event with no rows and no table only marks the end of a statement.
            None if rows.images.is_empty() => {}
            None => self.unknown("a row event", self.last),
        }
    }

    async fn query(&mut self, query: &Query<'_>, end: Place, session: &mut Session) -> Result<(), Fault> {
        match Statement::classify(&query.text, &query.schema, query.dialect) {
            Statement::Begin => self.transactions.begin(),
            Statement::End => self.transactions.commit(end),
            Statement::XaCommit(xid) => self.transactions.commit_prepared(xid),
            Statement::XaRollback(xid) => self.transactions.roll_back_prepared(xid),
            Statement::Harmless => {}
            change => self.change(change, end, session).await?,
        }
        self.transactions.end_statement(end);
        Ok(())
    }

    async fn change(&mut self, statement: Statement, end: Place, session: &mut Session) -> Result<(), Fault> {
        let (tables, removes) = match statement {
            Statement::Write(write) => return self.write(&write, session).await,
            Statement::Truncate(tables) => {
                self.clear(&tables, false);
                return Ok(());
            }
            Statement::Create { table, calls } => {
                self.write(&Write { calls, ..Write::default() }, session).await?;
                self.transactions.open.clear(self.catalog.caches_of(&table));
                ([table].into(), false)
            }
            Statement::Alter { tables, removes } => {
                self.clear(&tables, true);
                (tables, removes)
            }
            Statement::DropSchema(schema) => {
                let tables = self.catalog.tables_in(&schema);
                self.clear(&tables, true);
                (tables, true)
            }
            Statement::Program { removes } => (Objects::new(), removes),
            _ => {
                self.unknown("a statement", end);
                (self.catalog.tables().map(|(table, _)| table.clone()).collect(), false)
            }
        };
        if self.programs.forget(removes, end) {
            self.transactions.touch_all();
        }
        self.catalog.redefine(&tables, session).await
    }

    async fn write(&mut self, write: &Write, session: &mut Session) -> Result<(), Fault> {
        self.clear(&write.tables, !write.only_inserts);
        match self.programs.reach(write, session).await? {
            Some(tables) => self.clear(&tables, true),
            None => self.transactions.touch_all(),
        }
        Ok(())
    }

    fn clear(&mut self, tables: &Objects, cascades: bool) {
        self.transactions
            .open
            .clear(tables.iter().flat_map(|table| self.catalog.watches_of(table, cascades)));
    }

    /// The text of a statement may hold a secret, so only its place is logged.
    fn unknown(&mut self, what: &str, place: Place) {
        tracing::warn!("{what} in the binlog at {place} is not understood, so every cache is cleared");
        self.transactions.touch_all();
    }
}
