//! R5: the listener applies the log to this node, in order and without gaps, or else distrusts all that it holds.
//!
//! Epochs and proofs are taken only here. Log order is what makes them safe: when a probe or its echo is applied, so
//! is every invalidation that it vouches for.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use super::link::Part;
use super::{Fleet, Node};
use crate::clock::Millis;
use crate::tier::log::Item;
use crate::tier::message::{Message, Place};
use crate::tier::shared;
use crate::{Change, Error, Name};

const PAUSE: Duration = Duration::from_millis(100);
/// How long sentinels or cluster nodes may still name the old primary after a promotion.
const FAILOVER_UNSEEN: Millis = 60_000;
/// Past this many unanswered probes, every other one is forgotten. That only delays a proof.
const MAX_PROBES: usize = 8192;

/// An unbroken run of the log.
struct Run {
    cursor: Place,
    /// The primary that has the log, and the digest of all the primaries.
    primary: u64,
    view: u64,
    /// This node's recent probes: their number in the log, their ticket and when they were checked.
    probes: VecDeque<(u64, u64, u64)>,
}

impl Node {
    pub(super) async fn listen(&self, fleet: &Fleet) {
        let mut run = None;
        loop {
            if let Err(cause) = self.read_log(fleet, &mut run).await {
                fleet.link.report(Part::Listener, Err(&cause));
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    /// Joins the log, and reads it until there is reason to join again.
    async fn read_log(&self, fleet: &Fleet, current: &mut Option<Run>) -> Result<(), Error> {
        let link = &fleet.link;
        let (head, primary) = link.log.head().await?;
        let ended = current
            .take_if(|run| run.cursor.incarnation != head.incarnation || run.cursor.number > head.number);
        if let Some(ended) = ended.filter(|ended| ended.primary != primary) {
            self.clear_what_was_sent(fleet, &ended);
            self.outwait_former_primary(fleet);
        }
        let run = current.get_or_insert_with(|| self.begin_run(fleet, head));
        run.primary = primary;
        link.report(Part::Listener, Ok(()));
        self.tickets.issue();
        loop {
            let (items, primary) = link.log.wait(run.cursor).await?;
            if items.is_empty() || primary != run.primary {
                return Ok(());
            }
            if link.redis.view().0 != run.view {
                self.repeat_deletes(fleet, run).await?;
            }
            for (place, message) in items {
                match message {
                    Some(message) if place == run.cursor.next() => {
                        self.apply(fleet, run, place, message).await?
                    }
                    _ => {
                        tracing::warn!("the invalidation log has a gap, so memory is cleared");
                        *current = None;
                        return Ok(());
                    }
                }
                run.cursor = place;
                *link.cursor.lock() = Some(place);
            }
            self.tickets.progressed();
        }
    }

    /// R8: the log's primary was replaced, and may have gone on taking this node's invalidations while other nodes
    /// filled its successor. Those were in its log alone, so their caches are cleared.
    fn clear_what_was_sent(&self, fleet: &Fleet, ended: &Run) {
        let checked = ended.probes.back().map_or(0, |&(.., checked)| checked);
        let since = self.tickets.time(checked) - FAILOVER_UNSEEN;
        for cache in self.locals().iter().filter(|cache| cache.sent_at.load(Acquire) > since) {
            drop(fleet.deliveries.send(cache, Change::All));
        }
    }

    fn begin_run(&self, fleet: &Fleet, head: Place) -> Run {
        *fleet.link.cursor.lock() = Some(head);
        self.locals().iter().for_each(|cache| cache.distrust());
        fleet.asks.begin(head);
        Run { cursor: head, primary: 0, view: fleet.link.redis.view().0, probes: VecDeque::new() }
    }

    async fn apply(&self, fleet: &Fleet, run: &mut Run, place: Place, message: Message) -> Result<(), Error> {
        match message {
            Message::Changed { view, cache, names, .. } if view != run.view => {
                self.delete(fleet, &cache, names).await?
            }
            Message::Changed { sender, cache, names, .. } => {
                self.with(&cache, |cache| match sender == cache.id {
                    // The sender drops its own memory. Its filter must not lag the cursor, though: it may be shared.
                    true => cache.learn(&names),
                    false => cache.forget(&Change::Names(names)),
                })
            }
            Message::Epoch { cache, epoch, cleared } => {
                self.with(&cache, |cache| cache.adopt(epoch, cleared))
            }
            Message::Released { cache, names } => {
                self.with(&cache, |cache| {
                    names.iter().for_each(|name| cache.flights.nudge(cache.generation(), name))
                });
            }
            Message::Probe { node, ticket, checked } => {
                fleet.asks.ask(place);
                if node == fleet.link.node {
                    run.remember(place, ticket, checked);
                    let time = self.tickets.time(checked);
                    self.locals().iter().filter(|cache| !cache.followed).for_each(|cache| cache.prove(time));
                    fleet.returned.fetch_max(ticket, Release);
                }
            }
            Message::Echo { set, probe, position } => {
                if let (Some(set), Some((ticket, checked))) = (self.set(set), run.answered_by(probe)) {
                    for cache in set.strayed_from(&position).filter_map(|name| self.local(name)) {
                        cache.distrust();
                        drop(fleet.deliveries.send(&cache, Change::All));
                    }
                    set.echoed(ticket, self.tickets.time(checked), position);
                }
            }
            Message::FilterWanted { cache } => self.with(&cache, |cache| cache.filter_wanted.notify_one()),
            Message::FilterShared { cache } => self.with(&cache, |cache| cache.filter_shared.notify_one()),
        }
        Ok(())
    }

    /// R8: the sender deleted these from other primaries than this node reads, so one of the two is out of date.
    async fn delete(&self, fleet: &Fleet, cache: &str, names: Vec<Name>) -> Result<(), Error> {
        let Some(cache) = self.local(cache) else { return Ok(()) };
        let keys: Vec<_> = names.iter().map(|name| cache.redis_key(name)).collect();
        shared::delete(&fleet.link.redis, &keys).await?;
        cache.forget(&Change::Names(names));
        Ok(())
    }

    /// R8: a primary was replaced. Recent deletes may have gone to the old one after the new one began to be filled.
    async fn repeat_deletes(&self, fleet: &Fleet, run: &mut Run) -> Result<(), Error> {
        let current = fleet.link.redis.view().0;
        let mut cursor = Place { number: 0, ..run.cursor };
        while cursor.incarnation == run.cursor.incarnation && cursor.number < run.cursor.number {
            let page: Vec<Item> = fleet.link.log.page(cursor).await?;
            let Some(&(last, _)) = page.last() else { break };
            cursor = last;
            for (_, message) in page {
                match message {
                    Some(Message::Changed { view, cache, names, .. }) if view != current => {
                        self.delete(fleet, &cache, names).await?;
                    }
                    _ => {}
                }
            }
        }
        run.view = current;
        Ok(())
    }
}

impl Run {
    fn remember(&mut self, place: Place, ticket: u64, checked: u64) {
        if self.probes.len() >= MAX_PROBES {
            self.probes = self.probes.iter().copied().step_by(2).collect();
        }
        self.probes.push_back((place.number, ticket, checked));
    }

    /// This node's latest probe that an echo of the probe at `place` answers.
    fn answered_by(&self, place: Place) -> Option<(u64, u64)> {
        let count = self.probes.partition_point(|&(number, ..)| number <= place.number);
        let &(_, ticket, checked) = self.probes.get(count.checked_sub(1)?)?;
        (place.incarnation == self.cursor.incarnation).then_some((ticket, checked))
    }
}
