//! A hit in memory: 100,000 keys, read by Zipf's law. Every contender hands out the value, shared if it can.

use std::hash::Hash;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use forebay::{Cache, Forebay, Key};
use forebay_testkit::{Database, MySql, Redis};

use crate::harness::{Comparison, Operation, Plan, Sample, drive, zipf};
use crate::peers::{self, Peer, Setup};
use crate::products::{self, Generated, Product};

const KEYS: u64 = 100_000;
const READS: u64 = 2_000_000;

pub async fn run(plan: &Plan) -> Result<()> {
    let (redis, database) = (Redis::start(), MySql::start().database());
    products::create(&database, plan.size(KEYS)).await?;
    if cfg!(not(feature = "peers")) {
        println!("\nNot run: amalgam-cache, oxcache and multi-tier-cache, which need `--features peers`.");
    }
    compare(plan, &redis, &database, false, |id| id).await?;
    compare(plan, &redis, &database, true, |id| format!("product:{id}")).await
}

async fn compare<K: Key + Clone + Hash + Eq>(
    plan: &Plan,
    redis: &Redis,
    database: &Database,
    text: bool,
    key: fn(u64) -> K,
) -> Result<()> {
    let (keys, kind) = (plan.size(KEYS), if text { "string" } else { "integer" });
    let ids = zipf(keys, plan.size(READS) as usize);
    let all: Vec<K> = (0..keys).map(key).collect();
    let reads: Arc<[K]> = ids.iter().copied().map(key).collect();

    redis.run(&["FLUSHALL"]);
    let forebay = Forebay::builder("bench").redis(redis.url()).connect().await?;
    let ours = Arc::new(forebay.cache(kind).source(Generated).build()?);
    ours.warm(&all).await?;
    let peeking = Arc::new(Peeking(Cache::clone(&ours)));
    let hour = Duration::from_secs(3600);
    let moka = Arc::new(moka::future::Cache::builder().max_capacity(2 * keys).time_to_live(hour).build());
    for (id, key) in (0..).zip(&all) {
        moka.insert(key.clone(), Arc::new(Product::new(id))).await;
    }
    let quick = Arc::new(quick_cache::sync::Cache::new(2 * keys as usize));
    (0..).zip(all).for_each(|(id, key)| quick.insert(key, Arc::new(Product::new(id))));

    // rueidis and the two-tier caches in Rust take only strings.
    let setup = Setup { entries: 2 * keys, ..Setup::new(redis).database(database) };
    let rueidis = [peers::RUEIDIS_CACHE, peers::RUEIDIS_UNDECODED].into_iter().filter(|_| text);
    let peers = Peer::all(plan, &setup, [peers::JETCACHE, peers::REDISSON_MAP].into_iter().chain(rueidis));
    #[cfg(feature = "peers")]
    let in_rust = if text { Some(crate::two_tier::Caches::fill(redis, keys, &ids).await?) } else { None };

    for threads in [1, 2] {
        let comparison = Comparison::new(format!("Hit in memory, {kind} keys, {threads} thread(s)"))
            .with("Forebay", || drive(threads, &reads, &ours))
            .with("Forebay's peek, which clones no Arc", || drive(threads, &reads, &peeking))
            .with("moka, async with a TTL", || drive(threads, &reads, &moka))
            .with("quick_cache, bare", || drive(threads, &reads, &quick))
            .with_peers(&peers, |peer| async {
                if !peer.is_open().await {
                    // Some put a loaded value in memory only when they read it back from Redis.
                    for _ in 0..2 {
                        peer.read(64, &Vec::from_iter(0..keys), text).await?;
                    }
                }
                from_memory(redis, ids.len(), peer.read(threads, &ids, text)).await
            });
        #[cfg(feature = "peers")]
        let comparison =
            in_rust.iter().fold(comparison, |comparison, caches| caches.join(comparison, threads));
        comparison.run(plan).await?;
    }
    forebay.close().await;
    Ok(())
}

/// Fails if the round's reads went to Redis.
pub async fn from_memory(
    redis: &Redis,
    reads: usize,
    round: impl Future<Output = Result<Sample>>,
) -> Result<Sample> {
    let lookups = || redis.calls("get") + redis.calls("hget");
    let (before, sample) = (lookups(), round.await?);
    let lookups = lookups() - before;
    ensure!(lookups <= reads as u64 / 1000, "{lookups} of {reads} reads were not hits in memory");
    Ok(sample)
}

struct Peeking<K>(Cache<K, Product>);

impl<K: Key> Operation<K> for Peeking<K> {
    async fn run(&self, key: &K) -> Result<()> {
        let price = self.0.peek(key, |product| product.map(|product| product.price));
        ensure!(black_box(price).flatten().is_some(), "a product is missing");
        Ok(())
    }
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
