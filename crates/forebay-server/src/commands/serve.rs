//! `forebay serve`.

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::signals::Signals;
use super::terminal::say;
use super::{ConfigFile, environment, start_logging};
use crate::config::parse_address;
use crate::{Config, Server};

#[derive(Args)]
pub(super) struct Serve {
    #[command(flatten)]
    file: ConfigFile,
    /// Cache this table by its primary key, with no config file. Repeat it for more tables
    #[arg(long = "table", value_name = "TABLE", conflicts_with = "config")]
    tables: Vec<String>,
    /// mysql://USER:PASSWORD@HOST:3306/NAME or sqlite:FILE. FOREBAY_DATABASE keeps it out of the process list
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// redis://HOST:6379, or FOREBAY_REDIS. Without it the node caches in its own memory alone
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    #[command(flatten)]
    addresses: Addresses,
}

#[derive(Args)]
pub(super) struct Addresses {
    /// Where to speak the Redis protocol. Port 0 takes any free port [default: 127.0.0.1:6380]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    resp: Option<SocketAddr>,
    /// Where to speak HTTP [default: 127.0.0.1:8380]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    http: Option<SocketAddr>,
}

impl Serve {
    pub(super) async fn run(self) -> Result<ExitCode> {
        start_logging("info");
        let mut config = if !self.tables.is_empty() {
            let mut config = Config::of_tables(self.tables);
            config.apply_environment(environment);
            config
        } else if self.database.is_some() && !self.file.config.exists() {
            bail!("name the tables to cache with --table, or a config file with --config");
        } else {
            self.file.load()?
        };
        config.database = config.flag("database", self.database).unwrap_or(config.database);
        config.redis = config.flag("redis", self.redis).or(config.redis);
        self.addresses.serve(config, |_| ()).await
    }
}

impl Addresses {
    /// Serves `config` at these addresses until a signal comes. `started` is called once the ports are known.
    pub(super) async fn serve(self, mut config: Config, started: impl FnOnce(&Server)) -> Result<ExitCode> {
        config.resp = config.flag("resp", self.resp).or(config.resp);
        config.http = config.flag("http", self.http).or(config.http);
        allow_many_files();
        #[cfg(target_os = "linux")]
        fit_pages_to(config.memory);
        let mut signals = Signals::catch()?;
        let server = tokio::select! {
            server = Server::open(config) => server?,
            _ = signals.next() => return Ok(ExitCode::SUCCESS),
        };
        say(format_args!("Listening for Redis clients on redis://{}", server.resp_address()));
        say(format_args!("Listening for HTTP on http://{}", server.http_address()));
        started(&server);
        server.run(async { _ = signals.next().await }).await?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The usual soft limit of 1,024 open files is far below `max_connections`.
fn allow_many_files() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// Huge pages make hits faster, and cost the allocator some 30 MB, which a small budget cannot spare.
#[cfg(target_os = "linux")]
fn fit_pages_to(memory: Option<u64>) {
    if memory.is_some_and(|bytes| bytes < 128 << 20)
        && let Err(error) = rustix::thread::disable_transparent_huge_pages(true)
    {
        tracing::debug!(%error, "cannot turn off huge pages");
    }
}
