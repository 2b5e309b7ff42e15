//! The settings of a rule, and its place on a node.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::DropGuard;
use xxhash_rust::xxh3::xxh3_64;

use super::destination::Destination;
use super::encoding::Encoding;
use super::pattern::{KeyPattern, Matcher};
use super::rule::{Counts, Rule};
use crate::cache::host::Host;
use crate::node::Node;
use crate::node::backlog::{Backlog, MAX_DELAY};
use crate::node::set::Target;
use crate::stats::EvictStats;
use crate::{Changes, Error};

/// Which of another application's keys to delete, and when. `forebay_sql` makes one from templates.
#[derive(Clone)]
pub struct EvictRule {
    /// What it follows, for messages and figures.
    pub table: String,
    /// Its names are the keys to delete, as UTF-8 text.
    pub changes: Changes,
    /// The forms that those keys take.
    pub patterns: Vec<KeyPattern>,
}

/// The rules that run on a node.
pub(crate) struct Rules {
    host: Arc<Host>,
    running: Mutex<BTreeMap<String, Arc<Rule>>>,
}

impl Rules {
    pub(crate) fn new(host: Arc<Host>) -> Self {
        Self { host, running: Mutex::default() }
    }

    pub(crate) fn stats(&self) -> Vec<EvictStats> {
        self.running.lock().values().map(|rule| rule.stats()).collect()
    }

    /// Rules with one URL share their connections.
    async fn destination(&self, url: Option<String>) -> Result<Arc<Destination>, Error> {
        let sibling = self.running.lock().values().find(|rule| rule.destination.url == url).cloned();
        match sibling {
            Some(rule) => Ok(Arc::clone(&rule.destination)),
            None => Destination::open(&self.host.node, url).await.map(Arc::new),
        }
    }
}

/// The settings of an evict rule. It comes from [`Forebay::evict`](crate::Forebay::evict).
#[must_use]
pub struct EvictBuilder {
    rules: Arc<Rules>,
    rule: EvictRule,
    redis: Option<String>,
    encoding: Encoding,
    again_after: Duration,
    scan: bool,
}

impl EvictBuilder {
    pub(crate) fn new(rules: Arc<Rules>, rule: EvictRule) -> Self {
        let again_after = Duration::from_secs(1);
        Self { rules, rule, redis: None, encoding: Encoding::default(), again_after, scan: false }
    }

    /// The URL of the Redis that holds the application's keys. The default is the node's.
    ///
    /// The rule's position and its second deletes are kept in the node's Redis. On a node with none they are in
    /// memory, and a restart loses them.
    pub fn redis(self, url: impl Into<String>) -> Self {
        Self { redis: Some(url.into()), ..self }
    }

    /// How the application writes its keys. The default is UTF-8.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// Each key is deleted again after this long, in case the application was about to store what it had read before
    /// the change. The default is a second; zero is never.
    pub fn again_after(self, again_after: Duration) -> Self {
        Self { again_after, ..self }
    }

    /// Whether, when the changed keys cannot be known, every key that fits a pattern with a text part may be deleted.
    /// By default only patterns whose parts are integers are scanned for.
    pub fn scan(self, scan: bool) -> Self {
        Self { scan, ..self }
    }

    /// Starts the rule. It runs until the handle is dropped.
    ///
    /// A rule that has never run begins at the head of its feed, a moment later. It has begun once
    /// [`Forebay::sync`](crate::Forebay::sync) returns.
    pub async fn start(self) -> Result<Eviction, Error> {
        let rules = Arc::clone(&self.rules);
        let node = &rules.host.node;
        self.check(node)?;
        let (changes, destination) =
            (self.rule.changes.clone(), rules.destination(self.redis.clone()).await?);
        // A follower of its own, so that an outage of one Redis holds up neither the caches nor another Redis.
        let group = format!("{}, evicting from {}", changes.feed.id(), destination.place);
        let rule = Arc::new(self.into_rule(node, destination)?);
        if !Arc::ptr_eq(
            rules.running.lock().entry(rule.id.clone()).or_insert_with(|| Arc::clone(&rule)),
            &rule,
        ) {
            return Err(Error::config("this rule is there twice: remove one"));
        }
        let (stop, worker) = (node.stop.child_token(), Arc::clone(&rule));
        node.spawn(&stop, |_| async move { worker.work().await });
        let id = rule.id.clone();
        node.watch(&group, &(rule as Arc<dyn Target>), &[changes]);
        Ok(Eviction { rules, id, group, _stop: stop.drop_guard() })
    }

    fn check(&self, node: &Node) -> Result<(), Error> {
        if self.again_after > MAX_DELAY {
            return Err(Error::config("again_after must be at most an hour"));
        }
        for pattern in &self.rule.patterns {
            let problem = if pattern.prefix().as_bytes().starts_with(&node.layout.key("")) {
                "is one of Forebay's own, which it keeps fresh by itself"
            } else if self.scan && pattern.has_text() && !pattern.has_literal() {
                "has no fixed text, so a scan would delete every key in Redis: turn scan off"
            } else {
                continue;
            };
            return Err(Error::config(format!("the key {:?} {problem}", pattern.template)));
        }
        Ok(())
    }

    fn into_rule(self, node: &Node, destination: Arc<Destination>) -> Result<Rule, Error> {
        let Self { rule: EvictRule { table, changes, patterns }, encoding, again_after, scan, .. } = self;
        let varying = patterns.iter().filter(|pattern| pattern.constant().is_none());
        let (scanned, unscanned): (Vec<_>, Vec<_>) = varying.partition(|pattern| scan || !pattern.has_text());
        let identity = [changes.watch.id(), &destination.place, &format!("{encoding:?}")];
        let lineage = format!("{table}:{:016x}", xxh3_64(identity.join("\0").as_bytes()));
        Ok(Rule {
            link: node.fleet.as_ref().map(|fleet| Arc::clone(&fleet.link)),
            matcher: Matcher::new(&scanned)?,
            unscanned: unscanned.iter().map(|pattern| pattern.template.clone()).collect(),
            second_deletes: Backlog::new(node, &format!("evict:{lineage}")),
            scans: Backlog::new(node, &format!("scan:{lineage}")),
            counts: Counts::default(),
            id: format!("{lineage} on {}", changes.feed.id()),
            lineage,
            table,
            patterns,
            destination,
            encoding,
            again_after,
        })
    }
}

/// A running evict rule. Dropping it stops the rule.
#[must_use = "the rule stops when this is dropped"]
pub struct Eviction {
    rules: Arc<Rules>,
    id: String,
    group: String,
    _stop: DropGuard,
}

impl Drop for Eviction {
    fn drop(&mut self) {
        self.rules.host.node.unwatch(&self.group, &self.id);
        self.rules.running.lock().remove(&self.id);
    }
}

impl fmt::Debug for Eviction {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Eviction").field(&self.id).finish()
    }
}
