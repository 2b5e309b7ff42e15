//! A transaction on one of the pool's connections.

use forebay::Error;
use mysql_async::Row;
use mysql_async::prelude::Queryable;

use super::errors::{ends_connection, explain, failure};
use super::{Pool, Running, Session};
use crate::driver::mysql_value;
use crate::driver::outcome::{Done, Failure, refused};
use crate::value::Value;

const DUPLICATE: [u16; 2] = [1062, 1586];
const DEADLOCK: u16 = 1213;
/// The classes of SQLSTATE that find fault with the data: a truncation, too many rows from a subquery, a bad value, a
/// constraint, a trigger's signal.
const REFUSING_CLASSES: [&str; 5] = ["01", "21", "22", "23", "45"];
/// Those that do so under another class: the row's size, a character that the column cannot hold (four of them), a
/// missing default, no partition, a trigger's signal (two), a generated column, a check, a functional index, a
/// function's argument, a geometry's SRID, and a multi-valued index.
const REFUSING_CODES: [u16; 15] =
    [1118, 1267, 1300, 1366, 3988, 1364, 1526, 1643, 1644, 3105, 3819, 3751, 1411, 3643, 3905];

pub(crate) struct Transaction<'a> {
    pool: &'a Pool,
    session: Box<Session>,
    running: Running,
}

impl Pool {
    /// Only this first statement is repeated if an idle connection turns out to be dead.
    pub(in crate::driver) async fn begin(&self) -> Result<Transaction<'_>, Error> {
        let ((), session, permit) = self.take(&(), |conn, ()| conn.query_drop("BEGIN")).await?;
        let running = Running::new(&self.opts, &session.thread, permit);
        Ok(Transaction { pool: self, session: Box::new(session), running })
    }
}

impl Transaction<'_> {
    pub(in crate::driver) async fn run(&mut self, sql: &str, params: Vec<Value>) -> Result<Done, Failure> {
        let conn = &mut self.session.conn;
        let params: Vec<_> = params.into_iter().map(mysql_value::param).collect();
        let row: Result<Option<Row>, _> =
            if params.is_empty() { conn.query_first(sql).await } else { conn.exec_first(sql, params).await };
        let number = row.map_err(|cause| judge(&cause))?.and_then(|row| row.get_opt(0)?.ok());
        Ok(Done { matched: conn.affected_rows(), number })
    }

    pub(in crate::driver) fn release(self) {
        self.pool.idle.lock().push(*self.session);
        drop(self.running.finish());
    }
}

/// Only what is known to be the data's fault is a refusal. A full disk or a read-only server is an outage.
fn judge(cause: &mysql_async::Error) -> Failure {
    let mysql_async::Error::Server(error) = cause else { return failure(cause).into() };
    let refuses = REFUSING_CODES.contains(&error.code)
        || REFUSING_CLASSES.iter().any(|class| error.state.starts_with(class));
    match error.code {
        code if DUPLICATE.contains(&code) => Failure::Duplicate(refused(explain(cause))),
        DEADLOCK => Failure::Deadlock(failure(cause)),
        _ if refuses && !ends_connection(cause) => refused(explain(cause)).into(),
        _ => failure(cause).into(),
    }
}
