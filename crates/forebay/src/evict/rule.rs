//! One rule at work.
//!
//! Invariants:
//! - A change counts as applied only once its keys are deleted, and its second delete and any scan are in a backlog.
//!   So whatever a crash interrupts is either read from the feed again, or taken over from the journal.
//! - The follower never waits for a scan.
//! - A scan deletes only keys that a template matches whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::destination::Destination;
use super::encoding::Encoding;
use super::pattern::{KeyPattern, Matcher};
use crate::clock::Millis;
use crate::node::backlog::Backlog;
use crate::node::link::Link;
use crate::node::set::{Scope, Target};
use crate::redis::{Call, Primary};
use crate::stats::EvictStats;
use crate::{Change, Error, Name};

/// For this long a new rule may begin several times, as nodes and other rules start.
const FIRST_START: Millis = 60_000;
/// A failure makes the follower open its feed again, which costs the database. So a delete is retried this long first.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Rule {
    pub(super) link: Option<Arc<Link>>,
    pub(super) id: String,
    /// Names what it keeps in Redis. Unlike `id`, it stays the same when the database moves to another server.
    pub(super) lineage: String,
    pub(super) table: String,
    pub(super) patterns: Vec<KeyPattern>,
    pub(super) destination: Arc<Destination>,
    pub(super) encoding: Encoding,
    pub(super) again_after: Duration,
    /// The patterns that a scan looks for, and the templates that it may not.
    pub(super) matcher: Option<Matcher>,
    pub(super) unscanned: Vec<String>,
    pub(super) second_deletes: Backlog,
    pub(super) scans: Backlog,
    pub(super) counts: Counts,
}

#[derive(Default)]
pub(super) struct Counts {
    evicted: AtomicU64,
    scans: AtomicU64,
    refused_scans: AtomicU64,
}

#[async_trait]
impl Target for Rule {
    fn name(&self) -> &str {
        &self.id
    }

    /// The keys are not in this node's memory, so it makes no difference whom it follows for.
    async fn apply(&self, change: Change, _: Scope) -> Result<(), Error> {
        let deadline = Instant::now() + PATIENCE;
        while let Err(cause) = self.evict(&change).await {
            if Instant::now() >= deadline {
                return Err(cause);
            }
            tokio::time::sleep(PAUSE).await;
        }
        match &change {
            Change::Names(names) => _ = self.counts.evicted.fetch_add(names.len() as u64, Relaxed),
            Change::All => self.report_unscanned(),
        }
        if !self.again_after.is_zero() && self.second_deletes.add(&change, self.again_after).await.overflowed
        {
            self.report_unscanned();
        }
        Ok(())
    }

    /// On the first start the application's cache is as good as it ever was, and emptying it could overrun the
    /// database. A rule that ran before, and has lost its position, has missed changes.
    async fn begin(&self, scope: Scope) -> Result<(), Error> {
        if self.age().await > FIRST_START { self.apply(Change::All, scope).await } else { Ok(()) }
    }

    fn prove(&self, _: Millis) {}
}

impl Rule {
    pub(super) async fn work(&self) {
        tokio::join!(
            self.second_deletes.work(|change| async move { self.evict(&change).await }),
            self.scans.work(|_| self.scan()),
        );
    }

    pub(super) fn stats(&self) -> EvictStats {
        EvictStats {
            table: self.table.clone(),
            keys: self.patterns.iter().map(|pattern| pattern.template.clone()).collect(),
            evicted: self.counts.evicted.load(Relaxed),
            scans: self.counts.scans.load(Relaxed),
            refused_scans: self.counts.refused_scans.load(Relaxed),
            fault: self.destination.fault.cause().map(|cause| cause.to_string()),
        }
    }

    /// How long ago the rule first began, or 0 if Redis cannot tell.
    async fn age(&self) -> Millis {
        let Some(link) = self.link.as_ref().filter(|link| link.is_up()) else { return 0 };
        let key = link.layout.meta("rules");
        let note = |primary: Primary| Call::command("HSETNX").with((&key, &self.lineage, primary.now()));
        let _ = link.redis.call(&key, note).await;
        let reply = link.redis.call(&key, |_| Call::command("HGET").with((&key, &self.lineage))).await;
        reply.and_then(|reply| Ok(reply.primary.now() - reply.parse::<Millis>()?)).unwrap_or(0)
    }

    async fn evict(&self, change: &Change) -> Result<(), Error> {
        if let Change::Names(names) = change {
            let encode = |name: &Name| self.encoding.encode(&String::from_utf8_lossy(name));
            return self.destination.delete(names.iter().map(encode)).await.map(drop);
        }
        let constants = self.patterns.iter().filter_map(KeyPattern::constant);
        self.destination.delete(constants.map(|key| self.encoding.encode(&key))).await?;
        if self.matcher.is_some() {
            self.scans.add(&Change::All, Duration::ZERO).await;
        }
        Ok(())
    }

    async fn scan(&self) -> Result<(), Error> {
        let Some(matcher) = &self.matcher else { return Ok(()) };
        let wanted = |key: &[u8]| self.encoding.decode(key).is_some_and(|key| matcher.matches(&key));
        let deleted = self.destination.sweep(&self.encoding.starting_with(&matcher.prefix), wanted).await?;
        self.counts.evicted.fetch_add(deleted, Relaxed);
        self.counts.scans.fetch_add(1, Relaxed);
        tracing::info!(
            "the changed rows of {:?} could not be known, so a scan evicted {deleted} keys",
            self.table
        );
        Ok(())
    }

    fn report_unscanned(&self) {
        // The count goes on, but a stream of such changes must not flood the log.
        if !self.unscanned.is_empty()
            && (self.counts.refused_scans.fetch_add(1, Relaxed) + 1).is_power_of_two()
        {
            tracing::error!(
                "the changed rows of {:?} cannot be known, so keys like {:?} may be stale: delete them yourself, \
                 or set scan = true if every key of that form is only a cache",
                self.table,
                self.unscanned
            );
        }
    }
}
