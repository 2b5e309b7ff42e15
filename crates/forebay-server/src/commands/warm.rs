//! `forebay warm`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use super::terminal::{progress, say};
use super::{ConfigFile, start_logging};

#[derive(Args)]
pub(super) struct Warm {
    #[command(flatten)]
    file: ConfigFile,
    /// The cache to load
    cache: String,
}

impl Warm {
    pub(super) async fn run(self) -> Result<ExitCode> {
        start_logging("warn");
        let service = self.file.open_for("warm").await?;
        let bar = progress(format!("warming {}", self.cache));
        let loaded =
            async { service.cache(self.cache.as_bytes())?.warm_all(|more| bar.inc(more)).await }.await;
        drop(bar);
        service.close().await;
        let loaded = loaded.with_context(|| format!("cannot warm {}", self.cache))?;
        say(format_args!("{}: {loaded} keys loaded", self.cache));
        Ok(ExitCode::SUCCESS)
    }
}
