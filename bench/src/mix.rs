//! A shop's mix: Zipf 0.99 with 5% writes, on two nodes that each have memory for a tenth of the rows.
//!
//! A write adds one to a row's stock in MySQL and then invalidates the key. A read is stale if its stock is
//! lower than the number of that row's writes that had finished, on either node, before it began.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use anyhow::{Context, Result};
use forebay::{Cache, Forebay};
use forebay_testkit::{Database, MySql, Redis};
use mysql_async::Pool;

use crate::harness::{Comparison, Operation, Plan, Sample, drive, zipf};
use crate::peers::{self, Figures, Job, Peer, Setup, key_file};
use crate::products::{self, Product};

const ROWS: u64 = 10_000;
const STEPS: u64 = 60_000;
const TASKS: usize = 64;
/// A step is an id shifted left by two, with these two bits.
const SECOND_NODE: u64 = 1;
const WRITE: u64 = 2;

struct Shop {
    redis: Redis,
    database: Database,
    rows: u64,
    steps: Vec<u64>,
}

pub async fn run(plan: &Plan) -> Result<()> {
    let (rows, mut random) = (if plan.quick { 1000 } else { ROWS }, fastrand::Rng::with_seed(2));
    let step = |id| id << 2 | if random.u8(..20) == 0 { WRITE } else { 0 } | random.u64(..=SECOND_NODE);
    let steps = zipf(rows, plan.size(STEPS) as usize).into_iter().map(step).collect();
    let shop = Shop { redis: Redis::start(), database: MySql::start().database(), rows, steps };
    products::create(&shop.database, rows).await?;
    let memory = shop.memory_for(rows / 10).await?;
    let setup = Setup { nodes: 2, entries: rows / 10, ..Setup::new(&shop.redis).database(&shop.database) };
    let libraries = [peers::JETCACHE, peers::REDISSON_BOUNDED_MAP, peers::RUEIDIS_CACHE, peers::RUEIDISASIDE];
    let peers = Peer::all(plan, &setup, libraries);
    Comparison::new(format!("A shop's mix, {TASKS} tasks on two nodes"))
        .with("Forebay", || shop.with_forebay(memory))
        .with("Forebay's limit: the UPDATEs alone", || shop.with_updates())
        .with_peers(&peers, |peer| shop.with_peer(peer))
        .run(plan)
        .await
}

impl Shop {
    fn settings(&self) -> forebay::Builder {
        Forebay::builder("bench").redis(self.redis.url())
    }

    /// The budget in which Forebay holds this many products. The peers' limits are counts.
    async fn memory_for(&self, entries: u64) -> Result<u64> {
        let (forebay, cache) = products::node(self.settings(), &self.database.url(), |cache| cache).await?;
        cache.get_many(&Vec::from_iter(0..entries)).await?;
        let bytes = forebay.stats().memory_bytes;
        forebay.close().await;
        Ok(bytes)
    }

    async fn reset(&self) {
        self.database.run("UPDATE product SET stock = 0").await;
        self.redis.run(&["FLUSHALL"]);
    }

    /// The nodes follow the binlog too, as by default. They are closed so as not to follow the peers' writes.
    async fn with_forebay(&self, memory: u64) -> Result<Sample> {
        self.reset().await;
        let url = self.database.url();
        let node = || products::node(self.settings().memory(memory), &url, |cache| cache);
        let (first, second) = (node().await?, node().await?);
        let nodes = Arc::new(Nodes {
            caches: [first.1, second.1],
            pool: products::pool(&url)?,
            finished_writes: (0..self.rows).map(|_| AtomicI64::new(0)).collect(),
            stale: AtomicU64::new(0),
        });
        let sample = self.round(async |steps| {
            let seconds = steps.len() as f64 / drive(TASKS, &steps.into(), &nodes).await?.rate;
            Ok(Figures { seconds, count: nodes.stale.swap(0, SeqCst) })
        });
        let sample = sample.await;
        tokio::join!(first.0.close(), second.0.close());
        sample
    }

    async fn with_updates(&self) -> Result<Sample> {
        let ids: Arc<[u64]> =
            self.steps.iter().filter(|&step| step & WRITE != 0).map(|step| step >> 2).collect();
        let pool = Arc::new(products::pool(&self.database.url())?);
        drive(TASKS, &ids[..ids.len().min(TASKS)].into(), &pool).await?;
        let writes = drive(TASKS, &ids, &pool).await?.rate;
        Ok(Sample { rate: writes * self.steps.len() as f64 / ids.len() as f64, notes: Vec::new() })
    }

    async fn with_peer(&self, peer: &Peer) -> Result<Sample> {
        self.reset().await;
        peer.open().await?;
        self.round(async |steps| {
            peer.ask(&Job::Mix { keys: key_file(steps)?.path(), tasks: TASKS, rows: self.rows }).await
        })
        .await
    }

    /// Fills Redis and memory, times the steps, and a little later reads each written row on both nodes.
    async fn round(&self, take: impl AsyncFn(&[u64]) -> Result<Figures>) -> Result<Sample> {
        take(&Vec::from_iter((0..self.rows).map(|id| id << 2))).await?;
        take(&Vec::from_iter(self.steps.iter().rev().take(self.steps.len() / 3).map(|step| step & !WRITE)))
            .await?;
        let before = products::selects(&self.database).await;
        let timed = take(&self.steps).await?;
        let selects = products::selects(&self.database).await - before;

        tokio::time::sleep(Duration::from_millis(300)).await;
        let written = self.steps.iter().filter(|&step| step & WRITE != 0).map(|step| step >> 2 << 2);
        let written = BTreeSet::from_iter(written.flat_map(|step| [step, step | SECOND_NODE]));
        let later = take(&Vec::from_iter(written)).await?;
        let sample = timed.sample(self.steps.len() as u64).note(timed.count as f64, "stale reads");
        Ok(sample.note(later.count as f64, "still stale 300 ms later").note(selects, "SELECTs"))
    }
}

struct Nodes {
    caches: [Cache<u64, Product>; 2],
    pool: Pool,
    finished_writes: Vec<AtomicI64>,
    stale: AtomicU64,
}

impl Operation<u64> for Nodes {
    async fn run(&self, step: &u64) -> Result<()> {
        let (cache, id) = (&self.caches[(step & SECOND_NODE) as usize], step >> 2);
        let finished = &self.finished_writes[id as usize];
        if step & WRITE != 0 {
            Product::restock(&self.pool, id).await?;
            cache.invalidate(&id).await?;
            finished.fetch_add(1, SeqCst);
            return Ok(());
        }
        let least = finished.load(SeqCst);
        let product = cache.get(&id).await?.filter(|product| product.id == id);
        if product.context("a product is missing")?.stock < least {
            self.stale.fetch_add(1, SeqCst);
        }
        Ok(())
    }
}
