//! A flood of keys that do not exist, against the Bloom filter.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use forebay::{Cache, Forebay, Key, Tier};
use forebay_testkit::{Database, MySql, Redis};
use tokio::task::JoinSet;

use crate::harness::zipf;
use crate::products::{self, Product};

const ROWS: u64 = 100_000;
const FLOOD: u64 = 1_000_000;
const TASKS: usize = 64;

pub async fn run() -> Result<()> {
    let (redis, database) = (Redis::start(), MySql::start().database());
    products::create(&database, ROWS).await?;
    database.run("CREATE UNIQUE INDEX by_name ON product (name)").await;
    println!("\n### {FLOOD} missing keys among as many real reads, with memory for a fifth of {ROWS} rows\n");
    println!(
        "| Keys | Reached the database | Real hits in memory, before | During | A new row, after sync |"
    );
    println!("|---|--:|--:|--:|---|");
    flood(&redis, &database, "id", |id| id).await?;
    flood(&redis, &database, "name", |id| Product::new(id).name).await?;
    large_filter().await
}

async fn flood<K: Key>(redis: &Redis, database: &Database, column: &str, key: fn(u64) -> K) -> Result<()> {
    let forebay = Forebay::builder("bench").redis(redis.url()).memory(ROWS / 5 * 480).connect().await?;
    let rows = forebay_sql::Database::connect(&database.url())
        .await?
        .table::<Product>("product")
        .key([column])
        .await?;
    let cache: Cache<K, Product> = forebay.cache(column).source(rows).bloom(0.005).build()?;
    until_filtered(&forebay).await;

    let real: Arc<[u64]> = zipf(ROWS, FLOOD as usize).into();
    memory_hits(&cache, &real, key, false).await?;
    let before = memory_hits(&cache, &real, key, false).await?;
    let insert = async {
        let Product { id, name, .. } = Product::new(ROWS + FLOOD + column.len() as u64);
        ensure!(cache.get(&key(id)).await?.is_none(), "the new row exists already");
        database.run(&format!("INSERT INTO product VALUES ({id}, '{name}', '', 0, 0, 0, '')")).await;
        forebay.sync().await?;
        Ok(if cache.get(&key(id)).await?.is_some() { "found" } else { "NOT FOUND" })
    };
    let (during, found) = tokio::try_join!(memory_hits(&cache, &real, key, true), insert)?;
    let reached = forebay.stats().caches[0].missing_loads as f64 * 100.0 / FLOOD as f64;
    println!("| `{column}` | {reached:.2}% | {before:.2}% | {during:.2}% | {found} |");
    Ok(())
}

/// The percentage of `real` reads that memory answers. In a flood, a distinct missing key follows each.
async fn memory_hits<K: Key>(
    cache: &Cache<K, Product>,
    real: &Arc<[u64]>,
    key: fn(u64) -> K,
    flood: bool,
) -> Result<f64> {
    let mut tasks = JoinSet::new();
    for task in 0..TASKS {
        let (cache, real) = (cache.clone(), Arc::clone(real));
        tasks.spawn(async move {
            let mut hits = 0;
            for index in (task..real.len()).step_by(TASKS) {
                hits += u64::from(cache.read(&key(real[index])).await?.from == Tier::Memory);
                ensure!(
                    !flood || cache.get(&key(ROWS + index as u64)).await?.is_none(),
                    "a missing key has a value"
                );
            }
            Ok(hits)
        });
    }
    Ok(tasks.join_all().await.into_iter().sum::<Result<u64>>()? as f64 * 100.0 / real.len() as f64)
}

async fn until_filtered(forebay: &Forebay) -> u64 {
    loop {
        if let Some(bytes) = forebay.stats().caches[0].filter_bytes {
            return bytes;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn large_filter() -> Result<()> {
    const KEYS: u64 = 10_000_000;
    let (forebay, began) = (Forebay::builder("bench").connect().await?, Instant::now());
    let keys = || async { anyhow::Ok(Vec::from_iter(0..KEYS)) };
    let _cache: Cache<u64, Product> = forebay.cache("large").bloom(0.005).sole_writer().keys(keys).build()?;
    let each = until_filtered(&forebay).await as f64 / KEYS as f64;
    println!("\nA filter of {KEYS} keys takes {each:.2} bytes a key, and {:.1?} to build.", began.elapsed());
    Ok(())
}
