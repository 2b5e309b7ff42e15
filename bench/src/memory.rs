//! A hit in memory: 100,000 keys, read by Zipf's law. Every contender hands out an `Arc` of the value.

use std::hash::Hash;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use forebay::{Forebay, Key};
use forebay_testkit::Redis;

use crate::harness::{Comparison, Operation, Plan, drive, zipf};
use crate::products::{Generated, Product};

const KEYS: u64 = 100_000;
const READS: usize = 2_000_000;

pub async fn run(plan: &Plan) -> Result<()> {
    let redis = Redis::start();
    let forebay = Forebay::builder("bench").redis(redis.url()).connect().await?;
    compare(plan, &forebay, "integer", |id| id).await?;
    compare(plan, &forebay, "string", |id| format!("product:{id}")).await
}

async fn compare<K: Key + Clone + Hash + Eq>(
    plan: &Plan,
    forebay: &Forebay,
    kind: &str,
    key: fn(u64) -> K,
) -> Result<()> {
    let all: Vec<K> = (0..KEYS).map(key).collect();
    let reads: Arc<[K]> = zipf(KEYS, READS).into_iter().map(key).collect();

    let ours = Arc::new(forebay.cache(kind).source(Generated).build()?);
    ours.warm(&all).await?;
    let hour = Duration::from_secs(3600);
    let moka = Arc::new(moka::future::Cache::builder().max_capacity(2 * KEYS).time_to_live(hour).build());
    for (id, key) in (0..).zip(&all) {
        moka.insert(key.clone(), Arc::new(Product::new(id))).await;
    }
    let quick = Arc::new(quick_cache::sync::Cache::new(2 * KEYS as usize));
    (0..).zip(all).for_each(|(id, key)| quick.insert(key, Arc::new(Product::new(id))));

    for threads in [1, 2] {
        Comparison::new(format!("Hit in memory, {kind} keys, {threads} thread(s)"))
            .with("Forebay", || drive(threads, &reads, &ours))
            .with("moka, async with a TTL", || drive(threads, &reads, &moka))
            .with("quick_cache, bare", || drive(threads, &reads, &quick))
            .run(plan)
            .await?;
    }
    Ok(())
}

impl<K: Key + Hash + Eq> Operation<K> for moka::future::Cache<K, Arc<Product>> {
    async fn run(&self, key: &K) -> Result<()> {
        ensure!(black_box(self.get(key).await).is_some(), "a product is missing");
        Ok(())
    }
}

impl<K: Key + Hash + Eq> Operation<K> for quick_cache::sync::Cache<K, Arc<Product>> {
    async fn run(&self, key: &K) -> Result<()> {
        ensure!(black_box(self.get(key)).is_some(), "a product is missing");
        Ok(())
    }
}
