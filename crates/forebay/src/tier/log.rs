//! R5: the log through which nodes hear of invalidations. It is a trimmed Redis Stream; `log.lua` has its rules.

use std::sync::LazyLock;
use std::time::Duration;

use ::redis::Value;

use super::message::{Message, Place};
use super::shared::{array, unexpected};
use crate::Error;
use crate::redis::{Call, Layout, Redis, Script};

/// How long one read waits. Probes come more often, so an empty read hints that the log was replaced.
const BLOCK: Duration = Duration::from_secs(2);
const PAGE: usize = 256;

static APPEND: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("log.lua"), include_str!("append.lua"))));
static HEAD: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("log.lua"), include_str!("head.lua"))));

/// An entry of the log. One that this version cannot read has no message.
pub(crate) type Item = (Place, Option<Message>);

pub(crate) struct Log {
    redis: Redis,
    blocking: Redis,
    key: Vec<u8>,
    state: Vec<u8>,
}

impl Log {
    pub(crate) fn new(redis: &Redis, layout: &Layout, timeout: Duration) -> Self {
        let blocking = redis.lane(timeout + BLOCK);
        Self { redis: redis.clone(), blocking, key: layout.meta("log"), state: layout.meta("state") }
    }

    fn script(&self, script: &'static Script) -> Call {
        Call::script(script, 2).with(&self.key).with(&self.state)
    }

    pub(crate) async fn append(&self, messages: &[Message]) -> Result<(), Error> {
        for messages in messages.chunks(PAGE) {
            self.redis.call(&self.key, |_| with_messages(self.script(&APPEND), messages)).await?;
        }
        Ok(())
    }

    /// A sequel that deletes `entries` and then appends. They must be on the log's server, and not in a cluster.
    pub(crate) fn delete_and_append(&self, entries: &[Vec<u8>], messages: &[Message]) -> Call {
        let call = Call::eval(&APPEND, 2 + entries.len()).with(&self.key).with(&self.state).with(entries);
        with_messages(call, messages)
    }

    /// The last entry's place, and the id of the primary that has it. R8 is enforced here.
    pub(crate) async fn head(&self) -> Result<(Place, u64), Error> {
        let reply = self.blocking.call(&self.key, |_| self.script(&HEAD)).await?;
        Ok((place(&reply.value).ok_or_else(unexpected)?, reply.primary.id))
    }

    /// Waits for entries after `cursor`, and gives them with the id of the primary that has them.
    pub(crate) async fn wait(&self, cursor: Place) -> Result<(Vec<Item>, u64), Error> {
        let build = |_| {
            let options = ("COUNT", PAGE, "BLOCK", BLOCK.as_millis() as u64);
            Call::command("XREAD").with(options).with(("STREAMS", &self.key, id(cursor)))
        };
        let reply = self.blocking.call(&self.key, build).await?;
        let stream = array(reply.value)?.pop().unwrap_or_default();
        Ok((items(array(stream)?.pop().unwrap_or_default())?, reply.primary.id))
    }

    /// A page of the entries after `cursor` that are still there.
    pub(crate) async fn page(&self, cursor: Place) -> Result<Vec<Item>, Error> {
        let build = |_| Call::command("XRANGE").with(&self.key).with((id(cursor.next()), "+", "COUNT", PAGE));
        items(self.redis.call(&self.key, build).await?.value)
    }
}

fn with_messages(call: Call, messages: &[Message]) -> Call {
    messages
        .iter()
        .map(Message::encode)
        .fold(call, |call, (kind, body)| call.with(kind).with(body.as_slice()))
}

fn id(place: Place) -> String {
    format!("{}-{}", place.incarnation, place.number)
}

fn place(id: &Value) -> Option<Place> {
    let Value::BulkString(id) = id else { return None };
    let (incarnation, number) = str::from_utf8(id).ok()?.split_once('-')?;
    Some(Place { incarnation: incarnation.parse().ok()?, number: number.parse().ok()? })
}

fn items(entries: Value) -> Result<Vec<Item>, Error> {
    let item = |entry: &Value| {
        let [id, fields] = entry.as_sequence()? else { return None };
        let [Value::BulkString(kind), Value::BulkString(body)] = fields.as_sequence()? else {
            return Some((place(id)?, None));
        };
        Some((place(id)?, Message::decode(kind, body)))
    };
    array(entries)?.iter().map(|entry| item(entry).ok_or_else(unexpected)).collect()
}
