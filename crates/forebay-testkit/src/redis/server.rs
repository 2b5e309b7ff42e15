//! One Redis server.

use std::fs;
use std::path::Path;
use std::process::Command;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use redis::{Client, Connection, FromRedisValue, InfoDict, RedisResult};

use crate::certificates::Certificates;
use crate::port::Port;
use crate::process::Process;
use crate::program;
use crate::wait::{DEADLINE, eventually_blocking};

/// A throwaway Redis server. It saves nothing unless told to.
#[derive(Debug)]
pub struct Redis {
    process: Process,
    port: Port,
    command: Command,
    scheme: &'static str,
    password: Option<String>,
}

impl Redis {
    /// Starts a server.
    pub fn start() -> Self {
        Self::with_args(&[])
    }

    /// Starts a server with more arguments, such as `["--appendonly", "yes"]`.
    pub fn with_args(args: &[&str]) -> Self {
        Self::prepare("", args).launch()
    }

    /// Starts a server that asks for a password. [`url`](Self::url) includes it.
    pub fn with_password(password: &str) -> Self {
        Self::with_args(&["--requirepass", password])
    }

    /// Starts a server whose port speaks only TLS.
    pub fn tls(certificates: &Certificates) -> Self {
        Self::tls_with_args(certificates, &[])
    }

    /// [`tls`](Self::tls) with more arguments.
    pub fn tls_with_args(certificates: &Certificates, args: &[&str]) -> Self {
        let mut redis = Self::prepare("", args);
        redis.scheme = "rediss";
        let command = &mut redis.command;
        command.args(["--port", "0", "--tls-port", &redis.port.number.to_string()]);
        if !args.contains(&"--tls-auth-clients") {
            command.args(["--tls-auth-clients", "no"]);
        }
        command.arg("--tls-ca-cert-file").arg(certificates.ca());
        command.arg("--tls-cert-file").arg(certificates.certificate());
        command.arg("--tls-key-file").arg(certificates.key());
        redis.launch()
    }

    /// A Sentinel needs a file, in which it also keeps what it learns.
    pub(super) fn sentinel(config: &str) -> Self {
        Self::prepare(config, &["--sentinel"]).launch()
    }

    fn prepare(config: &str, args: &[&str]) -> Self {
        let (process, port) = (Process::new(), Port::reserve());
        let mut command =
            Command::new(program::find("FOREBAY_TEST_REDIS_SERVER", &["redis-server", "valkey-server"]));
        let password = args.windows(2).find(|pair| pair[0] == "--requirepass").map(|pair| pair[1].to_owned());
        if config.is_empty() {
            command.args([
                "--save",
                "",
                "--enable-debug-command",
                "local",
                "--repl-diskless-sync-delay",
                "0",
            ]);
            command.args(password.iter().flat_map(|password| ["--masterauth", password]));
        } else {
            let file = process.directory().join("redis.conf");
            fs::write(&file, config).expect("write the configuration");
            command.arg(file);
        }
        command.args(["--bind", "127.0.0.1", "--port", &port.number.to_string()]);
        command.arg("--unixsocket").arg(process.directory().join("socket")).args(args);
        Self { process, port, command, scheme: "redis", password }
    }

    fn launch(self) -> Self {
        self.restart();
        self
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// Where it keeps its files.
    pub fn directory(&self) -> &Path {
        self.process.directory()
    }

    /// The URL, with the password if there is one.
    pub fn url(&self) -> String {
        self.url_at(self.port())
    }

    /// The URL with another port, such as that of a [`Proxy`](crate::Proxy).
    pub fn url_at(&self, port: u16) -> String {
        format!("{}://{}127.0.0.1:{port}", self.scheme, self.credentials())
    }

    /// What precedes the host in a URL.
    pub(super) fn credentials(&self) -> String {
        let escaped = self.password().map(|password| utf8_percent_encode(password, NON_ALPHANUMERIC));
        escaped.map(|password| format!(":{password}@")).unwrap_or_default()
    }

    pub(super) fn password(&self) -> Option<&str> {
        self.password.as_deref()
    }

    /// A blocking connection for the test's own use, over a Unix socket, so it needs no TLS.
    pub fn connect(&self) -> Connection {
        despite_kills(|| self.try_connect())
            .unwrap_or_else(|error| panic!("cannot connect to Redis: {error}"))
    }

    fn try_connect(&self) -> RedisResult<Connection> {
        let socket = format!("unix://{}", self.process.directory().join("socket").display());
        let mut connection = Client::open(socket)?.get_connection()?;
        connection.set_read_timeout(Some(DEADLINE))?;
        if let Some(password) = &self.password {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        Ok(connection)
    }

    /// Runs one command, such as `["GET", "key"]`, and returns its reply.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match despite_kills(|| redis::Cmd::new().arg(command).query(&mut self.connect())) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?} failed: {error}"),
        }
    }

    /// Runs one command for its effect.
    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.query(command)
    }

    /// One field of `INFO`, such as `master_replid`.
    pub fn info(&self, field: &str) -> Option<String> {
        self.query::<InfoDict>(&["INFO", "all"]).get(field)
    }

    /// How often the server has run a command since it started, from scripts too.
    pub fn calls(&self, command: &str) -> u64 {
        let Some(stats) = self.info(&format!("cmdstat_{}", command.to_lowercase())) else { return 0 };
        let calls = stats.split(',').find_map(|stat| stat.strip_prefix("calls=")?.parse().ok());
        calls.expect("commandstats has a count of calls")
    }

    /// Kills the server as `kill -9` does. Its port stays reserved.
    pub fn kill(&self) {
        self.process.kill();
    }

    /// Kills the server if it runs, and starts it on the same port and directory.
    pub fn restart(&self) {
        self.process.start(&self.command);
        self.process.wait_until_ready("Redis", || {
            let pong = self.try_connect().and_then(|mut connection| redis::cmd("PING").exec(&mut connection));
            // A refusal, as under an ACL, shows that it is up as well as a PONG does.
            pong.err().is_none_or(|error| !error.is_io_error() && error.code() != Some("LOADING"))
        });
    }

    /// Stops the server with `SIGSTOP`: connections stay open, and nothing answers.
    pub fn freeze(&self) {
        self.process.freeze();
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) {
        self.process.thaw();
    }

    /// Whether the server is neither killed nor frozen.
    pub fn is_up(&self) -> bool {
        self.process.is_up()
    }

    /// Whether the server is up and takes itself for a primary.
    pub fn is_primary(&self) -> bool {
        self.is_up() && self.info("role").is_some_and(|role| role == "master")
    }

    /// Waits until this replica has all that was written to `primary` before the call.
    pub fn catch_up_with(&self, primary: &Redis) {
        let offset = |redis: &Redis| redis.info("master_repl_offset").and_then(|n| n.parse::<u64>().ok());
        let written = offset(primary);
        eventually_blocking("the Redis replica to catch up", || {
            self.info("master_link_status").is_some_and(|link| link == "up")
                && self.info("master_replid") == primary.info("master_replid")
                && offset(self) >= written
                // After a full copy, the primary sends nothing more until the replica has acknowledged it.
                && self.is_online_at(primary)
        });
    }

    fn is_online_at(&self, primary: &Redis) -> bool {
        let online = format!("port={},state=online", self.port());
        primary.query::<String>(&["INFO", "replication"]).contains(&online)
    }

    /// Makes this replica miss every later write, while it stays fit for promotion.
    pub fn stop_replicating(&self) {
        self.run(&["CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong"]);
        self.run(&["CLIENT", "KILL", "TYPE", "master"]);
    }

    /// Undoes [`stop_replicating`](Self::stop_replicating).
    pub fn resume_replicating(&self) {
        self.run(&["CONFIG", "SET", "masteruser", "", "masterauth", self.password().unwrap_or("")]);
    }
}

/// The servers' addresses as a URL lists them.
pub(super) fn addresses<'a>(servers: impl IntoIterator<Item = &'a Redis>) -> String {
    servers.into_iter().map(|server| format!("127.0.0.1:{}", server.port())).collect::<Vec<_>>().join(",")
}

/// Sentinel closes every connection to a server whose role it changes.
fn despite_kills<T>(attempt: impl Fn() -> RedisResult<T>) -> RedisResult<T> {
    (0..3).fold(attempt(), |outcome, _| match outcome {
        Err(error) if error.is_io_error() => attempt(),
        outcome => outcome,
    })
}
