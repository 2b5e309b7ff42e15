//! From a config to running caches.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use forebay::{Error, Forebay};
use forebay_sql::{Database, Json, Rows};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::connect::{Given, connect, open_database};
use super::evict::Evictions;
use super::row_size::RowSize;
use super::served::Writing;
use super::{Served, Service};
use crate::access::Tokens;
use crate::budget::Budget;
use crate::config::{CacheConfig, Config, Pin, WriteMode};

/// A sixth of the origin's default timeout.
const GLANCE: Duration = Duration::from_millis(500);
/// A cache takes a few dozen statements to open, one after another.
const OPENED_AT_ONCE: usize = 8;

impl Service {
    /// Connects, and builds the caches of a config that has been checked.
    pub(crate) async fn open(config: &Config) -> Result<Self, Error> {
        let database = open_database(config).await.map_err(|error| config.blame(&["database"], error))?;
        let namespace = config.namespace.as_deref().unwrap_or(database.name());
        let forebay = connect(config, namespace).await?;
        let glance = config.origin.timeout.map_or(GLANCE, |timeout| GLANCE.max(timeout / 6));
        let (mut opening, node, source) = (Vec::new(), &forebay, &database);
        for (name, cache) in &config.caches {
            opening.push(async move {
                let served = open_cache(node, source, name, cache, glance).await;
                let served = served.map_err(|error| config.blame(&["cache", name], error));
                served.map(|served| (name.clone().into_bytes(), served))
            });
        }
        let caches = stream::iter(opening).buffered(OPENED_AT_ONCE).try_collect().await?;
        Ok(Self {
            namespace: namespace.to_owned(),
            evictions: Evictions::start(config, namespace, &forebay, &database).await?,
            forebay,
            database,
            caches,
            leaderboards: config.leaderboards.clone(),
            visitors: config.visitors.clone(),
            ready: AtomicBool::new(false),
            tokens: Tokens::new(config),
            client_timeout: config.client_timeout(),
            budget: Budget::new(config.client_memory),
        })
    }
}

pub(super) async fn open_cache(
    forebay: &Forebay,
    database: &Database,
    name: &str,
    config: &CacheConfig,
    glance: Duration,
) -> Result<Served, Error> {
    let hottest = match config.pin {
        Some(Pin::Hottest(count)) => Some(count),
        _ => None,
    };
    let rows = rows(database, name, config).await?;
    let writing = writing(&rows, config).await?;
    let cache = forebay
        .cache(name)
        .source(rows.clone())
        .given(config.ttl, |cache, span| cache.ttl(span))
        .given(config.jitter, |cache, share| cache.jitter(share))
        .given(config.audit_every, |cache, span| cache.audit_every(span))
        .given(config.memory_ttl, |cache, span| cache.memory_ttl(span))
        .given(config.missing_ttl, |cache, span| cache.missing_ttl(span))
        .given(config.max_staleness, |cache, span| cache.max_staleness(span))
        .given(config.stale_if_error, |cache, span| cache.stale_if_error(span))
        .given(config.stale_while_revalidate, |cache, span| cache.stale_while_revalidate(span))
        .given(config.bloom, |cache, rate| cache.bloom(rate))
        .given(hottest, |cache, count| cache.pin_hottest(count));
    let cache = match &writing {
        None => cache.build()?,
        Some(Writing { sink, behind: false, .. }) => cache.write_through(sink.clone()).build()?,
        Some(Writing { sink, behind: true, .. }) => {
            cache
                .write_behind(sink.clone())
                .given(config.durability, |cache, durability| cache.durability(durability))
                .given(config.flush_every, |cache, span| cache.flush_every(span))
                .given(config.max_batch, |cache, count| cache.max_batch(count.get()))
                .given(config.max_queued, |cache, count| cache.max_queued(count.get()))
                .build()
                .await?
        }
    };
    Ok(Served {
        row_size: RowSize::default(),
        cache,
        rows,
        keyless: config.is_keyless(),
        holds_lists: config.many || config.is_keyless(),
        writing,
        glance,
    })
}

/// Checks the table and the counters. It changes nothing.
async fn writing(rows: &Rows<Json>, config: &CacheConfig) -> Result<Option<Writing>, Error> {
    let Some(mode) = config.write else { return Ok(None) };
    let counters: Vec<_> =
        config.counters.iter().flat_map(|counters| &counters.0).map(String::as_str).collect();
    Ok(Some(Writing {
        sink: rows.sink(&counters).await?,
        behind: mode == WriteMode::Behind,
        found: Default::default(),
    }))
}

async fn rows(database: &Database, name: &str, config: &CacheConfig) -> Result<Rows<Json>, Error> {
    let rows = match &config.query {
        Some(query) => database.query(query),
        None => database.table(config.table.as_deref().unwrap_or(name)),
    };
    let rows = config.depends.iter().fold(rows, |rows, (table, key)| rows.depends(table, &key.0));
    rows.given(config.key.as_ref(), |rows, key| rows.key(&key.0))
        .given(config.columns.as_ref(), |rows, columns| rows.columns(&columns.0))
        .given(config.filter.as_ref(), |rows, filter| rows.filter(filter))
        .given(config.many.then_some(()), |rows, ()| rows.many())
        .given(config.order_by.as_ref(), |rows, order| rows.order_by(order))
        .given(config.limit, |rows, limit| rows.limit(limit.get().into()))
        .given(config.follow.as_ref(), |rows, _| rows.unfollowed())
        .await
}
