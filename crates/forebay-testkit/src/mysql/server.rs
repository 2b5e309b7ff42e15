//! One MySQL or MariaDB server.

use std::env;
use std::process::Command;
use std::sync::Arc;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder};

use super::install::{Flavor, Install};
use crate::certificates::Certificates;
use crate::port::Port;
use crate::process::Process;
use crate::wait::{DEADLINE, block_on};

const SETTINGS: [&str; 6] = [
    "--bind-address=127.0.0.1",
    "--log-bin=binlog",
    "--relay-log=relay",
    "--binlog-format=ROW",
    "--sync-binlog=0",
    "--max-connections=1000",
];

/// A throwaway server with a row binlog, where `root` has no password. Clones are the same server, which
/// ends with the last of them and of its databases.
#[derive(Clone, Debug)]
pub struct MySql(Arc<Server>);

#[derive(Debug)]
struct Server {
    process: Process,
    port: Port,
    command: Command,
}

impl MySql {
    /// Starts a server, for a test that changes global settings or kills it. Others use
    /// [`Database::create`](crate::Database::create), which is much cheaper.
    pub fn start() -> Self {
        Self::with_args(&[])
    }

    /// Starts a server with more arguments, which override the defaults: `["--skip-log-bin"]`, for example.
    pub fn with_args(args: &[&str]) -> Self {
        let (install, process, port) = (Install::get(), Process::new(), Port::reserve());
        let from_environment = env::var("FOREBAY_TEST_MYSQL_ARGS").unwrap_or_default();
        let args: Vec<String> =
            from_environment.split_whitespace().chain(args.iter().copied()).map(String::from).collect();
        install.create_data(process.directory(), &args);

        let directory = process.directory().display();
        let mut command = install.command(process.directory());
        command.args(SETTINGS);
        command.args([format!("--port={}", port.number), format!("--server-id={}", port.number)]);
        command.args([format!("--socket={directory}/socket"), format!("--secure-file-priv={directory}")]);
        command.args(args);
        let server = Self(Arc::new(Server { process, port, command }));
        server.restart();
        server
    }

    /// Starts a server that offers TLS. A user created with `REQUIRE SSL` cannot do without.
    pub fn tls(certificates: &Certificates) -> Self {
        Self::with_args(&[
            &format!("--ssl-ca={}", certificates.ca().display()),
            &format!("--ssl-cert={}", certificates.certificate().display()),
            &format!("--ssl-key={}", certificates.key().display()),
        ])
    }

    /// Which server the tests run against. This starts none.
    pub fn installed_flavor() -> Flavor {
        Install::get().flavor
    }

    /// Whether this is MySQL or MariaDB.
    pub fn flavor(&self) -> Flavor {
        Self::installed_flavor()
    }

    /// The major and minor version.
    pub fn version(&self) -> (u32, u32) {
        Install::get().version
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.0.port.number
    }

    /// The URL for `root`, with no database.
    pub fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}", self.port())
    }

    /// A connection as `root`, with no database.
    pub async fn connect(&self) -> Conn {
        self.connect_to(None).await
    }

    /// Runs statements separated by semicolons as `root`, on a new connection.
    pub async fn run(&self, sql: &str) {
        run(self.connect().await, sql).await;
    }

    pub(super) async fn connect_to(&self, database: Option<&str>) -> Conn {
        self.try_connect(database).await.unwrap_or_else(|error| panic!("cannot connect to MySQL: {error}"))
    }

    async fn try_connect(&self, database: Option<&str>) -> mysql_async::Result<Conn> {
        let options = OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(self.port());
        // Without this the client moves to the server's Unix socket.
        let options = options.prefer_socket(false).user(Some("root")).db_name(database);
        let connection = tokio::time::timeout(DEADLINE, Conn::new(options)).await;
        connection.unwrap_or_else(|_| panic!("MySQL did not answer in {DEADLINE:?}:\n{}", self.log()))
    }

    /// Kills the server as `kill -9` does. Its port stays reserved.
    pub fn kill(&self) {
        self.0.process.kill();
    }

    /// Kills the server if it runs, and starts it on the same port and data.
    pub fn restart(&self) {
        self.0.process.start(&self.0.command);
        self.0.process.wait_until_ready("MySQL", || {
            block_on(async {
                match self.try_connect(None).await {
                    Ok(connection) => connection.disconnect().await.is_ok(),
                    // A refusal, as under `require_secure_transport`, shows that it is up.
                    Err(error) => matches!(error, mysql_async::Error::Server(_)),
                }
            })
        });
    }

    /// Stops the server with `SIGSTOP`: connections stay open, and nothing answers.
    pub fn freeze(&self) {
        self.0.process.freeze();
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) {
        self.0.process.thaw();
    }

    /// The server's error log.
    pub fn log(&self) -> String {
        self.0.process.log()
    }
}

/// Reads every result, since the error of a later statement comes only with its result.
pub(super) async fn run(mut connection: Conn, sql: &str) {
    let outcome = async {
        let mut results = connection.query_iter(sql).await?;
        while !results.is_empty() {
            results.for_each(drop).await?;
        }
        results.drop_result().await?;
        connection.disconnect().await
    };
    if let Err(error) = outcome.await {
        panic!("{error}, in: {sql:.2000}");
    }
}
