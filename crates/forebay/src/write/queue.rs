//! One cache's queue in Redis. `queue.lua` has the rules.

use std::sync::LazyLock;

use ::redis::Value;

use super::durability::{Durability, Promise};
use super::entry::{self, Entry};
use super::in_doubt;
use crate::redis::{Call, Layout, Redis, Reply, Script};
use crate::tier::shared::{array, unexpected};
use crate::unique::unique;
use crate::{Error, ErrorKind, Name};

static STEP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("queue.lua")));

/// A queue is full at this size too, however few its writes.
const MAX_QUEUE_BYTES: usize = 256 << 20;
/// About the most that one step reads, which bounds how long it holds Redis.
const MAX_READ_BYTES: usize = 4 << 20;
const MAX_PENDING_ENTRIES: usize = 4096;

pub(super) struct Queue {
    /// The state, the entries, the index and those set aside. They share a slot.
    keys: [Vec<u8>; 4],
    pub(super) capacity: u64,
    pub(super) promise: Promise,
    main: Redis,
    /// Pages are large, and must hold up neither reads nor acknowledgements.
    bulk: Redis,
}

/// The writes to one key that are still in the queue.
pub(crate) enum Pending {
    Entries(Vec<Entry>),
    /// They are too many to read. This is the number of the last.
    Through(u64),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Status {
    pub(super) tail: u64,
    pub(super) queued: u64,
    pub(super) set_aside: u64,
    pub(super) oldest_millis: u64,
}

impl Queue {
    pub(super) fn new(redis: &Redis, layout: &Layout, cache: &str, terms: (Durability, u64)) -> Self {
        let key = |part| layout.key(format_args!("q:{{{cache}}}:{part}"));
        let keys = ["state", "entries", "index", "aside"].map(key);
        let promise = Promise::new(redis, keys[0].clone(), terms.0);
        Self { keys, capacity: terms.1, promise, main: redis.clone(), bulk: redis.lane(redis.timeout() * 5) }
    }

    async fn step(&self, lane: &Redis, step: &str, args: impl Fn(Call) -> Call) -> Result<Reply, Error> {
        let call = || self.keys.iter().fold(Call::script(&STEP, self.keys.len()), Call::with);
        lane.call(&self.keys[0], |_| args(call().with(step))).await
    }

    /// Appends as many of `bodies` as there is room for, and returns their count once they are durable.
    pub(super) async fn push(&self, bodies: &[Vec<u8>], sequel: Option<&Call>) -> Result<usize, Error> {
        let terms = (self.promise.replicas_needed(), self.capacity, MAX_QUEUE_BYTES);
        let args = |call: Call| {
            sequel.cloned().into_iter().fold(call.with(fresh_id()).with(terms).with(bodies), Call::then)
        };
        let reply = self.step(&self.promise.lane, "push", args).await.map_err(unconfirmed)?;
        let primary = reply.primary;
        let (taken, replicated): (i64, bool) =
            if sequel.is_some() { reply.parse::<(_, Value)>()?.0 } else { reply.parse()? };
        let taken = usize::try_from(taken).map_err(|_| {
            let state = String::from_utf8_lossy(&self.keys[0]);
            let message = format!(
                "the write was not taken, since the Redis primary has no replica to hold it: bring one back, or if \
                 they are gone for good run `HSET {state} replicated 0`"
            );
            Error::new(ErrorKind::Redis, message)
        })?;
        if taken > 0 {
            self.promise.confirm(primary, replicated).await.map_err(unconfirmed)?;
        }
        Ok(taken)
    }

    /// The first entries whose numbers are above `after`.
    pub(super) async fn page(&self, after: u64, most: usize) -> Result<Vec<Entry>, Error> {
        entries(self.step(&self.bulk, "page", |call| call.with((after, most, MAX_READ_BYTES))).await?.value)
    }

    pub(super) async fn pending(&self, names: &[Name]) -> Result<Vec<Pending>, Error> {
        let prefixes: Vec<_> = names.iter().map(|name| entry::prefix(name)).collect();
        let args = |call: Call| call.with((MAX_PENDING_ENTRIES, MAX_READ_BYTES)).with(&prefixes);
        let pending = |value| match value {
            Value::Int(last) => Ok(Pending::Through(last as u64)),
            value => entries(value).map(Pending::Entries),
        };
        array(self.step(&self.main, "pending", args).await?.value)?.into_iter().map(pending).collect()
    }

    /// Drops entries of one id, if they are still the first in the queue.
    pub(super) async fn trim(&self, entries: &[Entry]) -> Result<(), Error> {
        let bytes: usize = entries.iter().map(|entry| entry.bytes).sum();
        let members: Vec<_> = entries.iter().map(Entry::member).collect();
        let args = |call: Call| call.with((entries[0].queue.as_str(), bytes)).with(&members);
        self.step(&self.bulk, "trim", args).await.map(drop)
    }

    /// Copies a refused entry aside, and returns once the copy is durable.
    pub(super) async fn refuse(&self, queue: &str, number: u64, why: &str) -> Result<(), Error> {
        let reply = self.step(&self.promise.lane, "refuse", |call| call.with((queue, number, why))).await?;
        self.promise.confirm(reply.primary, reply.parse()?).await
    }

    pub(super) async fn list(&self, after: u64, most: usize) -> Result<Vec<(Entry, Option<String>)>, Error> {
        let reply = self.step(&self.bulk, "list", |call| call.with((after, most))).await?;
        let (listed, whys): (Value, Vec<Option<String>>) = reply.parse()?;
        Ok(entries(listed)?.into_iter().zip(whys).collect())
    }

    /// A failover undoes both halves of the move or neither, so it needs no confirming.
    pub(super) async fn retry(&self, numbers: &[u64]) -> Result<Vec<Entry>, Error> {
        entries(self.step(&self.bulk, "retry", |call| call.with(fresh_id()).with(numbers)).await?.value)
    }

    pub(super) async fn discard(&self, numbers: &[u64]) -> Result<usize, Error> {
        self.step(&self.bulk, "drop", |call| call.with(numbers)).await?.parse()
    }

    pub(super) async fn status(&self) -> Result<Status, Error> {
        let (head, tail, set_aside, oldest_millis): (u64, u64, _, _) =
            self.step(&self.main, "status", |call| call).await?.parse()?;
        Ok(Status { tail, queued: tail - head, set_aside, oldest_millis })
    }
}

/// Whatever the cause, its kind must not be one that says that nothing changed.
fn unconfirmed(cause: Error) -> Error {
    in_doubt(&Error::new(ErrorKind::Redis, cause))
}

fn fresh_id() -> String {
    format!("{:016x}", unique())
}

fn entries(stored: Value) -> Result<Vec<Entry>, Error> {
    let entry = |stored: &Value| match stored {
        Value::BulkString(stored) => Entry::decode(stored),
        _ => Err(unexpected()),
    };
    array(stored)?.iter().map(entry).collect()
}
