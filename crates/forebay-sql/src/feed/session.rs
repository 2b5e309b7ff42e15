//! A feed's own connection to MySQL or MariaDB. It is outside the pool, so that load cannot delay the follower, and it
//! never reconnects, so that all its answers come from one server.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use forebay::Error;
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Opts, Row};

use crate::driver::{Flavor, Pool, Primary, identify, quote};

/// How long any one step may take.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// Why a feed cannot go on.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("cannot follow the database: {0}")]
    Database(#[from] mysql_async::Error),
    /// Trying again would fail again. The way on is to clear, and to start at the head.
    #[error("{0}")]
    Lost(String),
    #[error(transparent)]
    Other(#[from] Error),
}

impl Fault {
    /// The server's error code, if the server refused.
    pub(super) fn code(&self) -> Option<u16> {
        match self {
            Self::Database(mysql_async::Error::Server(error)) => Some(error.code),
            _ => None,
        }
    }

    pub(super) fn is_denied(&self) -> bool {
        matches!(self.code(), Some(1044 | 1045 | 1142 | 1143 | 1227))
    }

    pub(super) fn is_missing_table(&self) -> bool {
        matches!(self.code(), Some(1049 | 1146))
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Other(error) => error,
            fault => Error::origin(fault),
        }
    }
}

pub(super) struct Session {
    pub conn: Conn,
    pub flavor: Flavor,
    /// Tells this server from any that replaces it.
    pub server: u64,
}

/// How to reach a server.
#[derive(Clone)]
pub(super) struct Server {
    opts: Opts,
    flavor: Flavor,
    primary: Arc<Primary>,
    /// How many of the pool's strays have been told of.
    strays: Arc<AtomicU64>,
}

impl Server {
    pub(super) fn of(pool: &Pool) -> Self {
        Self {
            opts: pool.opts().clone(),
            flavor: pool.flavor(),
            primary: pool.primary.clone(),
            strays: Arc::default(),
        }
    }

    /// [`Feed::strayed_from`](forebay::Feed::strayed_from), for a follower that is on `server`.
    pub(super) fn strayed_from(&self, server: u64) -> bool {
        let strays = self.primary.hear(server);
        self.strays.swap(strays, Relaxed) < strays
    }

    pub(super) fn address(&self) -> String {
        format!("{}:{}", self.opts.ip_or_hostname(), self.opts.tcp_port())
    }

    pub(super) async fn connect(&self) -> Result<Session, Fault> {
        let conn = bounded(Conn::new(self.opts.clone())).await?;
        let mut session = Session { conn, flavor: self.flavor, server: 0 };
        // Statements here escape with backslashes, and `SHOW CREATE TABLE` is read in its usual form.
        session.run("SET sql_mode = '', sql_quote_show_create = 1").await?;
        session.server = bounded(identify(&mut session.conn, self.flavor)).await?;
        Ok(session)
    }
}

impl Session {
    pub(super) async fn run(&mut self, sql: &str) -> Result<(), Fault> {
        bounded(self.conn.query_drop(sql)).await
    }

    pub(super) async fn all<T: FromRow>(&mut self, sql: &str) -> Result<Vec<T>, Fault> {
        let rows: Vec<Row> = bounded(self.conn.query(sql)).await?;
        rows.into_iter().map(|row| T::from_row_opt(row).map_err(|_| unexpected(sql))).collect()
    }

    pub(super) async fn one<T: FromRow>(&mut self, sql: &str) -> Result<T, Fault> {
        self.all(sql).await?.pop().ok_or_else(|| unexpected(sql))
    }

    /// The account, as `GRANT` takes it.
    pub(super) async fn user(&mut self) -> Result<String, Fault> {
        let account: String = self.one("SELECT CURRENT_USER()").await?;
        let (name, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        Ok(format!("{}@{}", quote(name), quote(host)))
    }
}

/// A column of a `SHOW` statement, whose other columns vary between servers. Empty if there is none.
pub(super) fn column(row: &Row, index: usize) -> String {
    row.get_opt(index).and_then(Result::ok).unwrap_or_default()
}

pub(super) fn unexpected(sql: &str) -> Fault {
    Error::origin(format!("the database gave an unexpected answer to: {sql:.200}")).into()
}

pub(super) async fn bounded<T>(step: impl Future<Output = mysql_async::Result<T>>) -> Result<T, Fault> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {TIMEOUT:?}")).into();
    Ok(tokio::time::timeout(TIMEOUT, step).await.map_err(late).flatten()?)
}
