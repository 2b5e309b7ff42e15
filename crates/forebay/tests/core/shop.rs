//! An origin for the tests of the cache: a table in memory, with a gate, a switch to fail, and a feed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use forebay::{
    Batch, BoxError, Builder, Cache, CacheBuilder, CacheStats, Change, Changes, Error, Feed, Forebay, Loaded,
    Name, Naming, Page, Source, Tail, Tier, Watch, Watched,
};
use forebay_testkit::{Gate, Redis, eventually};
use parking_lot::Mutex;
use tokio::sync::watch;

/// So long that no test meets it by being slow.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) type Prices = Cache<u64, u64>;

/// Settings under which only what a test does on purpose makes anything time out.
pub(crate) fn settings(redis: &str) -> Builder {
    Forebay::builder("shop").redis(redis).redis_timeout(PATIENCE).timeout(PATIENCE).max_staleness(PATIENCE)
}

#[derive(Clone, Default)]
pub(crate) struct Shop(Arc<Inner>, Option<Changes>);

#[derive(Default)]
struct Inner {
    rows: Mutex<BTreeMap<u64, u64>>,
    /// The keys of each load.
    loads: Mutex<Vec<Vec<u64>>>,
    scans: Mutex<usize>,
    gate: Mutex<Option<Gate>>,
    down: watch::Sender<bool>,
    /// The keys that were written, in order.
    binlog: watch::Sender<Vec<u64>>,
}

/// A node with one cache.
pub(crate) struct Node {
    pub(crate) forebay: Forebay,
    pub(crate) prices: Prices,
}

impl Node {
    pub(crate) async fn read(&self, key: u64) -> (Option<u64>, Tier) {
        let answer = self.prices.read(&key).await.unwrap();
        (answer.value.as_deref().copied(), answer.from)
    }

    pub(crate) async fn get(&self, key: u64) -> Option<u64> {
        self.read(key).await.0
    }

    /// A read that has begun by the time this returns.
    pub(crate) async fn begin(&self, key: u64) -> tokio::task::JoinHandle<Option<u64>> {
        let prices = self.prices.clone();
        let mut read = Box::pin(async move { prices.get(&key).await.unwrap().as_deref().copied() });
        match futures_util::poll!(&mut read) {
            std::task::Poll::Ready(value) => tokio::spawn(async move { value }),
            std::task::Poll::Pending => tokio::spawn(read),
        }
    }

    pub(crate) fn stats(&self) -> CacheStats {
        self.forebay.stats().caches.remove(0)
    }

    pub(crate) async fn until(&self, what: &str, holds: impl Fn(&forebay::Stats) -> bool) {
        eventually(what, || async { holds(&self.forebay.stats()) }).await;
    }

    pub(crate) async fn until_synced(&self) {
        eventually("a sync", || async { self.forebay.sync().await.is_ok() }).await;
    }
}

impl Shop {
    /// Each of the keys has ten times itself as its value.
    pub(crate) fn with_rows(keys: impl IntoIterator<Item = u64>) -> Self {
        let shop = Self::default();
        shop.0.rows.lock().extend(keys.into_iter().map(|key| (key, key * 10)));
        shop
    }

    /// The same shop, as a source that brings its own changes.
    pub(crate) fn followed(&self) -> Self {
        Self(Arc::clone(&self.0), Some(self.changes()))
    }

    pub(crate) async fn node(&self, redis: &str) -> Node {
        self.node_with(settings(redis), |cache| cache).await
    }

    pub(crate) async fn node_with(
        &self,
        settings: Builder,
        tune: impl FnOnce(CacheBuilder<u64, u64>) -> CacheBuilder<u64, u64>,
    ) -> Node {
        let forebay = settings.connect().await.unwrap();
        let prices = tune(forebay.cache("price").source(self.clone())).build().unwrap();
        let node = Node { forebay, prices };
        if node.forebay.stats().redis_fault.is_none() {
            node.until_synced().await;
        }
        node
    }

    pub(crate) fn write(&self, key: u64, value: u64) {
        self.write_unlogged(key, value);
        self.0.binlog.send_modify(|binlog| binlog.push(key));
    }

    pub(crate) fn write_unlogged(&self, key: u64, value: u64) {
        self.0.rows.lock().insert(key, value);
    }

    /// The next load reads its rows, and then waits at this gate.
    pub(crate) fn hold_next_load(&self) -> Gate {
        self.0.gate.lock().insert(Gate::new()).clone()
    }

    pub(crate) fn set_down(&self, down: bool) {
        self.0.down.send_replace(down);
    }

    pub(crate) fn loads(&self) -> Vec<Vec<u64>> {
        self.0.loads.lock().clone()
    }

    pub(crate) fn scans(&self) -> usize {
        *self.0.scans.lock()
    }

    pub(crate) fn changes(&self) -> Changes {
        Changes { feed: Arc::new(self.clone()), watch: Arc::new(self.clone()) }
    }

    fn check(&self) -> Result<(), Error> {
        if *self.0.down.borrow() { Err(Error::origin("the shop is shut")) } else { Ok(()) }
    }
}

impl Source<u64> for Shop {
    type Value = u64;

    async fn load(&self, keys: &[u64]) -> Result<Vec<Loaded<u64>>, BoxError> {
        self.0.loads.lock().push(keys.to_vec());
        self.check()?;
        let rows = keys.iter().map(|key| self.0.rows.lock().get(key).copied().into()).collect();
        let gate = self.0.gate.lock().take();
        if let Some(gate) = gate {
            gate.arrive().await;
        }
        Ok(rows)
    }

    fn changes(&self) -> Option<Changes> {
        self.1.clone()
    }

    async fn scan(&self, cursor: Option<&str>, limit: usize) -> Result<Page<u64>, BoxError> {
        *self.0.scans.lock() += usize::from(cursor.is_none());
        let from: u64 = cursor.map_or(Ok(0), str::parse)?;
        let keys: Vec<u64> = self.0.rows.lock().range(from..).take(limit).map(|(key, _)| *key).collect();
        Ok(Page { cursor: keys.get(limit - 1).map(|last| (last + 1).to_string()), keys })
    }
}

impl Watch for Shop {
    fn id(&self) -> &str {
        "prices"
    }

    fn naming(&self) -> Option<Arc<dyn Naming>> {
        None
    }
}

#[async_trait]
impl Feed for Shop {
    fn id(&self) -> &str {
        "shop"
    }

    async fn open(&self, watches: &[Watched], from: Option<&[u8]>) -> Result<Box<dyn Tail>, Error> {
        self.check()?;
        let head = self.0.binlog.borrow().len();
        let position = from.map_or(head, |from| usize::from_be_bytes(from.try_into().unwrap()));
        Ok(Box::new(ShopTail { shop: self.clone(), watches: watches.len(), position, answered: 0 }))
    }
}

struct ShopTail {
    shop: Shop,
    watches: usize,
    position: usize,
    answered: u64,
}

#[async_trait]
impl Tail for ShopTail {
    async fn next(&mut self, asks: &mut watch::Receiver<u64>) -> Result<Batch, Error> {
        let mut binlog = self.shop.0.binlog.subscribe();
        tokio::select! {
            _ = async { binlog.wait_for(|binlog| binlog.len() > self.position).await.is_ok() } => {}
            _ = async { asks.wait_for(|ask| *ask > self.answered).await.is_ok() } => {}
        }
        self.shop.check()?;
        self.answered = *asks.borrow();
        let names: Vec<Name> =
            binlog.borrow()[self.position..].iter().map(|key| key.to_string().into_bytes().into()).collect();
        self.position += names.len();
        let watches = if names.is_empty() { 0 } else { self.watches };
        let changes = (0..watches).map(|watch| (watch, Change::Names(names.clone()))).collect();
        Ok(Batch { changes, position: self.position.to_be_bytes().to_vec(), answers: self.answered })
    }
}

/// Polls a read past its miss in Redis, so that it has joined a flight. The sync comes back behind that miss.
pub(crate) async fn join_flight(redis: &Redis, forebay: &Forebay, mut read: impl Future + Unpin) {
    let looks = redis.calls("mget");
    assert!(futures_util::poll!(&mut read).is_pending());
    eventually("a look in Redis", || async { redis.calls("mget") > looks }).await;
    forebay.sync().await.unwrap();
    assert!(futures_util::poll!(&mut read).is_pending());
}
