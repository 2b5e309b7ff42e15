//! A replica of a MySQL or MariaDB server.

use mysql_async::Row;
use mysql_async::prelude::Queryable;

use super::install::Flavor;
use super::server::MySql;
use crate::proxy::Proxy;
use crate::wait::{DEADLINE, eventually};

/// A server that replays another's binlog from its start, and writes what it applies to its own.
#[derive(Debug)]
pub struct Replica {
    server: MySql,
    link: Proxy,
    primary: MySql,
}

impl MySql {
    /// Starts an asynchronous replica, and waits until it has caught up.
    pub async fn replica(&self) -> Replica {
        let replica = Replica::prepare(self);
        replica.begin().await;
        replica
    }

    /// Starts a replica that must acknowledge each commit before this server makes it visible. While
    /// [`Replica::link`] is a black hole, a commit is in the binlog and no `SELECT` sees it.
    pub async fn semi_sync_replica(&self) -> Replica {
        let replica = Replica::prepare(self);
        let (primary_role, replica_role) = match self.flavor() {
            Flavor::MySql => ("source", "replica"),
            Flavor::MariaDb => ("master", "slave"),
        };
        for (server, role) in [(self, primary_role), (&replica.server, replica_role)] {
            if self.flavor() == Flavor::MySql {
                server.run(&format!("INSTALL PLUGIN rpl_semi_sync_{role} SONAME 'semisync_{role}.so'")).await;
            }
            server.run(&format!("SET GLOBAL rpl_semi_sync_{role}_enabled = 1")).await;
        }
        let prefix = format!("rpl_semi_sync_{primary_role}");
        self.run(&format!("SET GLOBAL {prefix}_wait_point = AFTER_SYNC, GLOBAL {prefix}_timeout = 3600000"))
            .await;
        replica.begin().await;
        eventually("the replica to become semi-synchronous", || async {
            let clients = row(self, &format!("SHOW GLOBAL STATUS LIKE '{prefix}_clients'")).await;
            clients.get::<u32, _>(1) > Some(0)
        })
        .await;
        replica
    }
}

impl Replica {
    fn prepare(primary: &MySql) -> Self {
        let server = MySql::with_args(match primary.flavor() {
            Flavor::MySql => &[],
            Flavor::MariaDb => &["--log-slave-updates"],
        });
        Self { server, link: Proxy::start(primary.port()), primary: primary.clone() }
    }

    async fn begin(&self) {
        let port = self.link.port();
        let (change, word) = match self.server.flavor() {
            Flavor::MySql => ("REPLICATION SOURCE", "SOURCE"),
            Flavor::MariaDb => ("MASTER", "MASTER"),
        };
        // Newer servers use TLS by default, which would hide the traffic from the link's gates.
        let sql = format!(
            "CHANGE {change} TO {word}_HOST = '127.0.0.1', {word}_PORT = {port}, {word}_USER = 'root', \
             {word}_SSL = 0, {word}_CONNECT_RETRY = 1; START REPLICA"
        );
        self.server.run(&sql).await;
        self.catch_up().await;
    }

    /// The replica's own server.
    pub fn server(&self) -> &MySql {
        &self.server
    }

    /// The proxy through which it reaches the primary. Its acknowledgements are the proxy's requests.
    pub fn link(&self) -> &Proxy {
        &self.link
    }

    /// Waits until it has applied all that the primary committed before the call.
    pub async fn catch_up(&self) {
        let (status, wait) = match (self.server.flavor(), self.server.version()) {
            (Flavor::MariaDb, _) => ("SHOW MASTER STATUS", "MASTER_POS_WAIT"),
            (Flavor::MySql, (8, 0)) => ("SHOW MASTER STATUS", "SOURCE_POS_WAIT"),
            (Flavor::MySql, _) => ("SHOW BINARY LOG STATUS", "SOURCE_POS_WAIT"),
        };
        let head = row(&self.primary, status).await;
        let (file, position): (String, u64) = head.get(0).zip(head.get(1)).expect("a binlog position");
        let waited =
            row(&self.server, &format!("SELECT {wait}('{file}', {position}, {})", DEADLINE.as_secs())).await;
        let events = waited.get::<Option<i64>, _>(0).flatten();
        assert!(events >= Some(0), "the replica did not catch up:\n{}", self.server.log());
    }

    /// Makes it stop following, and forget its primary.
    pub async fn promote(&self) {
        self.server.run("STOP REPLICA; RESET REPLICA ALL").await;
    }
}

async fn row(server: &MySql, sql: &str) -> Row {
    let mut connection = server.connect().await;
    let row = connection.query_first(sql).await.unwrap_or_else(|error| panic!("{error}, in: {sql}"));
    connection.disconnect().await.expect("disconnect");
    row.unwrap_or_else(|| panic!("no row from: {sql}"))
}
