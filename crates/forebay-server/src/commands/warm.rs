//! `forebay warm`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use super::terminal::{progress, say, set_total};
use super::{ConfigFile, start_logging};
use crate::service::Service;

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
        let loaded = self.warm(&service).await;
        service.close().await;
        let loaded = loaded.with_context(|| format!("cannot warm {}", self.cache))?;
        say(format_args!("{}: {loaded} keys loaded", self.cache));
        Ok(ExitCode::SUCCESS)
    }

    async fn warm(&self, service: &Service) -> Result<u64> {
        let (cache, bar) =
            (service.cache(self.cache.as_bytes())?, progress(format!("warming {}", self.cache)));
        // Counting a large table takes a while, so it goes on beside the work, and only if someone is watching.
        let count = async {
            if !bar.is_hidden()
                && let Ok(keys) = cache.rows.count_keys().await
            {
                set_total(&bar, keys);
            }
            std::future::pending().await
        };
        tokio::select! {
            loaded = cache.warm_all(|more| bar.inc(more)) => Ok(loaded?),
            never = count => never,
        }
    }
}
