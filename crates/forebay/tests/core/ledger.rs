//! An origin that takes writes: counters in memory, with watermarks, gates and a switch to fail.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use forebay::{
    Advance, BatchSink, BoxError, Builder, Cache, Error, ErrorKind, Forebay, Foreseen, Loaded, Page,
    QueueStats, Sink, Source, Write, WriteBehindBuilder, Written,
};
use forebay_testkit::{Gate, Redis, eventually};
use parking_lot::Mutex;

use crate::shop::settings;

pub(crate) const ON_DISK: [&str; 4] = ["--appendonly", "yes", "--appendfsync", "always"];
/// So long that only a test's own calls flush.
pub(crate) const NEVER: Duration = Duration::from_secs(86_400);

pub(crate) fn durable_redis() -> Redis {
    Redis::with_args(&ON_DISK)
}

/// Where the next call can be held.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Point {
    BeforeLoad,
    BeforeCommit,
    AfterCommit,
}

#[derive(Clone, Default)]
pub(crate) struct Ledger(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    rows: BTreeMap<u64, i64>,
    watermarks: BTreeMap<String, u64>,
    gates: BTreeMap<Point, Gate>,
    commits: usize,
    down: bool,
}

pub(crate) struct Node {
    pub(crate) forebay: Forebay,
    pub(crate) counts: Cache<u64, i64>,
}

impl Node {
    pub(crate) async fn get(&self, key: u64) -> Option<i64> {
        self.counts.get(&key).await.unwrap().as_deref().copied()
    }

    pub(crate) async fn add(&self, key: u64, amount: i64) -> Result<(), Error> {
        self.counts.increment(&key, "n", amount).await.map(drop)
    }

    pub(crate) fn queue(&self) -> QueueStats {
        self.forebay.stats().caches.remove(0).writes.unwrap().queue.unwrap()
    }

    pub(crate) async fn until_synced(&self) {
        eventually("a sync", || async { self.forebay.sync().await.is_ok() }).await;
    }
}

impl Ledger {
    /// Each of the keys starts at 0.
    pub(crate) fn with_rows(keys: impl IntoIterator<Item = u64>) -> Self {
        let ledger = Self::default();
        ledger.0.lock().rows.extend(keys.into_iter().map(|key| (key, 0)));
        ledger
    }

    pub(crate) async fn through(&self, settings: Builder) -> Node {
        let forebay = settings.connect().await.unwrap();
        let counts = forebay.cache("count").source(self.clone()).write_through(self.clone()).build().unwrap();
        Node { forebay, counts }
    }

    pub(crate) async fn behind(&self, redis: &str) -> Node {
        self.behind_with(settings(redis), |cache| cache).await.unwrap()
    }

    pub(crate) async fn behind_with(
        &self,
        settings: Builder,
        tune: impl FnOnce(WriteBehindBuilder<u64, i64>) -> WriteBehindBuilder<u64, i64>,
    ) -> Result<Node, Error> {
        let forebay = settings.connect().await?;
        let cache = forebay.cache("count").source(self.clone()).write_behind(self.clone());
        let node = Node { counts: tune(cache.flush_every(NEVER)).build().await?, forebay };
        node.until_synced().await;
        Ok(node)
    }

    pub(crate) fn row(&self, key: u64) -> Option<i64> {
        self.0.lock().rows.get(&key).copied()
    }

    pub(crate) fn set(&self, key: u64, value: i64) {
        self.0.lock().rows.insert(key, value);
    }

    pub(crate) fn commits(&self) -> usize {
        self.0.lock().commits
    }

    pub(crate) fn set_down(&self, down: bool) {
        self.0.lock().down = down;
    }

    pub(crate) fn hold(&self, point: Point) -> Gate {
        self.0.lock().gates.entry(point).or_default().clone()
    }

    async fn pass(&self, point: Point) -> Result<(), Error> {
        let gate = self.0.lock().gates.remove(&point);
        if let Some(gate) = gate {
            gate.arrive().await;
        }
        if self.0.lock().down { Err(Error::origin("the ledger is shut")) } else { Ok(()) }
    }

    async fn commit(&self, advance: Option<Advance<'_>>, writes: &[(u64, &Write)]) -> Result<bool, Error> {
        self.pass(Point::BeforeCommit).await?;
        {
            let mut state = self.0.lock();
            if advance
                .is_some_and(|advance| state.watermarks.get(advance.queue).unwrap_or(&0) != &advance.from)
            {
                return Ok(false);
            }
            let mut rows = state.rows.clone();
            for (key, write) in writes {
                let value = after(rows.remove(key), write)?;
                rows.extend(value.map(|value| (*key, value)));
            }
            state.watermarks.extend(advance.map(|advance| (advance.queue.to_owned(), advance.to)));
            (state.rows, state.commits) = (rows, state.commits + 1);
        }
        self.pass(Point::AfterCommit).await.map(|()| true)
    }
}

fn after(value: Option<i64>, write: &Write) -> Result<Option<i64>, Error> {
    match (write, value) {
        (Write::Delete, _) => Ok(None),
        (Write::Put(new), _) | (Write::Update(new), Some(_)) => new.parse(),
        (Write::Increment(amounts), Some(value)) => Ok(Some(value + amounts[0].1)),
        _ => Err(Error::new(ErrorKind::Refused, "no such counter")),
    }
}

impl Source<u64> for Ledger {
    type Value = i64;

    async fn load(&self, keys: &[u64]) -> Result<Vec<Loaded<i64>>, BoxError> {
        self.pass(Point::BeforeLoad).await?;
        let state = self.0.lock();
        Ok(keys.iter().map(|key| state.rows.get(key).copied().into()).collect())
    }

    async fn scan(&self, _: Option<&str>, _: usize) -> Result<Page<u64>, BoxError> {
        Ok(Page { keys: self.0.lock().rows.keys().copied().collect(), cursor: None })
    }
}

impl Sink<u64> for Ledger {
    async fn write(&self, key: &u64, write: &Write) -> Result<Written, BoxError> {
        Ok(self.commit(None, &[(*key, write)]).await.map(|_| Written::default())?)
    }
}

impl BatchSink<u64> for Ledger {
    type Value = i64;

    async fn watermark(&self, queue: &str) -> Result<u64, BoxError> {
        Ok(self.0.lock().watermarks.get(queue).copied().unwrap_or(0))
    }

    async fn apply(&self, advance: Advance<'_>, writes: &[(u64, &Write)]) -> Result<bool, BoxError> {
        Ok(self.commit(Some(advance), writes).await?)
    }

    /// It cannot tell what an update will leave, so that both ways to read are tested.
    async fn foresee(&self, _: &u64, stored: Option<&i64>, writes: &[&Write]) -> Foreseen<i64> {
        if writes.iter().any(|write| matches!(write, Write::Update(_))) {
            return Foreseen::Unknown;
        }
        let value = writes.iter().fold(stored.copied(), |value, write| after(value, write).unwrap_or(value));
        value.map_or(Foreseen::Missing, Foreseen::Found)
    }
}
