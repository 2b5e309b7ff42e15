//! Drives a feed: for the fleet while this node is elected, and for itself while Redis is absent or down.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::stream::{self, BoxStream, Peekable, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::checkpoint::Checkpoint;
use super::set::{Following, Scope, Set};
use super::{Fleet, Node};
use crate::tier::message::Message;
use crate::{Batch, Change, Error, Watched, clock};

/// Caches are often built one after another, and each makes a new set, whose follower reads the definition of every
/// table. So a set is left to settle first, for longer the larger it is.
const SETTLE_A_WATCH: Duration = Duration::from_millis(5);
const PAUSE: Duration = Duration::from_millis(200);
const SAVE_EVERY: Duration = Duration::from_millis(100);
/// While a batch this large is applied, the next is read. After a small one that would only make batches smaller.
const READ_AHEAD_NAMES: usize = 1000;

impl Node {
    pub(super) async fn follow(&self, set: &Set) {
        sleep((SETTLE_A_WATCH * set.members.len() as u32).min(PAUSE)).await;
        let Some(fleet) = &self.fleet else { return self.follow_alone(set).await };
        let (election, lease) = (format!("follower:{:016x}", set.id), self.strictest_staleness() / 3);
        let elected = self.locks.while_elected(&election, lease, || async {
            set.following.fault.note(&follow_for_fleet(fleet, set).await);
        });
        tokio::join!(elected, self.cover_outages(fleet, set));
    }

    /// Follows alone from when Redis goes down until the fleet's follower is heard again. Redis is read again only
    /// after a second echo, which shows that it has caught up with all that this node saw by itself.
    async fn cover_outages(&self, fleet: &Fleet, set: &Set) {
        let detached = &set.following.detached;
        let fresh_echo = async || {
            let ticket = self.tickets.issue();
            self.tickets.until(|| set.echo.load(Acquire) >= ticket).await;
        };
        loop {
            if !detached.load(Acquire) {
                fleet.link.until_up(false).await;
                detached.store(true, Release);
            }
            let return_to_fleet = async {
                loop {
                    tokio::select! {
                        () = self.follow_alone(set) => {}
                        () = fresh_echo() => {}
                    }
                    tokio::select! {
                        () = fresh_echo() => return,
                        () = fleet.link.until_up(false) => {}
                    }
                }
            };
            tokio::select! {
                () = return_to_fleet => {}
                () = self.until_nobody_follows(fleet, set) => set.fall_back_on_echoes(),
            }
            detached.store(false, Release);
        }
    }

    /// Redis is up, and the feed has been silent for so long that every cache is out of step. Leases and young entries
    /// in Redis are then of more use than this node's own progress.
    async fn until_nobody_follows(&self, fleet: &Fleet, set: &Set) {
        loop {
            fleet.link.until_up(true).await;
            let bound = self.locals().iter().map(|cache| cache.max_staleness).max().unwrap_or(0);
            let since = clock::now();
            sleep(clock::duration(bound) + PAUSE).await;
            if fleet.link.is_up() && set.following.stepped_at.load(Acquire) < since {
                return;
            }
        }
    }

    async fn follow_alone(&self, set: &Set) {
        let attempt = async || -> Result<(), Error> {
            let from = set.following.heard.lock().clone();
            let mut reader = Reader::open(set, Scope::ThisNode, from, self.tickets.subscribe()).await?;
            loop {
                let (position, answer) = reader.step().await?;
                *set.following.heard.lock() = Some(set.checkpoint(position));
                set.following.stepped_at.store(clock::now(), Release);
                if let Some(ticket) = answer {
                    set.answer(ticket, self.tickets.time(ticket));
                    self.tickets.progressed();
                }
            }
        };
        loop {
            set.following.fault.note(&attempt().await);
            sleep(PAUSE).await;
        }
    }
}

async fn follow_for_fleet(fleet: &Fleet, set: &Set) -> Result<(), Error> {
    let link = &fleet.link;
    let from = Checkpoint::find(link, &set.digests).await?.or_else(|| set.following.echoed.lock().clone());
    let mut reader = Reader::open(set, Scope::Fleet, from, fleet.asks.subscribe()).await?;
    let mut next_save = Instant::now();
    loop {
        let (position, answer) = reader.step().await?;
        if Instant::now() >= next_save {
            next_save = Instant::now() + SAVE_EVERY;
            // A full Redis refuses this. The older checkpoint only means more to replay.
            let _ = set.checkpoint(position.clone()).save(link, set.id).await;
        }
        if let Some(probe) = answer.and_then(|answer| fleet.asks.probe(answer)) {
            link.log.append(&[Message::Echo { set: set.id, probe, position }]).await?;
        }
    }
}

/// An open feed whose changes go to a set's targets.
struct Reader<'a> {
    set: &'a Set,
    scope: Scope,
    batches: Peekable<BoxStream<'a, Result<Batch, Error>>>,
    answered: u64,
    _counted: Counted,
}

impl<'a> Reader<'a> {
    async fn open(
        set: &'a Set,
        scope: Scope,
        from: Option<Checkpoint>,
        mut asks: watch::Receiver<u64>,
    ) -> Result<Self, Error> {
        let from = from.filter(|from| set.digests.iter().any(|digest| from.watches.contains(digest)));
        let watches: Vec<Watched> = (set.members.iter())
            .map(|member| Watched {
                target: member.target.name().into(),
                watch: Arc::clone(&member.changes.watch),
            })
            .collect();
        let position = from.as_ref().map(|from| from.position.as_slice());
        let tail = set.members[0].changes.feed.open(&watches, position).await?;
        let is_new = |digest| from.as_ref().is_none_or(|from| !from.watches.contains(digest));
        let new = set.members.iter().zip(&set.digests).filter(|(_, digest)| is_new(digest));
        try_join_all(new.map(|(member, _)| member.target.begin(scope))).await?;
        asks.mark_changed();
        let batches = stream::unfold((tail, asks), |(mut tail, mut asks)| async move {
            Some((tail.next(&mut asks).await, (tail, asks)))
        });
        Ok(Self {
            set,
            scope,
            batches: batches.boxed().peekable(),
            answered: 0,
            _counted: Counted::new(&set.following),
        })
    }

    /// Applies one batch. Gives the position after it, and the ask that it answers, if that is a new one.
    async fn step(&mut self) -> Result<(Vec<u8>, Option<u64>), Error> {
        let Batch { changes, position, answers } = self.batches.next().await.expect("a feed never ends")?;
        let (members, scope, mut names) = (&self.set.members, self.scope, 0);
        for (index, change) in &changes {
            match change {
                Change::Names(changed) => names += changed.len(),
                // The clear does this too, but only once it has come back through the log.
                Change::All => {
                    members[*index].changes.watch.naming().iter().for_each(|naming| naming.reset())
                }
            }
        }
        let applied = try_join_all(
            changes.into_iter().map(|(index, change)| members[index].target.apply(change, scope)),
        );
        let read_ahead = async {
            Pin::new(&mut self.batches).peek().await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            applied = applied => drop(applied?),
            () = read_ahead, if names >= READ_AHEAD_NAMES => {}
        }
        let answer = (answers > self.answered).then_some(answers);
        self.answered = self.answered.max(answers);
        Ok((position, answer))
    }
}

struct Counted(Arc<Following>);

impl Counted {
    fn new(following: &Arc<Following>) -> Self {
        following.tails.fetch_add(1, Relaxed);
        Self(Arc::clone(following))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.tails.fetch_sub(1, Relaxed);
    }
}
