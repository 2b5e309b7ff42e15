//! A start-up that goes on after a fault and changes no data, to find all that is wrong in one run.

use std::time::Duration;

use forebay::{Error, Forebay, RedisHealth};
use forebay_sql::{Database, Finding, Severity};

use super::connect::{connect, open_database, settings};
use super::open::open_cache;
use super::{checks, warm};
use crate::config::{CacheConfig, Config, Follow, WriteMode};

const REDIS_PATIENCE: Duration = Duration::from_secs(3);

/// One line of the report.
pub(crate) enum Verdict {
    Good(String),
    /// A fault whose message says what to do.
    Failed(Error),
    Found(Finding),
}

impl Verdict {
    pub(crate) fn severity(&self) -> Option<Severity> {
        match self {
            Self::Good(_) => None,
            Self::Failed(_) => Some(Severity::Fault),
            Self::Found(finding) => Some(finding.severity),
        }
    }
}

type Report<'a> = &'a mut dyn FnMut(Verdict);

/// Examines the servers and caches of a config that has been checked.
pub(crate) async fn examine(mut config: Config, report: Report<'_>) {
    let database = examine_database(&mut config, report).await;
    let database = database.map_err(|error| report(Verdict::Failed(config.blame(&["database"], error)))).ok();
    let namespace = config.namespace.as_deref().or(database.as_ref().map(Database::name));
    let namespace = namespace.unwrap_or("forebay").to_owned();
    match connect(&config, &namespace).await {
        Ok(node) => {
            examine_redis(&config, &node, report).await;
            node.close().await;
        }
        Err(error) => report(Verdict::Failed(error)),
    }
    let Some(database) = database else { return };
    // The caches are built on a node with no Redis, which joins no fleet. A fault in its settings was reported above.
    let Ok(alone) = settings(&config, &namespace).connect().await else { return };
    for name in config.caches.keys() {
        if let Err(error) = examine_cache(&config, &alone, &database, name, report).await {
            report(Verdict::Failed(error));
        }
    }
    alone.close().await;
    for (index, rule) in config.evict.iter().enumerate() {
        let checked = async {
            database.evict_rule(&rule.table, &rule.keys, rule.lookup.as_deref()).await?;
            let Some(url) = &rule.redis else { return Ok(()) };
            RedisHealth::of(url, config.redis_timeout.unwrap_or(REDIS_PATIENCE)).await.map(drop)
        };
        match checked.await {
            Ok(()) => report(Verdict::Good(format!("evict rule for {:?}", rule.table))),
            Err(error) => report(Verdict::Failed(config.blame(&["evict", &index.to_string()], error))),
        }
    }
}

async fn examine_database(config: &mut Config, report: Report<'_>) -> Result<Database, Error> {
    let database = open_database(config).await?;
    report(Verdict::Good(format!("database {:?} on {}", database.name(), database.version().await?)));
    let findings = checks::of_database(config, &database).await?;
    // Each cache would repeat a fault of the feed, or create a missing outbox.
    let has_outbox = config.follow == Some(Follow::Outbox);
    let can_follow = findings.iter().all(|finding| finding.severity == Severity::Warning && !has_outbox);
    findings.into_iter().map(Verdict::Found).for_each(&mut *report);
    if can_follow {
        return Ok(database);
    }
    config.follow = Some(Follow::None);
    config.evict.clear();
    open_database(config).await
}

async fn examine_redis(config: &Config, node: &Forebay, report: Report<'_>) {
    if let Some(fault) = node.stats().redis_fault {
        let fix = "start Redis, or correct `redis`. A node serves without it, at more cost to the database";
        return report(Verdict::Found(Finding::fault(config.blame(&["redis"], fault).to_string(), fix)));
    }
    for redis in node.redis_health().await {
        let persistence = if redis.append_only { "with" } else { "without" };
        report(Verdict::Good(format!(
            "Redis {} at {}, {persistence} an append-only file",
            redis.version, redis.address
        )));
        checks::of_redis(&redis).into_iter().map(Verdict::Found).for_each(&mut *report);
    }
    for (name, cache) in config.caches.iter().filter(|(_, cache)| cache.write == Some(WriteMode::Behind)) {
        if let Err(error) = node.check_durability(name, cache.durability.unwrap_or_default()).await {
            report(Verdict::Failed(config.blame(&["cache", name, "write"], error)));
        }
    }
}

async fn examine_cache(
    config: &Config,
    alone: &Forebay,
    database: &Database,
    name: &str,
    report: Report<'_>,
) -> Result<(), Error> {
    let (cache, blame) = (&config.caches[name], |error| config.blame(&["cache", name], error));
    // A filter would scan its table, and a queue would be flushed.
    let harmless =
        CacheConfig { bloom: None, write: cache.write.and(Some(WriteMode::Through)), ..cache.clone() };
    let served = open_cache(alone, database, name, &harmless, Default::default()).await.map_err(blame)?;
    for (job, select) in warm::jobs(cache) {
        database.keys(select).await.map_err(|error| job.blame(config, name, error))?;
    }
    let followed = served.rows.followed_tables().await.map_err(blame)?;
    let effect = |(table, by_key): &(String, bool)| {
        if *by_key {
            format!("; follows {table:?} by key")
        } else {
            format!("; a change to {table:?} clears it")
        }
    };
    report(Verdict::Good(format!("cache {name:?}{}", followed.iter().map(effect).collect::<String>())));
    checks::of_cache(config, database, name)
        .await
        .map_err(blame)?
        .into_iter()
        .map(Verdict::Found)
        .for_each(report);
    Ok(())
}
