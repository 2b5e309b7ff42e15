//! One attempt to hold a lock, and its steps in Redis.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::waiters::Waiters;
use crate::clock::{self, Millis};
use crate::redis::{Call, Layout, Listener, Primary, Redis, Script};
use crate::unique::unique;
use crate::{Error, ErrorKind};

static STEP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lock.lua")));

/// Locks share this many keys, which is enough to spread them over a cluster. Each keeps a fencing counter for good.
const BUCKETS: u64 = 256;

/// How long a waiter's place in the queue lasts unless it asks again.
pub(super) const PLACE: Duration = Duration::from_secs(3);

/// The pause before a step that failed is tried again.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What the script returns: see `lock.lua`.
type Status = (bool, u64, Millis, Vec<u8>);

/// What all the claims of a process share.
pub(super) struct Registry {
    pub waiters: Arc<Waiters>,
    main: Redis,
    /// Asking goes over the connection that listens for grants, so a waiter is never queued before it can hear.
    lane: Redis,
    layout: Layout,
    channels: Vec<u8>,
    process: u64,
    claims: AtomicU64,
    highest_token: AtomicU64,
    /// The right to send `WAIT` along with the asking. See [`Ticket::ask`].
    early_wait: Semaphore,
    /// Has a receiver for each release that is running in the background.
    releasing: watch::Sender<()>,
}

impl Registry {
    pub(super) fn new(main: Redis, layout: Layout) -> Self {
        let process = unique();
        let waiters = Arc::new(Waiters::default());
        let heard = waiters.clone();
        let hear = Arc::new(move |message: Option<&[u8]>| match message {
            Some(grant) => _ = heard.deliver(grant),
            None => heard.wake_all(),
        });
        let listener = Listener { channel: layout.key(format_args!("grants:{process:016x}")), hear };
        Self {
            waiters,
            lane: main.listening_lane(main.timeout(), listener),
            main,
            channels: layout.key("grants:"),
            layout,
            process,
            claims: AtomicU64::new(0),
            highest_token: AtomicU64::new(0),
            early_wait: Semaphore::new(1),
            releasing: watch::Sender::new(()),
        }
    }

    pub(super) async fn settle(&self) {
        _ = timeout(self.main.timeout(), self.releasing.closed()).await;
    }
}

/// What Redis said to a round of asking.
pub(super) enum Answer {
    Held { token: u64 },
    Taken { expires_in: Duration, has_replicas: bool },
}

/// A claim's identity, and the steps that it can take.
pub(super) struct Ticket {
    pub registry: Arc<Registry>,
    pub id: Arc<str>,
    /// The lock's field in its bucket.
    pub field: Arc<str>,
    pub lease: Duration,
    key: Vec<u8>,
    owner: [u8; 16],
    /// Redis may have an entry for this claim.
    outstanding: AtomicBool,
    /// The lock is held, and its lane may be blocked by the `WAIT` of others.
    avoid_lane: AtomicBool,
    /// The id of the primary whose replicas confirmed the hold, or 0.
    replicated_from: AtomicU64,
}

impl Ticket {
    /// Takes the lock if it is free or the owner's, or else takes or keeps a place in the queue if `queue`.
    ///
    /// A hold counts once the replicas have it. `WAIT` blocks its connection, so only one claim at a time sends it
    /// along with the asking, and only if it `expects` the lock. The others send theirs afterwards, when one
    /// acknowledgement answers them all.
    pub(super) async fn ask(&self, round: u64, queue: bool, expects: bool) -> Result<Answer, Error> {
        let Registry { lane, early_wait, .. } = &*self.registry;
        let permit = early_wait.try_acquire().ok().filter(|_| expects);
        let waits_early = |primary: Primary| primary.replicas > 0 && permit.is_some();
        let build = |primary| {
            self.outstanding.store(true, Relaxed);
            let call = self.entry("ask", round).with(if queue { clock::millis(PLACE) } else { 0 });
            if waits_early(primary) { call.then(self.wait(primary)) } else { call }
        };
        let reply = lane.call(&self.key, build).await?;
        let primary = reply.primary;
        let ((holds, token, expires_in, _), copies): (Status, _) =
            if waits_early(primary) { reply.parse()? } else { (reply.parse()?, None) };
        drop(permit);
        self.saw(token);
        if !holds {
            return Ok(Answer::Taken {
                expires_in: clock::duration(expires_in),
                has_replicas: primary.replicas > 0,
            });
        }
        if primary.replicas > 0 {
            self.replicate(primary, copies).await?;
            self.avoid_lane.store(true, Relaxed);
            self.replicated_from.store(primary.id, Relaxed);
        }
        Ok(Answer::Held { token })
    }

    /// Starts the lease again. False if the lock is no longer this claim's.
    ///
    /// A primary that has lost its replicas may have been replaced by one of them, which gives the lock away when the
    /// last renewal that it saw runs out. So on the primary where the hold was replicated, a renewal must be too.
    pub(super) async fn renew(&self) -> Result<bool, Error> {
        let replicated_from = self.replicated_from.load(Relaxed);
        let link = if replicated_from == 0 { self.link() } else { &self.registry.lane };
        let reply = link.call(&self.key, |_| self.entry("renew", 0)).await?;
        let mut primary = reply.primary;
        let (held, ..): Status = reply.parse()?;
        if held && primary.id == replicated_from {
            primary.replicas = primary.replicas.max(1);
            self.replicate(primary, None).await?;
        }
        Ok(held)
    }

    /// Gives up the hold or the place in the queue. True if it was a hold.
    pub(super) async fn release(&self) -> Result<bool, Error> {
        if !self.outstanding.load(Relaxed) {
            return Ok(false);
        }
        let (held, _, _, grant): Status =
            self.link().call(&self.key, |_| self.step("release")).await?.parse()?;
        self.settled();
        self.registry.waiters.deliver(&grant);
        Ok(held)
    }

    /// Notes that Redis has no entry for this claim.
    pub(super) fn settled(&self) {
        self.outstanding.store(false, Relaxed);
    }

    /// Tokens given through this process stay above `token`, even if Redis forgets it and its clock is behind.
    pub(super) fn saw(&self, token: u64) {
        self.registry.highest_token.fetch_max(token, Relaxed);
    }

    async fn replicate(&self, primary: Primary, copies: Option<u32>) -> Result<(), Error> {
        let copies = match copies {
            Some(copies) => copies,
            None => {
                let reply = self.registry.lane.call(&self.key, |_| self.wait(primary)).await?;
                if reply.primary.connection == primary.connection { reply.parse()? } else { 0 }
            }
        };
        if copies >= primary.replicas {
            return Ok(());
        }
        let message =
            format!("only {copies} of {} Redis replicas confirmed the lock in time", primary.replicas);
        Err(Error::new(ErrorKind::Redis, message))
    }

    fn wait(&self, primary: Primary) -> Call {
        Call::command("WAIT")
            .with(primary.replicas)
            .with(clock::millis(self.registry.lane.timeout() / 2).max(1))
    }

    /// Until the lock is held this must be the lane, where a release cannot overtake the asking that it undoes.
    fn link(&self) -> &Redis {
        if self.avoid_lane.load(Relaxed) { &self.registry.main } else { &self.registry.lane }
    }

    fn step(&self, step: &str) -> Call {
        let Registry { channels, highest_token, .. } = &*self.registry;
        let call = Call::script(&STEP, 1).with(&self.key).with(step).with(&*self.field).with(&*self.id);
        call.with(channels).with(highest_token.load(Relaxed))
    }

    fn entry(&self, step: &str, round: u64) -> Call {
        self.step(step).with(&self.owner[..]).with(clock::millis(self.lease)).with(round)
    }
}

/// Owns a ticket, and releases it when dropped.
pub(super) struct Claim {
    pub ticket: Arc<Ticket>,
    runtime: Handle,
}

impl Claim {
    pub(super) fn new(
        registry: &Arc<Registry>,
        field: Arc<str>,
        owner: Option<&str>,
        lease: Duration,
    ) -> Self {
        let bucket = xxh3_64(field.as_bytes()) % BUCKETS;
        let ticket = Ticket {
            registry: registry.clone(),
            id: format!("{:016x}{:016x}", registry.process, registry.claims.fetch_add(1, Relaxed)).into(),
            field,
            lease,
            key: registry.layout.key(format_args!("locks:{bucket}")),
            owner: owner.map_or(0, |owner| xxh3_128(owner.as_bytes())).to_be_bytes(),
            outstanding: AtomicBool::new(false),
            avoid_lane: AtomicBool::new(false),
            replicated_from: AtomicU64::new(0),
        };
        Self { ticket: Arc::new(ticket), runtime: Handle::current() }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.ticket.outstanding.load(Relaxed) {
            return;
        }
        let ticket = self.ticket.clone();
        let running = ticket.registry.releasing.subscribe();
        self.runtime.spawn(async move {
            let expired = Instant::now() + ticket.lease.max(PLACE);
            while ticket.release().await.is_err() && Instant::now() < expired {
                sleep(RETRY_PAUSE).await;
            }
            drop(running);
        });
    }
}
