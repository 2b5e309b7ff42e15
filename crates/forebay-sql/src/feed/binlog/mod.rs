//! Follows the binlog of MySQL or MariaDB.
//!
//! - Nothing is missed silently. A change is reported by its keys, or else it clears the watches that it may touch.
//! - Nothing is reported before a `SELECT` can see it: see [`barrier`].
//! - Whatever cannot be resumed clears every watch, and following goes on from the head.
//!
//! Events go from [`stream`] through [`reader`] into [`transactions`], and [`tail`] makes batches of them.

mod barrier;
mod catalog;
mod charset;
mod checks;
mod concern;
mod cursor;
mod definition;
mod event;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod lexer;
mod poll;
mod position;
mod programs;
mod reader;
mod rows;
mod server;
mod snapshot;
mod spelling;
mod statement;
mod stream;
mod table_map;
mod tail;
mod transactions;

use std::sync::Arc;

use async_trait::async_trait;
use forebay::{Error, Feed, Tail, Watched};

use self::catalog::Catalog;
use self::definition::Definition;
use self::position::Position;
use self::stream::Patience;
use self::tail::BinlogTail;
use super::finding::{Finding, refuse_faults};
use super::session::{Fault, Server, Session};
use super::watch::TableWatch;
use crate::Database;
use crate::driver::quote;

#[derive(Clone)]
pub(super) struct Binlog {
    id: String,
    database: Database,
    server: Server,
    patience: Patience,
}

impl Binlog {
    pub(super) fn new(database: &Database, server: Server) -> Self {
        Self {
            id: format!("binlog:{}", server.address()),
            database: database.clone(),
            server,
            patience: Patience::default(),
        }
    }

    async fn connect(&self) -> Result<Session, Fault> {
        self.server.connect().await
    }

    pub(super) async fn findings(&self) -> Result<Vec<Finding>, Fault> {
        checks::all(self, &mut self.connect().await?, &[self.database.schema()]).await
    }

    /// Fails unless the server can be followed, and every table that `watch` depends on can be read.
    pub(super) async fn check(&self, watch: &Arc<TableWatch>) -> Result<(), Fault> {
        let mut session = self.connect().await?;
        let catalog = Catalog::read(&self.database, std::slice::from_ref(watch), &mut session).await?;
        let mut schemas: Vec<_> = catalog.tables().map(|(table, _)| table.schema.as_str()).collect();
        schemas.dedup();
        let mut findings = checks::all(self, &mut session, &schemas).await?;
        for (table, _) in catalog.tables().filter(|(_, definition)| **definition == Definition::Hidden) {
            let table = format!("{}.{}", quote(&table.schema), quote(&table.name));
            let problem =
                format!("the user may not read all of {table}, whose changes and foreign keys matter");
            let user = session.user().await?;
            findings.push(Finding::fault(problem, format!("GRANT SELECT ON {table} TO {user}")));
        }
        Ok(refuse_faults(&findings, checks::ALTERNATIVES)?)
    }
}

#[async_trait]
impl Feed for Binlog {
    fn id(&self) -> &str {
        &self.id
    }

    async fn open(&self, watches: &[Watched], from: Option<&[u8]>) -> Result<Box<dyn Tail>, Error> {
        Ok(Box::new(BinlogTail::open(self, &TableWatch::all_of(watches)?, from).await?))
    }

    fn strayed_from(&self, position: &[u8]) -> bool {
        Position::decode(position).is_some_and(|position| self.server.strayed_from(position.server))
    }
}
