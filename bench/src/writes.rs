//! Increments of 100 hot rows from 256 tasks. MySQL and Redis both sync to disk before they acknowledge.
//!
//! The rate is of acknowledged writes. Slower contenders are given fewer of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use forebay::{Cache, Forebay};
use forebay_testkit::{Database, MySql, Redis};
use mysql_async::Pool;

use crate::harness::{Comparison, Operation, Plan, Sample, drive};
use crate::peers::{self, Job, Peer, Setup, key_file};
use crate::products::{self, Product, status};

const ROWS: u64 = 100;
const TASKS: usize = 256;
/// These undo what the testkit does to make tests fast.
const DURABLE_MYSQL: [&str; 5] = [
    "--innodb-flush-log-at-trx-commit=1",
    "--sync-binlog=1",
    "--innodb-doublewrite=1",
    "--loose-innodb-flush-method=fsync",
    "--loose-debug-no-sync=0",
];

struct Servers {
    redis: Redis,
    database: Database,
}

pub async fn run(plan: &Plan) -> Result<()> {
    let redis = Redis::with_args(&["--appendonly", "yes", "--appendfsync", "always"]);
    let servers = Servers { redis, database: MySql::with_args(&DURABLE_MYSQL).database() };
    products::create(&servers.database, ROWS).await?;
    let ids = |count| -> Arc<[u64]> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..plan.size(count)).map(|_| random.u64(..ROWS)).collect()
    };
    let (many, some, few) = (ids(200_000), ids(10_000), ids(4000));
    let pool = |connections| products::pool_of(&servers.database.url(), connections).map(Arc::new);
    let (narrow, wide) = (pool(16)?, pool(TASKS)?);
    let setup = Setup::new(&servers.redis).database(&servers.database);
    let peers = Peer::all(plan, &setup, [peers::REDISSON_WRITE_BEHIND]);
    Comparison::new(format!("Increments of {ROWS} rows, {TASKS} tasks"))
        .with("Forebay, written behind", || servers.with_forebay(&many))
        .with("UPDATE, 16 connections", || servers.with_updates(&some, &narrow))
        .with("UPDATE, 256 connections", || servers.with_updates(&some, &wide))
        .with_peers(&peers, |peer| servers.with_peer(&few, peer))
        .run(plan)
        .await
}

impl Servers {
    async fn reset(&self) {
        self.database.run("UPDATE product SET stock = 0").await;
        self.redis.run(&["FLUSHALL"]);
    }

    async fn with_forebay(&self, ids: &Arc<[u64]>) -> Result<Sample> {
        self.reset().await;
        let forebay = Forebay::builder("bench").redis(self.redis.url()).connect().await?;
        let rows =
            forebay_sql::Database::connect(&self.database.url()).await?.table::<Product>("product").await?;
        let sink = rows.sink(&["stock"]).await?;
        let cache = forebay.cache("product").source(rows).write_behind(sink).build().await?;
        forebay.sync().await?;
        let behind = Arc::new(Behind(cache));
        let sample = self
            .counted(
                drive(TASKS, ids, &behind),
                async { Ok(forebay.flush().await.map(|()| Instant::now())?) },
                ids,
            )
            .await?;
        forebay.close().await;
        ensure!(self.total().await == ids.len() as u64, "the database does not have each increment once");
        Ok(sample)
    }

    async fn with_updates(&self, ids: &Arc<[u64]>, pool: &Arc<Pool>) -> Result<Sample> {
        self.reset().await;
        self.counted(drive(TASKS, ids, pool), async { Ok(Instant::now()) }, ids).await
    }

    /// Redisson queues each new total after it has answered, so an older one can overtake it.
    async fn with_peer(&self, ids: &[u64], peer: &Peer) -> Result<Sample> {
        self.reset().await;
        if !peer.is_open().await {
            peer.open().await?;
        }
        let keys = key_file(ids)?;
        let job = Job::Increment { keys: keys.path(), tasks: TASKS };
        let drained = async {
            // It has no flush: wait until its queue has stayed empty for longer than its delay.
            let (began, mut busy) = (Instant::now(), Instant::now());
            while busy.elapsed() < Duration::from_secs(1) {
                ensure!(began.elapsed() < Duration::from_secs(300), "Redisson's queue does not drain");
                if self.redis.query::<bool>(&["EXISTS", "{stocks}:write-behind-queue"]) {
                    busy = Instant::now();
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Ok(busy)
        };
        self.counted(async { Ok(peer.ask(&job).await?.sample(ids.len() as u64)) }, drained, ids).await
    }

    /// `drained` says when the last write left its queue.
    async fn counted(
        &self,
        round: impl Future<Output = Result<Sample>>,
        drained: impl Future<Output = Result<Instant>>,
        ids: &[u64],
    ) -> Result<Sample> {
        let (before, writes) = (status(&self.database, "Questions").await, ids.len() as f64);
        let (sample, acknowledged) = (round.await?, Instant::now());
        let wait = (drained.await? - acknowledged).as_secs_f64();
        let statements = status(&self.database, "Questions").await - before;
        let total = self.total().await;
        ensure!(total > 0, "no write reached the database");
        Ok(sample
            .note(statements * 1000.0 / writes, "statements for 1,000 writes")
            .note(wait, "s more to reach the database")
            .note(writes - total as f64, "never arrived"))
    }

    async fn total(&self) -> u64 {
        self.database.query("SELECT SUM(stock) FROM product").await[0]
    }
}

struct Behind(Cache<u64, Product>);

impl Operation<u64> for Behind {
    async fn run(&self, id: &u64) -> Result<()> {
        self.0.increment(id, "stock", 1).await?;
        Ok(())
    }
}

impl Operation<u64> for Pool {
    async fn run(&self, id: &u64) -> Result<()> {
        Product::restock(self, *id).await
    }
}
