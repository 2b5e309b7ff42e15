//! Two-tier caches in Rust, for a hit in memory. Those that can do without Redis are spared it.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use forebay_testkit::Redis;
use multi_tier_cache::{CacheManager, CacheStrategy, MokaCache, MokaCacheConfig, RedisCache};

use crate::harness::{Comparison, Operation, drive};
use crate::memory::from_memory;
use crate::products::Product;

const HOUR: Duration = Duration::from_secs(3600);

pub struct Caches<'a> {
    redis: &'a Redis,
    /// A quarter of the scenario's reads, for these are slower.
    reads: Arc<[String]>,
    amalgam: Arc<amalgam::Cache<Arc<Product>>>,
    oxcache: Arc<oxcache::Cache<String, Product>>,
    multi_tier: Arc<CacheManager>,
}

impl<'a> Caches<'a> {
    pub async fn fill(redis: &'a Redis, keys: u64, reads: &[u64]) -> Result<Self> {
        let key = |id: &u64| format!("product:{id}");
        let amalgam = amalgam::Cache::builder().default_options(amalgam::EntryOptions::new(HOUR));
        let amalgam = Arc::new(amalgam.max_capacity(2 * keys).try_build()?);
        let oxcache = Arc::new(oxcache::Cache::builder().capacity(2 * keys).ttl(HOUR).build().await?);
        let memory = MokaCacheConfig { max_capacity: 2 * keys, time_to_live: HOUR, time_to_idle: HOUR };
        let tiers = (MokaCache::new(memory)?, RedisCache::with_url(&redis.url()).await?);
        let multi_tier =
            Arc::new(CacheManager::new_with_backends(Arc::new(tiers.0), Arc::new(tiers.1), None)?);
        for id in 0..keys {
            let (key, product) = (key(&id), Product::new(id));
            let json = serde_json::to_vec(&product)?;
            multi_tier.set_with_strategy(&key, json.into(), CacheStrategy::Custom(HOUR)).await?;
            oxcache.set(&key, &product).await?;
            amalgam.set(&key, Arc::new(product)).await?;
        }
        Ok(Self {
            redis,
            reads: reads[..reads.len() / 4].iter().map(key).collect(),
            amalgam,
            oxcache,
            multi_tier,
        })
    }

    pub fn join(&'a self, comparison: Comparison<'a>, threads: usize) -> Comparison<'a> {
        comparison
            .with("amalgam-cache", move || drive(threads, &self.reads, &self.amalgam))
            .with("oxcache", move || drive(threads, &self.reads, &self.oxcache))
            .with("multi-tier-cache", move || {
                from_memory(self.redis, self.reads.len(), drive(threads, &self.reads, &self.multi_tier))
            })
    }
}

fn found<V>(value: Option<V>) -> Result<()> {
    ensure!(black_box(value).is_some(), "a product is missing");
    Ok(())
}

impl Operation<String> for amalgam::Cache<Arc<Product>> {
    async fn run(&self, key: &String) -> Result<()> {
        found(self.try_get(key).await?)
    }
}

impl Operation<String> for oxcache::Cache<String, Product> {
    async fn run(&self, key: &String) -> Result<()> {
        found(self.get(key).await?)
    }
}

impl Operation<String> for CacheManager {
    async fn run(&self, key: &String) -> Result<()> {
        found(self.get_typed::<Product>(key).await?)
    }
}
