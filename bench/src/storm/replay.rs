//! Runs one design through a script, on servers of its own, and records each second.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use forebay::{ErrorKind, Tier};
use forebay_testkit::{Database, MySql, Redis};
use futures_util::future::try_join_all;
use mysql_async::Pool;
use mysql_async::prelude::Queryable;
use tokio::task::{JoinSet, block_in_place};

use super::shops::{Design, Shop};
use crate::harness::{percentile, zipf};
use crate::products;

const ITEMS: u64 = 2000;
const READERS: usize = 2000;
/// The mean pause between one reader's reads, which makes 20,000 reads a second.
const THINK: Duration = Duration::from_millis(100);
const WRITE_EVERY: Duration = Duration::from_millis(100);

pub struct Script {
    pub seconds: u64,
    pub ttl: Duration,
    /// Whether the hottest items are also updated, which is what shows staleness.
    pub writes: bool,
    pub events: &'static [(u64, Event)],
}

#[derive(Clone, Copy)]
pub enum Event {
    FlushAll,
    KillRedis,
    RestartRedis,
    KillMySql,
    RestartMySql,
}

#[derive(Default)]
pub struct Record {
    /// For each second: all the statements that MySQL ran, by its own count, and the p99 of reads in ms.
    pub statements: Vec<f64>,
    pub p99: Vec<f64>,
    pub reads: u64,
    pub loaded: u64,
    pub errors: u64,
    /// The second in which the first of them came.
    pub first_error: Option<usize>,
    pub shed: u64,
    pub stale: u64,
    /// The longest that a value had been overwritten when a read began that returned it unmarked, in ms.
    pub stalest: f64,
    latencies: Vec<f64>,
    /// For each item, when its stock rose past each value from 0.
    overwritten: Vec<Vec<Instant>>,
}

pub async fn run(design: Design, script: &Script) -> Result<Record> {
    let (redis, database) = (Arc::new(Redis::start()), Arc::new(MySql::start().database()));
    products::create(&database, ITEMS).await?;
    database.run("UPDATE product SET stock = 0").await;
    let open = async || Shop::open(design, &redis.url(), &database.url(), script.ttl).await.map(Arc::new);
    let nodes = [open().await?, open().await?];
    try_join_all(nodes.iter().flat_map(|node| (0..ITEMS).map(|id| node.stock(id)))).await?;

    let record =
        Arc::new(Mutex::new(Record { overwritten: vec![Vec::new(); ITEMS as usize], ..Record::default() }));
    let (ids, mut tasks): (Arc<[u64]>, _) = (zipf(ITEMS, 1 << 20).into(), JoinSet::new());
    for reader in 0..READERS {
        tasks.spawn(read(Arc::clone(&nodes[reader % 2]), Arc::clone(&ids), Arc::clone(&record)));
    }
    if script.writes {
        tasks.spawn(write(Arc::clone(&nodes[0]), products::pool(&database.url())?, ids, Arc::clone(&record)));
    }
    tasks.spawn(play(script.events, redis.clone(), database.clone()));

    let (pool, mut each_second) =
        (products::pool(&database.url())?, tokio::time::interval(Duration::from_secs(1)));
    each_second.tick().await;
    let mut before = statements(&pool).await;
    for _ in 0..script.seconds {
        each_second.tick().await;
        let now = statements(&pool).await;
        let mut record = record.lock().expect("no task panics");
        record.statements.push(now.zip(before).map_or(0.0, |(now, before)| (now - before - 1.0).max(0.0)));
        let p99 = percentile(&mut std::mem::take(&mut record.latencies), 0.99);
        record.p99.push(p99);
        before = now;
    }
    tasks.shutdown().await;
    Ok(std::mem::take(&mut record.lock().expect("no task panics")))
}

async fn statements(pool: &Pool) -> Option<f64> {
    let count = async {
        pool.get_conn().await?.query_first::<(String, f64), _>("SHOW GLOBAL STATUS LIKE 'Questions'").await
    };
    Some(tokio::time::timeout(Duration::from_millis(900), count).await.ok()?.ok()??.1)
}

async fn play(events: &[(u64, Event)], redis: Arc<Redis>, database: Arc<Database>) {
    let began = tokio::time::Instant::now();
    for &(second, event) in events {
        tokio::time::sleep_until(began + Duration::from_secs(second)).await;
        block_in_place(|| match event {
            Event::FlushAll => redis.run(&["FLUSHALL"]),
            Event::KillRedis => redis.kill(),
            Event::RestartRedis => redis.restart(),
            Event::KillMySql => database.server().kill(),
            Event::RestartMySql => database.server().restart(),
        });
    }
}

async fn read(shop: Arc<Shop>, ids: Arc<[u64]>, record: Arc<Mutex<Record>>) {
    loop {
        tokio::time::sleep(THINK.mul_f64(2.0 * fastrand::f64())).await;
        let (id, began) = (ids[fastrand::usize(..ids.len())], Instant::now());
        let outcome = shop.stock(id).await;
        let mut record = record.lock().expect("no task panics");
        record.latencies.push(began.elapsed().as_secs_f64() * 1000.0);
        record.reads += 1;
        match outcome {
            Ok((_, Tier::Stale)) => record.stale += 1,
            Ok((stock, from)) => {
                record.loaded += u64::from(from == Tier::Database);
                let overwritten =
                    record.overwritten[id as usize].get(stock as usize).copied().unwrap_or(began);
                record.stalest = record.stalest.max(began.duration_since(overwritten).as_secs_f64() * 1000.0);
            }
            Err(error) if error.downcast_ref().map(forebay::Error::kind) == Some(ErrorKind::Overloaded) => {
                record.shed += 1
            }
            Err(_) => {
                record.errors += 1;
                record.first_error = record.first_error.or(Some(record.p99.len()));
            }
        }
    }
}

async fn write(shop: Arc<Shop>, pool: Pool, ids: Arc<[u64]>, record: Arc<Mutex<Record>>) {
    for &id in ids.iter() {
        tokio::time::sleep(WRITE_EVERY).await;
        let stock = record.lock().expect("no task panics").overwritten[id as usize].len() + 1;
        let update = async {
            pool.get_conn().await?.exec_drop("UPDATE product SET stock = ? WHERE id = ?", (stock, id)).await
        };
        if update.await.is_ok() {
            record.lock().expect("no task panics").overwritten[id as usize].push(Instant::now());
            shop.written(id).await;
        }
    }
}
