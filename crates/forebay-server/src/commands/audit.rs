//! `forebay audit`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use super::terminal::{progress, say};
use super::{ConfigFile, start_logging};
use crate::service::{Served, Service};

#[derive(Args)]
pub(super) struct Audit {
    #[command(flatten)]
    file: ConfigFile,
    /// The caches to audit [default: all]
    #[arg(value_name = "CACHE")]
    caches: Vec<String>,
}

impl Audit {
    pub(super) async fn run(self) -> Result<ExitCode> {
        start_logging("error");
        let service = self.file.open_for("audit").await?;
        let differed = self.audit(&service).await;
        service.close().await;
        Ok(if differed? == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    async fn audit(&self, service: &Service) -> Result<usize> {
        let named: Vec<_> = self.caches.iter().map(String::as_str).collect();
        let names = if named.is_empty() { service.cache_names() } else { named };
        let caches =
            names.iter().map(|name| service.cache(name.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let bar = progress("auditing".to_owned());
        let audits = Served::audit(&caches, |more| bar.inc(more)).await;
        drop(bar);
        let mut differed = 0;
        for (name, audit) in names.iter().zip(audits.context("cannot audit")?) {
            for key in &audit.differed {
                say(format_args!("repaired {name}:{}", key.escape_debug()));
            }
            say(format_args!("{name}: {} checked, {} differed", audit.checked, audit.differed.len()));
            differed += audit.differed.len();
        }
        Ok(differed)
    }
}
