//! `forebay doctor`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use forebay::Error;
use forebay_sql::{Finding, Severity};

use super::terminal::say;
use super::{ConfigFile, start_logging};
use crate::service::{Verdict, examine};
use crate::{Config, Server};

#[derive(Args)]
pub(super) struct Doctor {
    #[command(flatten)]
    file: ConfigFile,
}

impl Doctor {
    pub(super) async fn run(self) -> Result<ExitCode> {
        start_logging("error");
        let (mut faults, mut warnings) = (0, 0);
        let mut report = |verdict: Verdict| {
            let (label, count) = match verdict.severity() {
                None => ("ok", &mut 0),
                Some(Severity::Warning) => ("warning", &mut warnings),
                Some(Severity::Fault) => ("FAULT", &mut faults),
            };
            *count += 1;
            let text = match verdict {
                Verdict::Good(text) => text,
                Verdict::Failed(error) => error.to_string(),
                Verdict::Found(Finding { problem, fix, .. }) => format!("{problem}\nFix: {fix}"),
            };
            say(format_args!("{label:<8} {}", text.replace('\n', "\n         ")));
        };
        match self.config() {
            Ok(config) => {
                report(Verdict::Good(format!("config {}", self.file.config.display())));
                examine(config, &mut report).await;
            }
            Err(error) => report(Verdict::Failed(error)),
        }
        say(format_args!("\nFaults: {faults}. Warnings: {warnings}."));
        Ok(if faults == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// The ports are not tried, since the node may be running.
    fn config(&self) -> Result<Config, Error> {
        let config = self.file.load().map_err(Error::config)?;
        Server::check(&config)?;
        Ok(config)
    }
}
