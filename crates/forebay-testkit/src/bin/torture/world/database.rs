//! The primary and its semi-synchronous replica, and a plain SQL client.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use forebay_testkit::{MySql, Proxy, Replica};
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, OptsBuilder};
use parking_lot::Mutex;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::runtime::{Builder, Runtime};

use crate::history::Table;

/// The table of stampedes and floods, whose rows the history leaves out.
pub(crate) const CROWD: &str = "crowd";
const PATIENCE: Duration = Duration::from_secs(4);

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("start a runtime")
    });
    RUNTIME.block_on(future)
}

/// Carries the connections to a Unix socket on to a port.
pub(super) fn forward(socket: &Path, port: u16) {
    let carry = move |mut client: UnixStream| async move {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        server.set_nodelay(true)?;
        copy_bidirectional(&mut client, &mut server).await
    };
    block_on(async {
        let listener = UnixListener::bind(socket).expect("bind the socket");
        tokio::spawn(async move {
            loop {
                tokio::spawn(carry(listener.accept().await.expect("accept a node").0));
            }
        });
    });
}

pub(crate) struct Databases {
    pub(crate) replica: Mutex<Replica>,
    /// The primary's address for clients that use plain SQL.
    pub(crate) link: Proxy,
}

impl Databases {
    /// Only `root` can write to a server that is read-only, so each node and the clients have a user.
    pub(super) fn start() -> Self {
        let primary = MySql::with_args(MySql::installed_flavor().chain_args());
        let mut sql = String::from("CREATE DATABASE shop");
        for table in Table::ALL.map(Table::name).into_iter().chain([CROWD]) {
            sql += &format!("; CREATE TABLE shop.{table} (id INT PRIMARY KEY, version INT NOT NULL)");
        }
        for user in ["client", "node0", "node1", "node2"] {
            sql += &format!(
                "; CREATE USER {user}@'127.0.0.1'; \
                 GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, REPLICATION SLAVE, REPLICATION CLIENT ON *.* \
                 TO {user}@'127.0.0.1'"
            );
        }
        block_on(primary.run(&sql));
        let replica = block_on(primary.semi_sync_replica());
        block_on(replica.server().run("SET GLOBAL read_only = 1"));
        Self { replica: replica.into(), link: Proxy::start(primary.port()) }
    }

    pub(crate) fn primary(&self) -> MySql {
        self.replica.lock().primary().clone()
    }

    pub(crate) fn client(&self) -> Sql {
        Sql { port: self.link.port(), connection: None }
    }
}

pub(crate) struct Sql {
    port: u16,
    connection: Option<Conn>,
}

impl Sql {
    /// Whether there is a connection, after trying to make one.
    pub(crate) fn connect(&mut self) -> bool {
        if self.connection.is_none() {
            let options = OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(self.port);
            self.connection =
                patiently(Conn::new(options.prefer_socket(false).user(Some("client")).db_name(Some("shop"))));
        }
        self.connection.is_some()
    }

    /// `None` if the statement failed, and may or may not have run.
    pub(crate) fn query<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Option<Vec<T>> {
        let mut connection = self.connection.take()?;
        let rows = patiently(connection.query(sql))?;
        self.connection = Some(connection);
        Some(rows)
    }
}

fn patiently<T>(call: impl Future<Output = mysql_async::Result<T>>) -> Option<T> {
    block_on(async { tokio::time::timeout(PATIENCE, call).await.ok()?.ok() })
}
