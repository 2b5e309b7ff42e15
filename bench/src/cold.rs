//! A miss in both tiers: 256 tasks read each row of a table once, starting from an empty Redis.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use forebay::Forebay;
use forebay_testkit::{Database, MySql, Redis};
use mysql_async::Pool;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, ExistenceCheck, SetExpiry, SetOptions};

use crate::harness::{Comparison, Operation, Plan, Sample, drive, shuffled};
use crate::peers::{self, Peer, Setup};
use crate::products::{self, Product};

const ROWS: u64 = 60_000;
const TASKS: usize = 256;

pub async fn run(plan: &Plan) -> Result<()> {
    let (redis, database) = (Redis::start(), MySql::start().database());
    let rows = plan.size(ROWS);
    products::create(&database, rows).await?;
    let keys: Arc<[u64]> = shuffled(rows).into();
    let setup = Setup { entries: 2 * rows, ..Setup::new(&redis).database(&database) };
    let peers = Peer::all(plan, &setup, [peers::RUEIDISASIDE, peers::JETCACHE]);
    println!("\nNot run: rockscache, which could not be had.");
    let source = forebay_sql::Database::connect(&database.url()).await?;
    let recipe = Arc::new(LockRecipe::new(&redis.url(), &database.url()).await?);

    Comparison::new(format!("Cold miss, {TASKS} tasks"))
        .with("Forebay", || async {
            redis.run(&["FLUSHALL"]);
            let forebay = Forebay::builder("bench").redis(redis.url()).connect().await?;
            let cache = forebay.cache("product").source(source.table::<Product>("product").await?).build()?;
            forebay.sync().await?;
            let sample = counted(&database, drive(TASKS, &keys, &Arc::new(cache))).await;
            forebay.close().await;
            sample
        })
        .with("GET, lock, GET, SELECT, SET, DEL", || async {
            redis.run(&["FLUSHALL"]);
            counted(&database, drive(TASKS, &keys, &recipe)).await
        })
        .with_peers(&peers, |peer| async {
            redis.run(&["FLUSHALL"]);
            peer.open().await?;
            counted(&database, peer.read(TASKS, &keys, false)).await
        })
        .run(plan)
        .await
}

async fn counted(database: &Database, round: impl Future<Output = Result<Sample>>) -> Result<Sample> {
    let before = products::selects(database).await;
    let sample = round.await?;
    Ok(sample.note(products::selects(database).await - before, "statements"))
}

/// Cache-aside behind a mutex in Redis, with a second look once the mutex is held.
struct LockRecipe {
    redis: MultiplexedConnection,
    pool: Pool,
}

impl LockRecipe {
    async fn new(redis: &str, database: &str) -> Result<Self> {
        let redis = redis::Client::open(redis)?.get_multiplexed_async_connection().await?;
        Ok(Self { redis, pool: products::pool(database)? })
    }
}

impl Operation<u64> for LockRecipe {
    async fn run(&self, id: &u64) -> Result<()> {
        let (mut redis, key, lock) =
            (self.redis.clone(), format!("product:{id}"), format!("lock:product:{id}"));
        let mutex =
            || SetOptions::default().conditional_set(ExistenceCheck::NX).with_expiration(SetExpiry::EX(10));
        while redis.get::<_, Option<Vec<u8>>>(&key).await?.is_none() {
            if !redis.set_options::<_, _, bool>(&lock, 1, mutex()).await? {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
            if redis.get::<_, Option<Vec<u8>>>(&key).await?.is_none() {
                let product = Product::select(&self.pool, *id).await?.context("a product is missing")?;
                redis.set_ex::<_, _, ()>(&key, serde_json::to_vec(&product)?, 3600).await?;
            }
            return Ok(redis.del(&lock).await?);
        }
        Ok(())
    }
}
