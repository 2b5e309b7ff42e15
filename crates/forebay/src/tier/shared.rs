//! The shared tier: entries and their leases in Redis. Every call takes a batch, and is one round trip.

use std::sync::LazyLock;

use ::redis::Value;

use super::entry;
use crate::batcher::runs;
use crate::clock::Millis;
use crate::redis::{Call, Primary, Redis, Reply, Script};
use crate::{Error, ErrorKind};

/// How long a lease outlives its holder.
pub(crate) const LEASE: Millis = 2000;
/// About the most bytes in one request or reply, so that large values do not hold up the connection.
pub(crate) const BATCH_BYTES: usize = 4 << 20;

macro_rules! lease_script {
    ($file:literal) => {
        LazyLock::new(|| Script::new(concat!(include_str!("lease.lua"), include_str!($file))))
    };
}

static CLAIM: LazyLock<Script> = lease_script!("claim.lua");
static RENEW: LazyLock<Script> = lease_script!("renew.lua");
static RESERVE: LazyLock<Script> = lease_script!("reserve.lua");
static SETTLE: LazyLock<Script> = lease_script!("settle.lua");

/// Which entries a cache may use, on any primary.
#[derive(Clone, Copy)]
pub(crate) struct Era {
    pub(crate) epoch: u64,
    pub(crate) shape: u64,
}

impl Era {
    pub(crate) fn stamp(self, primary: Primary) -> u64 {
        entry::stamp(primary.id, self.epoch, self.shape)
    }
}

/// What came of claiming one key.
pub(crate) enum Claim {
    /// Its entry will do.
    Hit(Vec<u8>),
    /// Another attempt has its lease, for this long unless it is renewed.
    Held { token: Vec<u8>, left: Millis },
    /// The lease is ours. There may be an entry that is too old.
    Granted(Option<Vec<u8>>),
}

/// The stamp and the time on the primary that answered a claim.
#[derive(Clone, Copy)]
pub(crate) struct Witness {
    pub(crate) stamp: u64,
    pub(crate) now: Millis,
}

/// How a lease ends.
pub(crate) enum Settlement {
    Fill {
        entry: Vec<u8>,
        lifetime: Millis,
    },
    /// The old entry is out of date, and there is nothing to put in its place.
    Delete,
    Release,
}

/// The entry at each key, with the primary that it came from.
pub(crate) async fn get(redis: &Redis, keys: &[Vec<u8>]) -> Result<Vec<Option<(Vec<u8>, Primary)>>, Error> {
    let replies = redis.scatter(keys, |group, _| with_keys(Call::command("MGET"), keys, group)).await;
    let mut entries = vec![None; keys.len()];
    for (group, reply) in replies {
        let Reply { value, primary } = reply?;
        for (index, value) in group.into_iter().zip(array(value)?) {
            if let Value::BulkString(bytes) = value {
                entries[index] = Some((bytes, primary));
            }
        }
    }
    Ok(entries)
}

/// An entry will do if its load began less than `max_age` ago, and its TTL has more than its key's margin left.
pub(crate) async fn claim(
    redis: &Redis,
    keys: &[Vec<u8>],
    margins: &[Millis],
    (era, token, max_age): (Era, u64, Millis),
) -> Vec<Result<(Claim, Witness), Error>> {
    let build = |group: &[usize], primary| {
        let mut call = with_keys(Call::script(&CLAIM, group.len()), keys, group);
        call.arg(&era.stamp(primary).to_be_bytes()[..]).arg(&token.to_be_bytes()[..]).arg(LEASE).arg(max_age);
        group.iter().for_each(|&index| _ = call.arg(margins[index]));
        call
    };
    let unanswered = unexpected();
    let mut claims: Vec<_> = keys.iter().map(|_| Err(unanswered.clone())).collect();
    for (group, reply) in redis.scatter(keys, build).await {
        let parsed = reply.and_then(|Reply { value, primary }| {
            let mut values = array(value)?.into_iter();
            let Some(Value::Int(now)) = values.next() else { return Err(unexpected()) };
            let witness = Witness { stamp: era.stamp(primary), now };
            Ok(values.map(move |value| Ok((parse_claim(value)?, witness))))
        });
        match parsed {
            Ok(parsed) => group.into_iter().zip(parsed).for_each(|(index, claim)| claims[index] = claim),
            Err(error) => group.into_iter().for_each(|index| claims[index] = Err(error.clone())),
        }
    }
    claims
}

fn parse_claim(value: Value) -> Result<Claim, Error> {
    use Value::{BulkString, Int};
    use std::mem::take;
    if let Int(3) = value {
        return Ok(Claim::Granted(None));
    }
    match array(value)?.as_mut_slice() {
        [Int(1), BulkString(entry)] => Ok(Claim::Hit(take(entry))),
        [Int(2), BulkString(token), Int(left)] => Ok(Claim::Held { token: take(token), left: *left }),
        [Int(3), BulkString(entry)] => Ok(Claim::Granted(Some(take(entry)))),
        _ => Err(unexpected()),
    }
}

/// Takes a key's lease for a writer, from whoever has it.
pub(crate) async fn reserve(redis: &Redis, key: &[u8], era: Era, token: u64) -> Result<Witness, Error> {
    const KEPT: Millis = 60_000;
    let build = |primary| {
        let (stamp, token) = (era.stamp(primary).to_be_bytes(), token.to_be_bytes());
        Call::script(&RESERVE, 1).with((key, &stamp[..], &token[..], KEPT))
    };
    let reply = redis.call(key, build).await?;
    Ok(Witness { stamp: era.stamp(reply.primary), now: reply.parse()? })
}

/// A failure only lets the leases lapse, which is safe.
pub(crate) async fn renew(redis: &Redis, keys: &[Vec<u8>], token: u64) {
    let build = |group: &[usize], _| {
        let mut call = with_keys(Call::script(&RENEW, group.len()), keys, group);
        call.arg(&token.to_be_bytes()[..]).arg(LEASE);
        call
    };
    redis.scatter(keys, build).await;
}

/// Ends leases. Gives the index of each that still stood, and whether another node waits for it.
/// A failure only lets them lapse.
pub(crate) async fn settle(
    redis: &Redis,
    keys: &[Vec<u8>],
    settlements: &[Settlement],
    token: u64,
) -> Vec<(usize, bool)> {
    let weigh = |settlement: &Settlement| match settlement {
        Settlement::Fill { entry, .. } => entry.len(),
        Settlement::Delete | Settlement::Release => 0,
    };
    let (mut stood, mut start) = (Vec::new(), 0);
    for run in runs(settlements, BATCH_BYTES, weigh) {
        let keys = &keys[start..start + run.len()];
        let build = |group: &[usize], _| {
            let mut call = with_keys(Call::script(&SETTLE, group.len()), keys, group);
            call.arg(&token.to_be_bytes()[..]);
            for &index in group {
                match &run[index] {
                    Settlement::Fill { entry, lifetime } => call.arg(*lifetime).arg(entry.as_slice()),
                    Settlement::Delete => call.arg("delete").arg(""),
                    Settlement::Release => call.arg("release").arg(""),
                };
            }
            call
        };
        for (group, reply) in redis.scatter(keys, build).await {
            let outcomes = group.into_iter().zip(reply.and_then(Reply::parse::<Vec<u8>>).unwrap_or_default());
            stood.extend(
                outcomes
                    .filter(|&(_, outcome)| outcome > 0)
                    .map(|(index, outcome)| (start + index, outcome == 2)),
            );
        }
        start += run.len();
    }
    stood
}

/// R1: this deletes each value and its lease together.
pub(crate) async fn delete(redis: &Redis, keys: &[impl AsRef<[u8]>]) -> Result<(), Error> {
    for keys in keys.chunks(4096) {
        let replies = redis.scatter(keys, |group, _| with_keys(Call::command("DEL"), keys, group)).await;
        replies.into_iter().try_for_each(|(_, reply)| reply.map(drop))?;
    }
    Ok(())
}

fn with_keys(mut call: Call, keys: &[impl AsRef<[u8]>], group: &[usize]) -> Call {
    group.iter().for_each(|&index| _ = call.arg(keys[index].as_ref()));
    call
}

pub(crate) fn array(value: Value) -> Result<Vec<Value>, Error> {
    match value {
        Value::Array(values) => Ok(values),
        Value::Nil => Ok(Vec::new()),
        _ => Err(unexpected()),
    }
}

pub(crate) fn unexpected() -> Error {
    Error::new(ErrorKind::Redis, "Redis gave a reply of an unexpected form")
}
