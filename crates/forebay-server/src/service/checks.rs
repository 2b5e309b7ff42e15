//! What is wrong with the servers that a config names. `serve` and `doctor` both go by these.

use forebay::{Error, RedisHealth};
use forebay_sql::{Database, Finding, Severity};

use crate::config::{Config, WriteMode};

const OLDEST_REDIS: u32 = 7;

/// The server's version and role, its binlog or outbox, and the user's grants.
pub(super) async fn of_database(config: &Config, database: &Database) -> Result<Vec<Finding>, Error> {
    let mut findings = database.server_findings().await?;
    if !config.evict.is_empty() || config.caches.values().any(|cache| cache.follow.is_none()) {
        findings.extend(database.findings().await?);
    }
    Ok(findings)
}

/// The indexes that a cache loads by, of which a table's own primary key needs no check, and the grants that it
/// writes by.
pub(super) async fn of_cache(
    config: &Config,
    database: &Database,
    name: &str,
) -> Result<Vec<Finding>, Error> {
    let cache = &config.caches[name];
    let table = cache.table.as_deref().unwrap_or(name);
    let own = cache.key.iter().filter(|_| cache.query.is_none());
    let own = own.map(|key| (table, key));
    let keys: Vec<_> = own.chain(cache.depends.iter().map(|(table, key)| (table.as_str(), key))).collect();
    let mut findings = Vec::new();
    for (table, key) in keys {
        findings.extend(database.index_finding(table, &key.0).await?);
    }
    if let Some(mode) = cache.write {
        findings.extend(database.write_findings(table, mode == WriteMode::Behind).await?);
    }
    Ok(findings)
}

/// One primary's version and eviction. What a write queue needs of it, the library checks.
pub(super) fn of_redis(redis: &RedisHealth) -> Vec<Finding> {
    let (address, policy) = (&redis.address, redis.eviction_policy.as_str());
    let mut findings = Vec::new();
    let major = redis.version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    if major.is_some_and(|major| major < OLDEST_REDIS) {
        findings.push(Finding::warning(
            format!("Redis at {address} is {}, older than any version that Forebay supports", redis.version),
            format!("upgrade to Redis {OLDEST_REDIS} or later, or to Valkey"),
        ));
    }
    const VOLATILE: &str = "CONFIG SET maxmemory-policy volatile-lru, and put that in redis.conf";
    let (problem, fix) = match redis.max_memory {
        // It is out of reach, or a service that does not tell.
        _ if policy.is_empty() => return findings,
        0 => (
            "has no maxmemory, so it can grow until its machine runs out".to_owned(),
            "set maxmemory to at most three quarters of the machine's memory, and maxmemory-policy to volatile-lru",
        ),
        _ if policy == "noeviction" => (
            "has maxmemory-policy noeviction, so once it is full it takes no more entries".to_owned(),
            VOLATILE,
        ),
        _ if policy.starts_with("allkeys") => (
            format!(
                "has maxmemory-policy {policy}, so it may evict locks, leaderboards and the log of invalidations"
            ),
            VOLATILE,
        ),
        _ => return findings,
    };
    findings.push(Finding::warning(format!("Redis at {address} {problem}"), fix));
    findings
}

/// Logs the warnings, and fails at a fault.
pub(super) async fn before_serving(
    config: &Config,
    database: &Database,
    redis: &[RedisHealth],
) -> Result<(), Error> {
    let mut findings = of_database(config, database).await?;
    findings.extend(redis.iter().flat_map(of_redis));
    for name in config.caches.keys() {
        findings.extend(of_cache(config, database, name).await?);
    }
    for finding in findings {
        match finding.severity {
            Severity::Fault => return Err(config.blame(&["database"], finding)),
            Severity::Warning => tracing::warn!("{finding}"),
        }
    }
    Ok(())
}
