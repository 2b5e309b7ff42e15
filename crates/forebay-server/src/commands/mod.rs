//! The command line. Results go to standard output, and logs and errors to standard error.

mod audit;
mod demo;
mod doctor;
mod init;
mod lock;
mod queue;
mod serve;
mod signals;
mod terminal;
mod warm;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::error::{ContextKind, ContextValue};
use clap::{Args, CommandFactory, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::Config;
use crate::service::Service;

/// Set apart from 1, by which `audit` says that it found a difference.
const FAILED: u8 = 2;

/// A cache for MySQL: memory first, Redis second, the database last.
#[derive(Parser)]
#[command(name = "forebay", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a sample shop from SQLite. It needs nothing installed
    Demo(demo::Demo),
    /// Print a config, made from the database's schema
    Init(init::Init),
    /// Check the config and its servers, and give the fix for each finding. Exits 1 on a fault
    Doctor(doctor::Doctor),
    /// Serve rows over the Redis protocol and HTTP
    Serve(serve::Serve),
    /// Compare every entry in Redis with the database, and repair it. Exits 1 if any differed
    Audit(audit::Audit),
    /// Load a whole cache into Redis
    Warm(warm::Warm),
    /// List, retry or drop the written-behind writes that the database refused
    #[command(subcommand)]
    Queue(queue::Queue),
    /// Run a command while holding a lock. Exits 75 if the lock was not had or was lost
    Lock(lock::Lock),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command in this process's arguments.
pub async fn run() -> ExitCode {
    let outcome = match parse_arguments().command {
        Command::Demo(demo) => demo.run().await,
        Command::Init(init) => init.run().await,
        Command::Doctor(doctor) => doctor.run().await,
        Command::Serve(serve) => serve.run().await,
        Command::Audit(audit) => audit.run().await,
        Command::Warm(warm) => warm.run().await,
        Command::Queue(queue) => queue.run().await,
        Command::Lock(lock) => lock.run().await,
        Command::Completions { shell } => complete(shell),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("forebay: {error:#}");
        ExitCode::from(FAILED)
    })
}

fn complete(shell: clap_complete::Shell) -> Result<ExitCode> {
    // The generator panics if it cannot write, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "forebay", &mut script);
    terminal::say(String::from_utf8(script)?);
    Ok(ExitCode::SUCCESS)
}

/// The parser quotes an argument that it does not expect, and a URL may hold a password.
fn parse_arguments() -> Cli {
    Cli::try_parse().unwrap_or_else(|mut error| {
        for part in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
            if error.get(part).is_some_and(|text| text.to_string().contains('@')) {
                error.insert(part, ContextValue::String("<a URL>".to_owned()));
                error.remove(ContextKind::Suggested);
            }
        }
        error.exit()
    })
}

/// Logs what is at `level` or above, unless `FOREBAY_LOG` says otherwise.
fn start_logging(level: &str) {
    let filter = EnvFilter::try_from_env("FOREBAY_LOG").unwrap_or_else(|_| EnvFilter::new(level));
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match environment("FOREBAY_LOG_FORMAT").as_deref() {
        Some("json") => logs.json().flatten_event(true).init(),
        format => {
            logs.with_ansi(colour).init();
            if !matches!(format, None | Some("text")) {
                tracing::error!("FOREBAY_LOG_FORMAT must be json or text");
            }
        }
    }
}

/// An empty variable counts as unset.
fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[derive(Args)]
struct ConfigFile {
    /// The config file
    #[arg(long, value_name = "FILE", default_value = "forebay.toml")]
    config: PathBuf,
}

impl ConfigFile {
    fn load(&self) -> Result<Config> {
        let mut config = Config::load(&self.config)?;
        config.apply_environment(environment);
        Ok(config)
    }

    /// Joins the servers' namespace for one job on what is in Redis, with none of a server's background work.
    async fn open_for(&self, command: &str) -> Result<Service> {
        let mut config = self.load()?;
        config.check()?;
        if config.redis.is_none() {
            bail!(
                config
                    .blame(&[], format!("`forebay {command}` works on Redis: set `redis` or FOREBAY_REDIS"))
            );
        }
        config.evict.clear();
        for cache in config.caches.values_mut() {
            (cache.bloom, cache.pin) = (None, None);
        }
        let service = Service::open(&config).await?;
        if let Some(fault) = service.stats().redis_fault {
            bail!(config.blame(&["redis"], fault));
        }
        service.sync().await?;
        Ok(service)
    }
}
