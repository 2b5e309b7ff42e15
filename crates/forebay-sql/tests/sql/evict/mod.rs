//! Evict rules, from MySQL to an application's Redis.

mod naming;
mod outages;
mod scans;

use std::collections::BTreeSet;
use std::time::Duration;

use forebay::{EvictBuilder, EvictStats, Eviction, Forebay};
use forebay_sql::Database;
use forebay_testkit::{self as testkit, Redis, eventually};

use crate::fixture::patient;

const USERS: &str = "
    CREATE TABLE users (id BIGINT UNSIGNED PRIMARY KEY, name VARCHAR(60), team INT) CHARSET utf8mb4;
    INSERT INTO users VALUES (1, 'ann', 7), (2, 'bob', NULL)";

/// An application's database and Redis, and a node that keeps its own keys in that Redis too.
struct App {
    mysql: testkit::Database,
    redis: Redis,
    database: Database,
    forebay: Forebay,
}

async fn node(redis: &str) -> Forebay {
    patient("app").redis(redis).connect().await.unwrap()
}

impl App {
    async fn new(schema: &str) -> Self {
        let (mysql, redis) = (testkit::Database::create(), Redis::start());
        mysql.run(schema).await;
        let database = Database::connect(&mysql.url()).await.unwrap();
        Self { forebay: node(&redis.url()).await, mysql, redis, database }
    }

    /// A rule with no second delete, so that a test may put a key back at once.
    async fn rule(&self, table: &str, keys: &[&str], lookup: Option<&str>) -> EvictBuilder {
        let rule = self.database.evict_rule(table, keys.iter().copied(), lookup).await.unwrap();
        self.forebay.evict(rule).again_after(Duration::ZERO)
    }

    async fn start(&self, rule: EvictBuilder) -> Eviction {
        let eviction = rule.start().await.unwrap();
        self.sync().await;
        eviction
    }

    async fn sync(&self) {
        eventually("a sync", || async { self.forebay.sync().await.is_ok() }).await;
    }

    /// Stores the keys, runs `sql`, and checks that exactly `gone` are deleted by the time of a sync.
    async fn expect(&self, sql: &str, gone: &[&str], kept: &[&str]) {
        store(&self.redis, gone);
        store(&self.redis, kept);
        self.mysql.run(sql).await;
        self.sync().await;
        assert_eq!(present(&self.redis, &[gone, kept].concat()), kept, "after {sql}");
    }

    fn stats(&self) -> EvictStats {
        self.forebay.stats().evict_rules.remove(0)
    }

    async fn until_scanned(&self, scans: u64) {
        eventually("a scan", || async { self.stats().scans >= scans }).await;
    }
}

fn store(redis: &Redis, keys: &[impl AsRef<[u8]>]) {
    let mut pipeline = redis::pipe();
    keys.iter().for_each(|key| _ = pipeline.set(key.as_ref(), "cached"));
    pipeline.ping().exec(&mut redis.connect()).unwrap();
}

/// Those of the keys that Redis has, in order.
fn present<K: AsRef<[u8]> + Clone>(redis: &Redis, keys: &[K]) -> Vec<K> {
    let all: BTreeSet<Vec<u8>> = redis.query(&["KEYS", "*"]);
    keys.iter().filter(|key| all.contains(key.as_ref())).cloned().collect()
}

/// An ASCII key as a default `RedisTemplate` writes it.
fn java(key: &str) -> Vec<u8> {
    [b"\xac\xed\0\x05t\0", &[key.len() as u8][..], key.as_bytes()].concat()
}
