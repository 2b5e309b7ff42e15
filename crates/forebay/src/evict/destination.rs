//! The Redis that holds an application's keys.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use tokio_util::sync::DropGuard;

use crate::fault::Fault;
use crate::node::Node;
use crate::redis::{Redis, ScanCursor};
use crate::tier::shared;
use crate::{Error, ErrorKind};

/// How soon a failover is noticed when nothing fails.
const REFRESH: Duration = Duration::from_secs(1);
/// A scan rests this many times as long as it works, and at least `MIN_REST` after each page.
const REST_FACTOR: u32 = 4;
const MIN_REST: Duration = Duration::from_millis(2);

pub(super) struct Destination {
    /// `None` for the node's own Redis.
    pub(super) url: Option<String>,
    /// Names it without a secret.
    pub(super) place: String,
    pub(super) fault: Fault,
    redis: Redis,
    /// The start of our own keys, which are never deleted: it may be our Redis under any name.
    ours: Vec<u8>,
    _refreshing: DropGuard,
}

impl Destination {
    /// Fails on a wrong URL or password. A Redis that is out of reach is logged, and tried again.
    pub(super) async fn open(node: &Arc<Node>, url: Option<String>) -> Result<Self, Error> {
        let stop = node.stop.child_token();
        let (redis, place) = match &url {
            Some(url) => Redis::new(url, node.redis_timeout).map(|redis| (redis.clone(), redis.place()))?,
            None => {
                let own = &Redis::required(node.fleet.as_ref(), "evict rules")?.link.redis;
                (own.lane(node.redis_timeout), "this node's Redis".into())
            }
        };
        let fault = Fault::new(format!("evicting from {place}"));
        if url.is_some() {
            match redis.refresh().await {
                Err(cause) if cause.kind() == ErrorKind::Config => return Err(cause),
                outcome => fault.note(&outcome),
            }
            node.spawn(&stop, |_| keep_refreshed(redis.clone()));
        }
        Ok(Self { url, place, fault, redis, ours: node.layout.key(""), _refreshing: stop.drop_guard() })
    }

    /// Gives the number of keys that it asked Redis to delete.
    pub(super) async fn delete(&self, keys: impl Iterator<Item = Vec<u8>>) -> Result<u64, Error> {
        let keys: Vec<_> = keys.filter(|key| !key.starts_with(&self.ours)).collect();
        if keys.is_empty() {
            return Ok(0);
        }
        let outcome = shared::delete(&self.redis, &keys).await;
        self.fault.note(&outcome);
        outcome.map(|()| keys.len() as u64).map_err(|cause| {
            Error::new(cause.kind(), format!("keys could not be evicted from {}: {cause}", self.place))
        })
    }

    /// Deletes the keys that match `glob` and are `wanted`, slowly enough that the application does not notice.
    pub(super) async fn sweep(&self, glob: &[u8], wanted: impl Fn(&[u8]) -> bool) -> Result<u64, Error> {
        let scanner = self.redis.lane(self.redis.timeout());
        let (mut cursor, mut deleted) = (ScanCursor::default(), 0);
        loop {
            let began = Instant::now();
            let page = scanner.scan(glob, &mut cursor).await.inspect_err(|cause| self.fault.raise(cause))?;
            let Some(keys) = page else {
                self.fault.clear();
                return Ok(deleted);
            };
            deleted += self.delete(keys.into_iter().filter(|key| wanted(key))).await?;
            sleep(MIN_REST.max(began.elapsed() * REST_FACTOR)).await;
        }
    }
}

async fn keep_refreshed(redis: Redis) {
    loop {
        sleep(REFRESH).await;
        // An outage matters, and is reported, once there is something to delete.
        let _ = redis.refresh().await;
    }
}
