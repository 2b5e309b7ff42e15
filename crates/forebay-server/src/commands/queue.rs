//! `forebay queue`: the written-behind writes that the database refused.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};

use super::terminal::say;
use super::{ConfigFile, start_logging};
use crate::service::{Served, Service};

#[derive(Subcommand)]
pub(super) enum Queue {
    /// Show how many writes are queued, and each one that was set aside, with the reason
    List {
        #[command(flatten)]
        file: ConfigFile,
        /// The cache [default: all that write behind]
        cache: Option<String>,
    },
    /// Queue set-aside writes again, behind all others, and apply them. Exits 1 if any is refused again
    Retry(Choice),
    /// Forget set-aside writes
    Drop(Choice),
    /// Try the first queued write, and set it aside however it fails. It is for a write that holds up the rest
    Unblock {
        #[command(flatten)]
        file: ConfigFile,
        /// The cache
        cache: String,
    },
}

#[derive(Args)]
pub(super) struct Choice {
    #[command(flatten)]
    file: ConfigFile,
    /// The cache
    cache: String,
    /// The ids that `forebay queue list` shows
    #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
    ids: Vec<u64>,
    /// Every write of the cache that is set aside
    #[arg(long)]
    all: bool,
}

impl Queue {
    pub(super) async fn run(self) -> Result<ExitCode> {
        start_logging("error");
        let (Self::List { file, .. }
        | Self::Unblock { file, .. }
        | Self::Retry(Choice { file, .. })
        | Self::Drop(Choice { file, .. })) = &self;
        let service = file.open_for("queue").await?;
        let outcome = match &self {
            Self::List { cache, .. } => list(&service, cache.as_deref()).await,
            Self::Retry(choice) => choice.retry(&service).await,
            Self::Drop(choice) => choice.drop(&service).await,
            Self::Unblock { cache, .. } => unblock(&service, cache).await,
        };
        service.close().await;
        outcome
    }
}

async fn list(service: &Service, only: Option<&str>) -> Result<ExitCode> {
    let mut queues: Vec<_> = service
        .stats()
        .caches
        .into_iter()
        .filter_map(|cache| Some((cache.name, cache.writes?.queue?)))
        .collect();
    queues.retain(|(name, _)| only.is_none_or(|only| only == name));
    if queues.is_empty() {
        bail!(
            "no cache{} has write = \"behind\"",
            only.map(|name| format!(" named {name:?}")).unwrap_or_default()
        );
    }
    for (name, queue) in queues {
        say(format_args!("{name}: {} queued, {} set aside", queue.queued, queue.set_aside));
        let show = |write: forebay::SetAside| {
            let time = humantime::format_rfc3339_seconds(write.accepted);
            let line = format!("{} {time} {name}:{} {}: {}", write.id, write.key, write.write, write.reason);
            say(format_args!("  {}", line.replace(char::is_control, " ")));
        };
        service.cache(name.as_bytes())?.each_set_aside(show).await?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn unblock(service: &Service, name: &str) -> Result<ExitCode> {
    let cache = &service.cache(name.as_bytes())?.cache;
    cache.unblock_queue().await?;
    cache.flush().await?;
    list(service, Some(name)).await
}

async fn set_aside_ids(cache: &Served) -> Result<Vec<u64>> {
    let mut ids = Vec::new();
    cache.each_set_aside(|write| ids.push(write.id)).await?;
    Ok(ids)
}

impl Choice {
    /// The chosen ids in ascending order, and the highest of all that are set aside.
    async fn ids(&self, cache: &Served) -> Result<(Vec<u64>, u64)> {
        let known = set_aside_ids(cache).await?;
        if let Some(id) = self.ids.iter().find(|id| known.binary_search(id).is_err()) {
            bail!("{} has no write {id} set aside: see `forebay queue list`", self.cache);
        }
        let (highest, mut chosen) =
            (known.last().copied().unwrap_or(0), if self.all { known } else { self.ids.clone() });
        chosen.sort_unstable();
        Ok((chosen, highest))
    }

    async fn retry(&self, service: &Service) -> Result<ExitCode> {
        let cache = service.cache(self.cache.as_bytes())?;
        let (ids, highest) = self.ids(cache).await?;
        let count = cache.cache.retry_set_aside(&ids).await?;
        service.flush().await?;
        let again = set_aside_ids(cache).await?.into_iter().filter(|id| *id > highest).count();
        say(format_args!("{}: {count} retried, {again} set aside since", self.cache));
        Ok(if again == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    async fn drop(&self, service: &Service) -> Result<ExitCode> {
        let cache = service.cache(self.cache.as_bytes())?;
        let count = cache.cache.drop_set_aside(&self.ids(cache).await?.0).await?;
        say(format_args!("{}: {count} dropped", self.cache));
        Ok(ExitCode::SUCCESS)
    }
}
