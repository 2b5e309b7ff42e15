//! A database that belongs to one test.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use mysql_async::Conn;
use mysql_async::prelude::{FromRow, Queryable};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::install::Flavor;
use super::server::{self, MySql};
use crate::wait::block_on;

/// An empty database with a name of its own. It lasts as long as its server.
#[derive(Clone, Debug)]
pub struct Database {
    server: MySql,
    name: String,
}

impl MySql {
    /// Creates a database on this server.
    pub fn database(&self) -> Database {
        let name = unique("test");
        block_on(self.run(&format!("CREATE DATABASE {name}")));
        Database { server: self.clone(), name }
    }
}

impl Database {
    /// Creates a database on a server that all the tests of this process share. Leave its global settings
    /// alone, and expect other tests' changes in its binlog.
    pub fn create() -> Self {
        static SHARED: OnceLock<MySql> = OnceLock::new();
        SHARED.get_or_init(MySql::start).database()
    }

    /// The name, which needs no quoting.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The server that it is on.
    pub fn server(&self) -> &MySql {
        &self.server
    }

    /// Whether the server is MySQL or MariaDB.
    pub fn flavor(&self) -> Flavor {
        self.server.flavor()
    }

    /// The server's port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The URL for `root`.
    pub fn url(&self) -> String {
        self.url_at(self.port())
    }

    /// The URL with another port, such as that of a [`Proxy`](crate::Proxy) or a replica.
    pub fn url_at(&self, port: u16) -> String {
        format!("mysql://root@127.0.0.1:{port}/{}", self.name)
    }

    /// Creates a user with `grants` such as `"SELECT ON *.*"`, and returns its URL.
    pub async fn user(&self, password: &str, grants: &[&str]) -> String {
        let user = unique("user");
        let quoted = mysql_async::Value::from(password).as_sql(false);
        self.run(&format!("CREATE USER {user} IDENTIFIED BY {quoted}")).await;
        for grant in grants {
            self.run(&format!("GRANT {grant} TO {user}")).await;
        }
        let escaped = utf8_percent_encode(password, NON_ALPHANUMERIC);
        format!("mysql://{user}:{escaped}@127.0.0.1:{}/{}", self.port(), self.name)
    }

    /// A connection as `root`.
    pub async fn connect(&self) -> Conn {
        self.server.connect_to(Some(&self.name)).await
    }

    /// Runs statements separated by semicolons as `root`, on a new connection.
    pub async fn run(&self, sql: &str) {
        server::run(self.connect().await, sql).await;
    }

    /// The rows of one query.
    pub async fn query<T: FromRow + Send + 'static>(&self, sql: &str) -> Vec<T> {
        let mut connection = self.connect().await;
        let rows = connection.query(sql).await.unwrap_or_else(|error| panic!("{error}, in: {sql}"));
        connection.disconnect().await.expect("disconnect");
        rows
    }
}

/// Of one length, so that no name is the start of another.
fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}_{:06x}{:05}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}
