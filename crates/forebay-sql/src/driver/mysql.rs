//! A pool of MySQL connections.
//!
//! Invariants:
//! - Every statement on the server holds a permit. If its caller goes away, the permit and the caller's place
//!   among the node's limits are kept until the statement has been killed, so abandoned statements cannot pile up.
//! - An idle connection is in autocommit mode with nothing unread, so it needs no reset.

mod errors;
mod primary;
mod running;
mod transaction;

use std::sync::Arc;
use std::time::{Duration, Instant};

use forebay::Error;
use futures_util::future::BoxFuture;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, Params};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use self::errors::{allow_unknown_variable, ends_connection, explain_login, failure_of_select};
pub(crate) use self::primary::{Primary, identify};
use self::running::CONNECT_TIMEOUT;
use self::running::{Running, Thread};
pub(super) use self::transaction::Transaction;
use super::{ResultSet, mysql_value};
use crate::column::Column;
use crate::value::Value;

/// Connections are replaced at this age, so that they follow the address when it moves to another server.
const MAX_AGE: Duration = Duration::from_secs(300);
/// How long a server that takes writes is believed to be the one at the address, without connecting to see.
const CONFIRMED_FOR: Duration = Duration::from_secs(1);
/// Overrides the server's defaults that would make a read stale, dirty, cut short or differently rendered, or
/// let a write store something else than it was given.
const SESSION: [&str; 2] = [
    "SET NAMES utf8mb4, autocommit = 1, time_zone = '+00:00', sql_select_limit = 18446744073709551615, \
     group_concat_max_len = 16777216, \
     sql_mode = CONCAT('STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,', REPLACE(@@sql_mode, 'PAD_CHAR_TO_FULL_LENGTH', ''))",
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
];
/// Newer MariaDB has words for the values of `read_only`.
pub(crate) const IS_READ_ONLY: &str = "CONCAT(@@global.read_only) NOT IN ('0', 'OFF')";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavor {
    MySql,
    MariaDb,
}

pub(crate) struct Pool {
    opts: Opts,
    flavor: Flavor,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Session>>,
    /// The server that a new connection last reached, and when it set out. Older ones to any other are dropped.
    confirmed: Mutex<Option<(u64, Instant)>>,
    pub(crate) primary: Arc<Primary>,
}

struct Session {
    conn: Conn,
    thread: Arc<Thread>,
    opened: Instant,
    flavor: Flavor,
    server: u64,
}

impl Pool {
    pub(super) async fn new(opts: Opts, max_connections: usize) -> Result<Self, Error> {
        let opts: Opts = OptsBuilder::from_opts(opts).init(SESSION.to_vec()).client_found_rows(true).into();
        let permits = Arc::new(Semaphore::new(max_connections));
        let (idle, confirmed, primary) = Default::default();
        let mut pool = Self { opts, flavor: Flavor::MySql, permits, idle, confirmed, primary };
        let first = pool.open().await?;
        pool.flavor = first.flavor;
        pool.idle.lock().push(first);
        Ok(pool)
    }

    /// Opens connections like the pool's own.
    pub(crate) fn opts(&self) -> &Opts {
        &self.opts
    }

    pub(crate) fn flavor(&self) -> Flavor {
        self.flavor
    }

    pub(super) async fn select(&self, sql: &str, params: Vec<Value>) -> Result<ResultSet, Error> {
        let params: Vec<_> = params.into_iter().map(mysql_value::param).collect();
        self.read(&(sql, params), |conn, (sql, params)| {
            Box::pin(async move {
                let params =
                    if params.is_empty() { Params::Empty } else { Params::Positional(params.clone()) };
                let mut result = conn.exec_iter(*sql, params).await?;
                let columns = result.columns().unwrap_or_default();
                let mut values = Vec::new();
                while let Some(row) = result.next().await? {
                    let row = row.unwrap_raw().into_iter().flatten().zip(columns.iter());
                    values.extend(row.map(|(value, column)| mysql_value::value(value, column)));
                }
                Ok(ResultSet {
                    names: columns.iter().map(|column| column.name_str().into()).collect(),
                    values,
                })
            })
        })
        .await
    }

    pub(super) async fn describe(&self, sql: &str) -> Result<Vec<Column>, Error> {
        self.read(&sql, |conn, sql| {
            Box::pin(async move {
                // A statement prepared earlier would describe the schema as it was then.
                let statement = conn.prep(format!("/* describe */ {sql}")).await?;
                let columns = statement.columns().iter().map(mysql_value::column).collect();
                conn.close(statement).await?;
                Ok(columns)
            })
        })
        .await
    }

    /// Runs `job`, which must only read: if an idle connection turns out to be dead, it runs again on a new one.
    async fn read<A: Sync, T>(
        &self,
        argument: &A,
        job: impl for<'a> Fn(&'a mut Conn, &'a A) -> BoxFuture<'a, mysql_async::Result<T>>,
    ) -> Result<T, Error> {
        let (value, session, _permit) = self.take(argument, job).await?;
        self.idle.lock().push(session);
        Ok(value)
    }

    /// As [`read`](Self::read), and keeps the connection out of the pool.
    async fn take<A: Sync, T>(
        &self,
        argument: &A,
        job: impl for<'a> Fn(&'a mut Conn, &'a A) -> BoxFuture<'a, mysql_async::Result<T>>,
    ) -> Result<(T, Session, OwnedSemaphorePermit), Error> {
        let mut permit = self.permits.clone().acquire_owned().await.map_err(Error::origin)?;
        let mut idle = self.take_idle();
        loop {
            let reused = idle.is_some();
            let mut session = match idle.take() {
                Some(session) => session,
                None => self.open().await?,
            };
            let running = Running::new(&self.opts, &session.thread, permit);
            let outcome = job(&mut session.conn, argument).await;
            permit = running.finish();
            match outcome {
                Ok(value) => return Ok((value, session, permit)),
                Err(cause) if reused && ends_connection(&cause) => self.idle.lock().clear(),
                Err(cause) => {
                    if !ends_connection(&cause) {
                        self.idle.lock().push(session);
                    }
                    return Err(failure_of_select(&cause));
                }
            }
        }
    }

    /// Leaves behind connections to a server from which the address has moved. After a failover the old primary may
    /// still answer, and would fill a cache that was cleared of its rows with the same rows again.
    pub(crate) async fn follow_address(&self) -> Result<(), Error> {
        let sql = format!("SELECT {IS_READ_ONLY}");
        let (is_read_only, session, _permit) =
            self.take(&sql, |conn, sql| Box::pin(conn.query_first::<bool, _>(sql.as_str()))).await?;
        let takes_writes = is_read_only == Some(false);
        let is_recent =
            |(server, at): &(u64, Instant)| *server == session.server && at.elapsed() < CONFIRMED_FOR;
        if takes_writes && self.confirmed.lock().as_ref().is_some_and(is_recent) {
            self.idle.lock().push(session);
            return Ok(());
        }
        let now = Instant::now();
        let kept = match self.open().await {
            Ok(new) => {
                *self.confirmed.lock() = Some((new.server, now));
                if new.server == session.server {
                    let _ = timeout(CONNECT_TIMEOUT, new.conn.disconnect()).await;
                    session
                } else {
                    new
                }
            }
            // A server that is out of connections still serves those that it has.
            Err(_) if takes_writes => session,
            Err(cause) => return Err(cause),
        };
        self.idle.lock().push(kept);
        Ok(())
    }

    fn take_idle(&self) -> Option<Session> {
        let (mut idle, confirmed) = (self.idle.lock(), self.confirmed.lock());
        let now = Instant::now();
        idle.retain(|session| {
            now - session.opened < MAX_AGE
                && confirmed.is_none_or(|(server, at)| session.server == server || session.opened > at)
        });
        idle.pop()
    }

    async fn open(&self) -> Result<Session, Error> {
        let open = async {
            let opened = Instant::now();
            let mut conn = Conn::new(self.opts.clone()).await?;
            let (version, is_read_only): (String, bool) =
                conn.query_first(format!("SELECT VERSION(), {IS_READ_ONLY}")).await?.unwrap_or_default();
            let flavor = if version.contains("MariaDB") { Flavor::MariaDb } else { Flavor::MySql };
            let (server, thread) =
                (identify(&mut conn, flavor).await?, Arc::new(Thread::of(&mut conn).await?));
            if flavor == Flavor::MariaDb {
                // From 11.6 it is on, and fails a write to a row that changed after the transaction first read.
                conn.query_drop("SET innodb_snapshot_isolation = OFF")
                    .await
                    .or_else(allow_unknown_variable)?;
            }
            Ok((Session { conn, thread, opened, flavor, server }, is_read_only))
        };
        let address = format!("{}:{}", self.opts.ip_or_hostname(), self.opts.tcp_port());
        match timeout(CONNECT_TIMEOUT, open).await {
            Ok(Ok((session, true))) if !self.primary.admits_read_only(session.server) => {
                Err(Error::origin(format!(
                    "{address} leads this node to a read-only server, not to the primary that is being followed: check \
                 its DNS"
                )))
            }
            Ok(Ok((session, _))) => Ok(session),
            Ok(Err(cause)) => Err(Error::origin(format!(
                "cannot connect to the database at {address}: {}",
                explain_login(&cause)
            ))),
            Err(_) => Err(Error::origin(format!(
                "the database at {address} did not answer within {CONNECT_TIMEOUT:?}: check the host and the port"
            ))),
        }
    }
}
