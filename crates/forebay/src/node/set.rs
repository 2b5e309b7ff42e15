//! R10: the watches that a node has on one feed. Each distinct set has its own follower, elected among the nodes that
//! have exactly that set, so an echo vouches for precisely what its hearers watch.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};

use async_trait::async_trait;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::checkpoint::Checkpoint;
use crate::clock::{Millis, NEVER};
use crate::fault::Fault;
use crate::{Change, Changes, Error};

/// Who a follower works for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Fleet,
    /// Redis is absent or down.
    ThisNode,
}

/// What a watch keeps fresh.
#[async_trait]
pub(crate) trait Target: Send + Sync {
    fn name(&self) -> &str;

    async fn apply(&self, change: Change, scope: Scope) -> Result<(), Error>;

    /// The watch is new: nothing is known of the changes before now.
    async fn begin(&self, scope: Scope) -> Result<(), Error> {
        self.apply(Change::All, scope).await
    }

    /// Whether some changes are told only through Redis, so that a node which follows by itself can prove nothing.
    fn relies_on_calls(&self) -> bool {
        false
    }

    /// Every change made before `time` has been applied.
    fn prove(&self, time: Millis);

    /// Takes back the proofs of times after this one.
    fn disprove(&self, _after: Millis) {}
}

#[derive(Clone)]
pub(super) struct Member {
    pub(super) changes: Changes,
    pub(super) target: Arc<dyn Target>,
}

impl Member {
    fn digest(&self) -> u64 {
        xxh3_64([self.changes.feed.id(), self.target.name(), self.changes.watch.id()].join("\0").as_bytes())
    }
}

/// What outlasts changes to the set.
pub(crate) struct Following {
    pub(super) fault: Fault,
    /// How many tails this node has open.
    pub(super) tails: AtomicUsize,
    /// What this node's memory reflects, and what the fleet is known to.
    pub(super) heard: Mutex<Option<Checkpoint>>,
    pub(super) echoed: Mutex<Option<Checkpoint>>,
    pub(super) detached: AtomicBool,
    /// What the last echo proved, and when this node last applied a batch by itself.
    pub(super) echo_time: AtomicI64,
    pub(super) stepped_at: AtomicI64,
}

impl Following {
    pub(super) fn new(feed: &str) -> Self {
        Self {
            fault: Fault::new(format!("following {feed}")),
            tails: 0.into(),
            heard: Mutex::default(),
            echoed: Mutex::default(),
            detached: false.into(),
            echo_time: NEVER.into(),
            stepped_at: NEVER.into(),
        }
    }

    /// While the node follows by itself, its proof says nothing of the entries in Redis, so it must not read them.
    pub(crate) fn is_detached(&self) -> bool {
        self.detached.load(Acquire)
    }
}

pub(super) struct Set {
    pub(super) id: u64,
    pub(super) members: Vec<Member>,
    pub(super) digests: Vec<u64>,
    pub(super) following: Arc<Following>,
    /// The ticket at which it was made.
    pub(super) made: u64,
    /// The latest ticket that was answered at all, and the latest that the elected follower answered.
    pub(super) answered: AtomicU64,
    pub(super) echo: AtomicU64,
}

impl Set {
    pub(super) fn new(mut members: Vec<Member>, following: Arc<Following>, made: u64) -> Self {
        members.sort_by_cached_key(Member::digest);
        let digests: Vec<u64> = members.iter().map(Member::digest).collect();
        let id = xxh3_64(&digests.iter().flat_map(|digest| digest.to_be_bytes()).collect::<Vec<_>>());
        Self { id, members, digests, following, made, answered: 0.into(), echo: 0.into() }
    }

    pub(super) fn checkpoint(&self, position: Vec<u8>) -> Checkpoint {
        Checkpoint { watches: self.digests.clone(), position }
    }

    pub(super) fn answer(&self, ticket: u64, time: Millis) {
        let alone = self.following.is_detached();
        let proved = self.members.iter().filter(|member| !(alone && member.target.relies_on_calls()));
        proved.for_each(|member| member.target.prove(time));
        self.answered.fetch_max(ticket, Release);
        self.following.fault.clear();
    }

    /// The targets that may hold values from another server than the one that the follower's `position` is on.
    pub(super) fn strayed_from(&self, position: &[u8]) -> impl Iterator<Item = &str> {
        // Each feed is asked, and answers once for all the members that share it.
        let strayed = self.members.iter().filter(|member| member.changes.feed.strayed_from(position)).count();
        self.members.iter().filter(move |_| strayed > 0).map(|member| member.target.name())
    }

    pub(super) fn echoed(&self, ticket: u64, time: Millis, position: Vec<u8>) {
        let checkpoint = self.checkpoint(position);
        *self.following.heard.lock() = Some(checkpoint.clone());
        *self.following.echoed.lock() = Some(checkpoint);
        self.answer(ticket, time);
        self.following.echo_time.fetch_max(time, Release);
        self.echo.fetch_max(ticket, Release);
    }

    /// Forgets what this node learned by itself, so that its proof holds for the entries in Redis again.
    pub(super) fn fall_back_on_echoes(&self) {
        let (echoed, time) = (self.following.echoed.lock().clone(), self.following.echo_time.load(Acquire));
        *self.following.heard.lock() = echoed;
        self.members.iter().for_each(|member| member.target.disprove(time));
    }
}
