//! From the config's evict rules to running ones.

use forebay::{Error, Eviction, Forebay, Stats};
use forebay_sql::Database;

use super::connect::{Given, settings};
use crate::config::{Config, Encoding};

pub(super) struct Evictions {
    /// Rules must keep their position and their second deletes in some Redis, or a restart would leave stale keys.
    /// If the server has none, they run on a node of their own, tied to the first rule's. The caches stay out of it.
    own_node: Option<Forebay>,
    _running: Vec<Eviction>,
}

impl Evictions {
    pub(super) async fn start(
        config: &Config,
        namespace: &str,
        forebay: &Forebay,
        database: &Database,
    ) -> Result<Self, Error> {
        let blame = |index: usize, error| config.blame(&["evict", &index.to_string()], error);
        let mut rules = Vec::new();
        for (index, rule) in config.evict.iter().enumerate() {
            let checked = database.evict_rule(&rule.table, &rule.keys, rule.lookup.as_deref()).await;
            rules.push((index, rule, checked.map_err(|error| blame(index, error))?));
        }
        let own_node = match config.evict.first().and_then(|first| first.redis.as_ref()) {
            Some(url) if config.redis.is_none() => Some(
                settings(config, namespace).redis(url).connect().await.map_err(|error| blame(0, error))?,
            ),
            _ => None,
        };
        // The rules of one Redis share a follower, which starts over whenever one joins. So they join together.
        rules.sort_by_key(|(_, rule, _)| &rule.redis);
        let (node, mut running) = (own_node.as_ref().unwrap_or(forebay), Vec::new());
        for (index, rule, checked) in rules {
            let encoding = rule.encoding.map(|encoding| match encoding {
                Encoding::Utf8 => forebay::Encoding::Utf8,
                Encoding::Jdk => forebay::Encoding::Jdk,
            });
            let started = (node.evict(checked))
                .given(rule.redis.as_ref(), |rule, url| rule.redis(url))
                .given(encoding, |rule, encoding| rule.encoding(encoding))
                .given(rule.again_after, |rule, span| rule.again_after(span))
                .scan(rule.scan)
                .start();
            running.push(started.await.map_err(|error| blame(index, error))?);
        }
        // A new rule starts at the head of the binlog, so it must be there before the server says that it is up.
        if !running.is_empty()
            && let Err(cause) = node.sync().await
        {
            tracing::warn!("the evict rules have not caught up yet: {cause}");
        }
        Ok(Self { own_node, _running: running })
    }

    /// This and the methods below cover what the server's own node does not.
    pub(super) async fn sync(&self) -> Result<(), Error> {
        let Some(node) = &self.own_node else { return Ok(()) };
        node.sync().await
    }

    pub(super) fn added_to(&self, mut stats: Stats) -> Stats {
        if let Some(own) = self.own_node.as_ref().map(Forebay::stats) {
            stats.feeds.extend(own.feeds);
            stats.evict_rules.extend(own.evict_rules);
        }
        stats
    }

    pub(super) async fn close(&self) {
        if let Some(node) = &self.own_node {
            node.close().await;
        }
    }
}
