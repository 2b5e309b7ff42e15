//! Questions for every primary: its keys, and its health.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::InfoDict;
use serde::Serialize;
use tokio::time::Instant;

use super::channel::Channel;
use super::url::Address;
use super::{Redis, View, failure};
use crate::Error;

/// How many keys one `SCAN` looks at: about a millisecond of the server's time.
const SCAN_STEP: u32 = 1000;

/// The state of one Redis primary. The figures are 0 if it is out of reach.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RedisHealth {
    /// Its `host:port`.
    pub address: String,
    /// Whether it answered.
    pub reachable: bool,
    /// The bytes of memory that it uses.
    pub used_memory: u64,
    /// The bytes that it may use, or 0 for no limit.
    pub max_memory: u64,
    /// How many clients are connected to it.
    pub connections: u64,
    /// How many keys its database holds, ours or not.
    pub keys: u64,
    /// The bytes of memory in its machine, or 0 if it does not say.
    pub system_memory: u64,
    /// The version of Redis that it is, or is compatible with.
    pub version: String,
    /// Its `maxmemory-policy`.
    pub eviction_policy: String,
    /// Whether it keeps an append-only file.
    pub append_only: bool,
}

impl RedisHealth {
    /// Asks each primary at `url`, with no node, and so writes nothing. Fails if any is out of reach for `timeout`.
    pub async fn of(url: &str, timeout: Duration) -> Result<Vec<Self>, Error> {
        let redis = Redis::new(url, timeout)?;
        redis.refresh().await?;
        Ok(redis.health().await)
    }
}

/// How far a scan has come. The default is its start.
#[derive(Default)]
pub(crate) struct ScanCursor {
    /// The primaries when the scan began. A position means nothing to any other.
    view: Option<View>,
    done: Vec<Address>,
    position: u64,
}

impl Redis {
    /// The next page of the keys that match, which may be empty, or `None` after the last. A key may come twice.
    /// The scan fails if a primary is replaced meanwhile.
    pub(crate) async fn scan(
        &self,
        pattern: &[u8],
        cursor: &mut ScanCursor,
    ) -> Result<Option<Vec<Vec<u8>>>, Error> {
        if cursor.view.is_none() {
            cursor.view = Some(self.refresh().await?);
        }
        let routes = self.routes(Instant::now() + self.lane.timeout).await?;
        let Some(channel) = routes.channels.iter().find(|channel| !cursor.done.contains(channel.address()))
        else {
            return Ok(None);
        };
        let mut command = redis::pipe();
        command.cmd("SCAN").arg(cursor.position).arg("MATCH").arg(pattern).arg("COUNT").arg(SCAN_STEP);
        let ((position, keys),): ((u64, Vec<Vec<u8>>),) = channel.query(&command).await?;
        if cursor.view != Some(routes.topology.view()) {
            return Err(failure("a Redis primary was replaced during a scan: start again"));
        }
        cursor.position = position;
        if position == 0 {
            cursor.done.push(channel.address().clone());
        }
        Ok(Some(keys))
    }

    /// One entry for each primary, or for each address of the URL if none has been found.
    pub(crate) async fn health(&self) -> Vec<RedisHealth> {
        match self.routes(Instant::now() + self.lane.timeout).await {
            Ok(routes) => join_all(routes.channels.iter().map(health)).await,
            Err(_) => self.deployment.target().seeds.iter().map(out_of_reach).collect(),
        }
    }
}

async fn health(channel: &Arc<Channel>) -> RedisHealth {
    let mut commands = redis::pipe();
    commands.cmd("INFO").cmd("DBSIZE");
    let Ok((info, keys)) = channel.query::<(InfoDict, u64)>(&commands).await else {
        return out_of_reach(channel.address());
    };
    RedisHealth {
        address: channel.address().to_string(),
        reachable: true,
        used_memory: info.get("used_memory").unwrap_or_default(),
        max_memory: info.get("maxmemory").unwrap_or_default(),
        connections: info.get("connected_clients").unwrap_or_default(),
        keys,
        system_memory: info.get("total_system_memory").unwrap_or_default(),
        version: info.get("redis_version").unwrap_or_default(),
        eviction_policy: info.get("maxmemory_policy").unwrap_or_default(),
        append_only: info.get("aof_enabled") == Some(1),
    }
}

fn out_of_reach(address: &Address) -> RedisHealth {
    RedisHealth { address: address.to_string(), ..RedisHealth::default() }
}
