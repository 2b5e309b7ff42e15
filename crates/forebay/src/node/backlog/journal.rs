//! A backlog's copy in Redis: a sorted set of items, scored by when they are due on the clock of Redis.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ::redis::FromRedisValue;

use super::{Item, PAGE};
use crate::clock::{self, Millis};
use crate::fault::Fault;
use crate::node::link::Link;
use crate::redis::{Call, Primary, Script};
use crate::{Error, Name};

/// The first byte of a member. A name follows `NAME`.
const NAME: u8 = b'n';
const ALL: u8 = b'*';
/// The version of the members and scores, which is part of the key.
const FORMAT: u8 = 1;
/// How long an item is left to the node that added it.
const GRACE: Millis = 200;
const POLL: Millis = 1000;
/// How often a node says that it is still acting.
const HEARTBEAT: Duration = Duration::from_millis(GRACE as u64 / 2);

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("journal.lua")));

pub(super) struct Journal {
    link: Arc<Link>,
    key: Vec<u8>,
    busy: Vec<u8>,
    fault: Fault,
}

impl Journal {
    pub(super) fn new(link: Arc<Link>, name: &str) -> Self {
        let key = link.layout.meta(&format!("backlog{FORMAT}:{name}"));
        let fault = Fault::new(format!("keeping delayed deletes in Redis ({name})"));
        Self { busy: [&key[..], b":busy"].concat(), key, link, fault }
    }

    /// Times here and below are on this node's clock.
    pub(super) async fn add(&self, items: &[Item], due: Millis) {
        for items in items.chunks(PAGE) {
            if self.run::<()>("add", due, items).await.is_none() {
                return;
            }
        }
    }

    /// A page of what other nodes have left undone, and when to look again.
    pub(super) async fn overdue(&self) -> (Vec<Item>, Millis) {
        let reply = self.run("overdue", clock::now() - GRACE, &[]).await;
        let (members, wait): (Vec<Vec<u8>>, Option<Millis>) = reply.unwrap_or_default();
        let item = |member: &Vec<u8>| member.strip_prefix(&[NAME]).map(Name::from_slice);
        (members.iter().map(item).collect(), clock::now() + wait.map_or(POLL, |wait| wait.min(POLL)))
    }

    /// Keeps other nodes away while `act` runs, then strikes out those of the items that were due when it `started`.
    pub(super) async fn strike_after(&self, act: impl Future<Output = ()>, items: &[Item], started: Millis) {
        let heartbeat = async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                self.run::<()>("busy", started, &[]).await;
            }
        };
        tokio::select! {
            () = act => {}
            () = heartbeat => {}
        }
        self.run::<()>("strike", started, items).await;
    }

    /// A failure is only logged: the items are in memory too, and to wait for Redis would hold up deletes.
    async fn run<T: FromRedisValue>(&self, verb: &str, time: Millis, items: &[Item]) -> Option<T> {
        if !self.link.is_up() {
            return None;
        }
        let build = |primary: Primary| {
            let time = primary.now() + time - clock::now();
            let call = Call::script(&SCRIPT, 2).with((&self.key, &self.busy, verb, time));
            items.iter().fold(call, |call, item| call.with(member(item)))
        };
        let outcome: Result<T, Error> =
            self.link.redis.call(&self.key, build).await.and_then(|reply| reply.parse());
        if verb == "add" {
            self.fault.note(&outcome);
        }
        outcome.ok()
    }
}

fn member(item: &Item) -> Vec<u8> {
    item.as_ref().map_or(vec![ALL], |name| [&[NAME], name.as_slice()].concat())
}
