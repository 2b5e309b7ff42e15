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
        let server = MySql::with_args(self.flavor().chain_args());
        let replica = Replica { server, link: Proxy::start(self.port()), primary: self.clone() };
        replica.begin(None).await;
        replica
    }

    /// Starts a replica that must acknowledge each commit before this server makes it visible. While
    /// [`Replica::link`] is a black hole, a commit is in the binlog and no `SELECT` sees it.
    pub async fn semi_sync_replica(&self) -> Replica {
        let replica = self.replica().await;
        replica.make_semi_sync().await;
        replica
    }
}

impl Flavor {
    /// The arguments with which a server, as a replica, writes what it applies to its own binlog.
    pub fn chain_args(self) -> &'static [&'static str] {
        match self {
            Self::MySql => &[],
            Self::MariaDb => &["--log-slave-updates"],
        }
    }

    /// Its words for a primary and a replica.
    fn roles(self) -> [&'static str; 2] {
        match self {
            Self::MySql => ["source", "replica"],
            Self::MariaDb => ["master", "slave"],
        }
    }
}

impl Replica {
    async fn begin(&self, from: Option<(String, u64)>) {
        let (port, flavor) = (self.link.port(), self.server.flavor());
        let [word, _] = flavor.roles();
        let change = if flavor == Flavor::MySql { "REPLICATION SOURCE" } else { "MASTER" };
        let from =
            from.map(|(file, position)| format!(", {word}_LOG_FILE = '{file}', {word}_LOG_POS = {position}"));
        // Newer servers use TLS by default, which would hide the traffic from the link's gates.
        let sql = format!(
            "CHANGE {change} TO {word}_HOST = '127.0.0.1', {word}_PORT = {port}, {word}_USER = 'root', \
             {word}_SSL = 0, {word}_CONNECT_RETRY = 1{}; START REPLICA",
            from.unwrap_or_default()
        );
        self.server.run(&sql).await;
        self.catch_up().await;
    }

    /// Has the primary wait for this replica at each commit, until either restarts or they swap.
    pub async fn make_semi_sync(&self) {
        let roles = self.server.flavor().roles();
        for (server, role) in [&self.primary, &self.server].into_iter().zip(roles) {
            let plugin = format!("rpl_semi_sync_{role}");
            let count = format!("SELECT COUNT(*) FROM mysql.plugin WHERE name = '{plugin}'");
            if server.flavor() == Flavor::MySql && row(server, &count).await.get(0) == Some(0) {
                server.run(&format!("INSTALL PLUGIN {plugin} SONAME 'semisync_{role}.so'")).await;
            }
        }
        let [prefix, own] = roles.map(|role| format!("rpl_semi_sync_{role}"));
        self.server.run(&format!("STOP REPLICA; SET GLOBAL {own}_enabled = 1")).await;
        let settings = format!(
            "SET GLOBAL {prefix}_wait_point = AFTER_SYNC, GLOBAL {prefix}_timeout = 3600000, GLOBAL {prefix}_enabled = 1"
        );
        self.primary.run(&settings).await;
        self.server.run("START REPLICA").await;
        eventually("the replica to become semi-synchronous", || async {
            let clients = row(&self.primary, &format!("SHOW GLOBAL STATUS LIKE '{prefix}_clients'")).await;
            clients.get::<u32, _>(1) > Some(0)
        })
        .await;
        self.catch_up().await;
    }

    /// The server that it follows.
    pub fn primary(&self) -> &MySql {
        &self.primary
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
        let (file, position) = head(&self.primary).await;
        let wait = format!("{}_POS_WAIT", self.server.flavor().roles()[0]);
        let waited =
            row(&self.server, &format!("SELECT {wait}('{file}', {position}, {})", DEADLINE.as_secs())).await;
        let events = waited.get::<Option<i64>, _>(0).flatten();
        assert!(events >= Some(0), "the replica did not catch up:\n{}", self.server.log());
    }

    /// Makes it stop following, and forget its primary.
    pub async fn promote(&self) {
        self.server.run("STOP REPLICA; RESET REPLICA ALL").await;
    }

    /// Exchanges the roles of a semi-synchronous pair. Nobody may write to either meanwhile.
    pub async fn swap(&mut self) {
        self.catch_up().await;
        self.promote().await;
        let [role, _] = self.server.flavor().roles();
        self.primary.run(&format!("SET GLOBAL rpl_semi_sync_{role}_enabled = 0")).await;
        std::mem::swap(&mut self.server, &mut self.primary);
        self.link.redirect(self.primary.port());
        self.begin(Some(head(&self.primary).await)).await;
        self.make_semi_sync().await;
    }
}

/// The end of the binlog.
async fn head(server: &MySql) -> (String, u64) {
    let status = match (server.flavor(), server.version()) {
        (Flavor::MariaDb, _) | (Flavor::MySql, (8, 0)) => "SHOW MASTER STATUS",
        (Flavor::MySql, _) => "SHOW BINARY LOG STATUS",
    };
    let head = row(server, status).await;
    head.get(0).zip(head.get(1)).expect("a binlog position")
}

async fn row(server: &MySql, sql: &str) -> Row {
    let mut connection = server.connect().await;
    let row = connection.query_first(sql).await.unwrap_or_else(|error| panic!("{error}, in: {sql}"));
    connection.disconnect().await.expect("disconnect");
    row.unwrap_or_else(|| panic!("no row from: {sql}"))
}
