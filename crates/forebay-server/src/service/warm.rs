//! Loading what the config names before the node says that it is ready.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use forebay::{Error, ErrorKind};
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::Service;
use crate::config::{CacheConfig, Config, Pin};

const DEFAULT_WARM_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) enum Job {
    Warm,
    Pin,
}

impl Job {
    fn setting(self) -> &'static str {
        match self {
            Self::Warm => "warm",
            Self::Pin => "pin",
        }
    }

    pub(super) fn blame(self, config: &Config, cache: &str, error: Error) -> Error {
        config.blame(&["cache", cache, self.setting()], format!("`{}`: {error}", self.setting()))
    }
}

/// Each job of a cache, with its `SELECT` of keys.
pub(super) fn jobs(cache: &CacheConfig) -> Vec<(Job, &str)> {
    let mut jobs: Vec<_> = cache.warm.iter().map(|select| (Job::Warm, select.as_str())).collect();
    if let Some(Pin::Select(select)) = &cache.pin {
        jobs.push((Job::Pin, select));
    }
    jobs
}

impl Service {
    /// Warms and pins. The node is ready when that is done, or at the deadline, and the work goes on past it.
    /// Only a mistake in the config is an error.
    pub(crate) async fn warm_up(&self, config: &Config) -> Result<(), Error> {
        let mut work = Vec::new();
        for (name, cache) in &config.caches {
            work.extend(jobs(cache).into_iter().map(|(job, select)| self.persist(config, name, job, select)));
        }
        let mut jobs = pin!(try_join_all(work));
        let in_time =
            timeout(config.warm_timeout.unwrap_or(DEFAULT_WARM_TIMEOUT), &mut jobs).await.ok().transpose()?;
        self.ready.store(true, Ordering::Relaxed);
        tracing::info!("ready");
        if in_time.is_none() {
            tracing::warn!("warm_timeout has passed, so the node is ready while it is still warming");
            jobs.await?;
        }
        Ok(())
    }

    /// Tries a job until it works, as an outage at start-up must not leave keys unpinned for good.
    async fn persist(&self, config: &Config, cache: &str, job: Job, select: &str) -> Result<(), Error> {
        let setting = job.setting();
        let mut failing = false;
        loop {
            match self.attempt(cache, job, select).await {
                Ok(keys) => {
                    tracing::info!(cache, keys, "loaded the keys of `{setting}`");
                    return Ok(());
                }
                Err(error) if matches!(error.kind(), ErrorKind::Config | ErrorKind::Invalid) => {
                    return Err(job.blame(config, cache, error));
                }
                Err(error) if !failing => {
                    tracing::warn!(cache, %error, "`{setting}` failed, and will be retried")
                }
                Err(_) => {}
            }
            failing = true;
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn attempt(&self, cache: &str, job: Job, select: &str) -> Result<usize, Error> {
        let cache = &self.cache(cache.as_bytes())?.cache;
        // A follower's first act may be to clear the cache. Memory is worth warming even while Redis is down.
        self.sync()
            .await
            .or_else(|error| if error.kind() == ErrorKind::Redis { Ok(()) } else { Err(error) })?;
        let keys = self.database.keys(select).await?;
        match job {
            Job::Warm => cache.warm(&keys).await.map(|_| keys.len()),
            Job::Pin => cache.pin(&keys).await.map(|_| keys.len()),
        }
    }
}
