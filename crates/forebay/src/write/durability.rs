//! What Redis must do with a write before it is acknowledged, and whether its settings let it.

use std::time::Duration;

use ::redis::InfoDict;
use parking_lot::Mutex;

use crate::Error;
use crate::clock::{self, Millis};
use crate::redis::{Call, Primary, Redis, Reply, failure};

/// Settings can change while a server runs.
const RECHECK_AFTER: Millis = 5000;
/// Under `appendfsync everysec` a sync is due within a second, and Redis lets it slip by another.
const SYNC_WAIT: Duration = Duration::from_secs(2);
const NO_ARGS: &[&str] = &[];

/// Where a written-behind write is when it is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    /// On the disk of the Redis primary, and in its replicas if it has any.
    #[default]
    Disk,
    /// In the primary's replicas, of which there must be one. It is lost if all stop together.
    Replica,
    /// In the primary's memory. It is lost in a restart, a failover or an eviction.
    Memory,
}

pub(super) struct Promise {
    /// Waiting blocks a connection, and covers only the writes that were made on it.
    pub(super) lane: Redis,
    key: Vec<u8>,
    durability: Durability,
    patience: Duration,
    checked: Mutex<Option<Checked>>,
}

#[derive(Clone, Copy)]
struct Checked {
    connection: u64,
    at: Millis,
    /// Otherwise the server syncs before it answers, or no sync was promised.
    must_wait_for_sync: bool,
}

/// What a primary says of itself. The settings are `None` where `CONFIG` is refused.
struct Facts {
    info: InfoDict,
    appendfsync: Option<String>,
    lax_on_rewrite: Option<String>,
    has_waitaof: bool,
}

impl Promise {
    pub(super) fn new(redis: &Redis, key: Vec<u8>, durability: Durability) -> Self {
        let patience = redis.timeout();
        // A batch may have to wait out the waits for a write that is being set aside.
        let lane = redis.lane((patience + SYNC_WAIT) * 2);
        Self { lane, key, durability, patience, checked: Mutex::new(None) }
    }

    /// As `queue.lua` takes it.
    pub(super) fn replicas_needed(&self) -> &'static str {
        match self.durability {
            Durability::Disk => "if-any",
            Durability::Replica => "always",
            Durability::Memory => "never",
        }
    }

    /// Fails with [`ErrorKind::Config`](crate::ErrorKind::Config), naming the setting, if the primary cannot keep the promise.
    pub(super) async fn check(&self) -> Result<(), Error> {
        let recent = self.checked.lock().is_some_and(|checked| clock::now() - checked.at < RECHECK_AFTER);
        if recent || self.durability == Durability::Memory { Ok(()) } else { self.examine().await.map(drop) }
    }

    /// As [`check`](Self::check), and also for a replica that is needed from the start.
    pub(super) async fn check_at_start(&self) -> Result<(), Error> {
        self.check().await?;
        if self.durability == Durability::Replica && self.call("PING", NO_ARGS).await?.primary.replicas == 0 {
            return Err(Error::config(
                "durability = \"replica\" needs a Redis replica, and the primary has none",
            ));
        }
        Ok(())
    }

    /// Returns once all that was written to `primary` on this lane is as durable as was promised.
    pub(super) async fn confirm(&self, primary: Primary, replicated: bool) -> Result<(), Error> {
        if self.durability == Durability::Memory {
            return Ok(());
        }
        let known = self.checked.lock().filter(|checked| checked.connection == primary.connection);
        let checked = match known {
            Some(checked) => checked,
            None => self.examine().await?,
        };
        if checked.connection != primary.connection {
            return Err(reconnected());
        }
        if checked.must_wait_for_sync {
            let limit = clock::millis(self.patience + SYNC_WAIT);
            let reply = self.call("WAITAOF", (1, 0, limit)).await?;
            if from(primary, reply)?.parse::<(u32, u32)>()?.0 == 0 {
                return Err(failure("Redis did not sync it to disk in time: check `appendfsync`"));
            }
        }
        let wanted = primary.replicas.max(replicated.into());
        if wanted > 0 {
            let reply = self.call("WAIT", (wanted, clock::millis(self.patience))).await?;
            let copies: u32 = from(primary, reply)?.parse()?;
            if copies < wanted {
                return Err(failure(format!(
                    "only {copies} of {wanted} Redis replicas confirmed it in time"
                )));
            }
        }
        Ok(())
    }

    async fn call(&self, command: &str, args: impl ::redis::ToRedisArgs) -> Result<Reply, Error> {
        self.lane.call(&self.key, |_| Call::command(command).with(&args)).await
    }

    async fn examine(&self) -> Result<Checked, Error> {
        *self.checked.lock() = None;
        let setting = async |name: &str| {
            self.call("CONFIG", ("GET", name)).await.and_then(Reply::parse::<Vec<String>>).ok()?.pop()
        };
        // The first and the last call share a connection, so a failure between them was a refusal.
        let primary = self.call("PING", NO_ARGS).await?.primary;
        let facts = Facts {
            appendfsync: setting("appendfsync").await,
            lax_on_rewrite: setting("no-appendfsync-on-rewrite").await,
            has_waitaof: self.call("WAITAOF", (0, 0, 1)).await.is_ok(),
            info: from(primary, self.call("INFO", NO_ARGS).await?)?.parse()?,
        };
        if let Some(problem) = facts.problem(self.durability) {
            return Err(Error::config(format!("write-behind could lose acknowledged writes: {problem}")));
        }
        let must_wait_for_sync = self.durability == Durability::Disk && facts.has_waitaof;
        let checked = Checked { connection: primary.connection, at: clock::now(), must_wait_for_sync };
        Ok(*self.checked.lock().insert(checked))
    }
}

impl Facts {
    fn problem(&self, durability: Durability) -> Option<String> {
        let policy: String = self.info.get("maxmemory_policy").unwrap_or_default();
        if policy.starts_with("allkeys") {
            return Some(format!(
                "Redis has `maxmemory-policy {policy}`, which can evict the queue. Set it to volatile-lru or \
                 noeviction, or accept the risk with durability = \"memory\""
            ));
        }
        let fix = match (self.appendfsync.as_deref(), self.lax_on_rewrite.as_deref()) {
            _ if durability != Durability::Disk => return None,
            _ if self.info.get::<u8>("aof_enabled") != Some(1) => {
                "Redis has `appendonly no`. Set `appendonly yes` and `appendfsync always`"
            }
            (Some("no"), _) => "Redis has `appendfsync no`. Set `appendfsync always`",
            (_, Some("yes")) => "Redis has `no-appendfsync-on-rewrite yes`. Set it to no",
            _ if self.has_waitaof => return None,
            (None, _) => {
                "Redis refuses CONFIG and has no WAITAOF, so `appendfsync always` cannot be confirmed. Use Redis \
                 7.2 or later"
            }
            (Some("always"), _) => return None,
            _ => "Redis has `appendfsync everysec` and no WAITAOF. Set `appendfsync always`",
        };
        Some(format!("{fix}, or accept the risk with durability = \"replica\" or \"memory\""))
    }
}

/// A reply on another connection says nothing of the writes on this one.
fn from(primary: Primary, reply: Reply) -> Result<Reply, Error> {
    if reply.primary.connection == primary.connection { Ok(reply) } else { Err(reconnected()) }
}

fn reconnected() -> Error {
    failure("the connection to Redis was replaced meanwhile")
}
