//! `forebay lock`.

mod job;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use forebay::{Forebay, LockError, LockGuard};

use self::job::Job;
use super::signals::Signals;
use super::{environment, start_logging};
use crate::config::parse_duration;

/// `EX_TEMPFAIL`: trying again later may work.
const NOT_HELD: u8 = 75;

#[derive(Args)]
pub(super) struct Lock {
    /// redis://HOST:6379, or FOREBAY_REDIS
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// The namespace of the lock. Give the library's to share a lock with it
    #[arg(long, default_value = "forebay")]
    namespace: String,
    /// How long to wait for the lock. 0s tries once
    #[arg(long, value_name = "D", default_value = "30s", value_parser = parse_duration)]
    wait: Duration,
    /// How long the lock outlives a holder that dies. It is renewed for as long as the command runs
    #[arg(long, value_name = "D", default_value = "30s", value_parser = parse_duration)]
    lease: Duration,
    /// The name of the lock
    name: String,
    /// The command. It gets the fencing token in FOREBAY_FENCING_TOKEN
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Lock {
    pub(super) async fn run(self) -> Result<ExitCode> {
        start_logging("error");
        let redis = self.redis.clone().or_else(|| environment("FOREBAY_REDIS"));
        let redis = redis.context("a lock needs Redis: give --redis URL, or set FOREBAY_REDIS")?;
        let forebay = Forebay::builder(&self.namespace).redis(&redis).connect().await?;
        let outcome = self.under_lock(&forebay).await;
        forebay.close().await;
        outcome.map(ExitCode::from)
    }

    async fn under_lock(&self, forebay: &Forebay) -> Result<u8> {
        let mut signals = Signals::catch()?;
        let lock = forebay.lock(&self.name).wait(self.wait).lease(self.lease);
        let guard = tokio::select! {
            signal = signals.next() => return Ok(by_signal(signal.as_raw())),
            acquired = lock.acquire() => match acquired {
                Ok(guard) => guard,
                Err(LockError::Failed(error)) if error.kind() != forebay::ErrorKind::Redis => return Err(error.into()),
                Err(error) => return Ok(failure(NOT_HELD, error)),
            },
        };
        let code = self.supervise(&guard, &mut signals).await?;
        Ok(match guard.release().await {
            Ok(()) => code,
            Err(error @ LockError::Lost { .. }) => failure(NOT_HELD, error),
            Err(error) => failure(code, format!("the lock will be free when its lease ends: {error}")),
        })
    }

    /// Runs the command until it ends or the lock is lost, and returns the code that a shell would.
    async fn supervise(&self, guard: &LockGuard, signals: &mut Signals) -> Result<u8> {
        let mut job = match Job::start(&self.command, guard.token()).await {
            Ok(job) => job,
            Err(cause) => {
                let code = if cause.kind() == ErrorKind::NotFound { 127 } else { 126 };
                return Ok(failure(code, format!("cannot run {}: {cause}", self.command[0].display())));
            }
        };
        loop {
            tokio::select! {
                status = job.wait() => {
                    let status = status?;
                    return Ok(status.signal().map_or(status.code().unwrap_or(1) as u8, by_signal));
                }
                signal = signals.next() => job.signal(signal).await,
                () = guard.lost() => {
                    // A holder is told a tenth of its lease before another can take the lock.
                    job.stop(self.lease / 20).await?;
                    return Ok(NOT_HELD);
                }
            }
        }
    }
}

fn by_signal(number: i32) -> u8 {
    (128 + number) as u8
}

fn failure(code: u8, message: impl std::fmt::Display) -> u8 {
    eprintln!("forebay: {message}");
    code
}
