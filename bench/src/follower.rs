//! The binlog follower: how fast it catches up, and how soon a commit is seen.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use forebay::Forebay;
use forebay_testkit::{Database, Flavor, MySql, Redis};
use futures_util::StreamExt;
use mysql_async::binlog::EventType;
use mysql_async::binlog::events::EventData;
use mysql_async::binlog::value::BinlogValue;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Row};
use redis::AsyncCommands;
use tokio::task::JoinSet;

use crate::harness::{Comparison, Plan, Sample, cpu_seconds, percentile, resident};
use crate::peers::{self, Job, Peer, Setup};
use crate::products::{self, Product};

const ROWS: u64 = 1_000_000;
const POSITIONS: &str = "bench:fb1:{bench}:positions";

/// Updates that a follower has yet to read.
struct Backlog<'a> {
    redis: &'a Redis,
    database: &'a Database,
    /// Where they start in the binlog.
    file: String,
    offset: u64,
    rows: u64,
    transactions: u64,
    /// Forebay's saved position at the start, as `DUMP` gives it.
    saved: Vec<u8>,
}

pub async fn catch_up(plan: &Plan) -> Result<()> {
    let (redis, database) = (Redis::start(), MySql::with_args(&["--innodb-buffer-pool-size=1G"]).database());
    let all = plan.size(ROWS);
    products::create(&database, all).await?;
    let setup = Setup::new(&redis).database(&database);
    let debezium = (database.flavor() == Flavor::MySql).then_some(peers::DEBEZIUM);
    println!(
        "\nNot run: Canal{}.",
        if debezium.is_some() { "" } else { ", and Debezium, which needs MySQL" }
    );
    let peers =
        Peer::all(plan, &setup, [peers::GO_MYSQL, peers::BINLOG_CONNECTOR].into_iter().chain(debezium));
    // Past 50,000 keys in one transaction Forebay clears the cache, so only the others compare deletes.
    for (rows, each) in [(all, all / 100), (all / 10, 1), (all, all)] {
        let backlog = Backlog::write(&redis, &database, rows, each).await?;
        Comparison::new(format!("Catching up on {rows} updated rows, {each} to a transaction"))
            .with("Forebay", || backlog.costed(backlog.with_forebay()))
            .with("Forebay's limit: events read and dropped", || {
                backlog.costed(backlog.with_dropped_events())
            })
            .with("mysql_async rows() with pipelined DEL", || backlog.with_decoded_rows())
            .with_peers(&peers, |peer| backlog.with_peer(peer))
            .run(plan)
            .await?;
    }
    Ok(())
}

fn settings(redis: &Redis) -> forebay::Builder {
    Forebay::builder("bench").redis(redis.url())
}

impl<'a> Backlog<'a> {
    async fn write(redis: &'a Redis, database: &'a Database, rows: u64, each: u64) -> Result<Self> {
        redis.run(&["FLUSHALL"]);
        products::node(settings(redis), &database.url(), |cache| cache).await?.0.close().await;
        let modern = database.flavor() == Flavor::MySql && database.server().version() >= (8, 4);
        let status: Vec<Row> =
            database.query(if modern { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }).await;
        let (file, offset) = status[0].get(0).zip(status[0].get(1)).context("the binlog has no position")?;
        let mut connection = database.connect().await;
        for first in (0..rows).step_by(each as usize) {
            let update = "UPDATE product SET stock = stock + 1 WHERE id BETWEEN ? AND ?";
            connection.exec_drop(update, (first, first + each - 1)).await?;
        }
        Ok(Self {
            redis,
            database,
            file,
            offset,
            rows,
            transactions: rows / each,
            saved: redis.query(&["DUMP", POSITIONS]),
        })
    }

    /// From when a new node is given its cache, and so stands for election, until its first `sync` returns.
    async fn with_forebay(&self) -> Result<Sample> {
        redis::cmd("RESTORE").arg((POSITIONS, 0, &self.saved, "REPLACE")).exec(&mut self.redis.connect())?;
        let epoch = || self.redis.query::<Vec<u8>>(&["HGET", "bench:fb1:{bench}:state", "epoch:product"]);
        let forebay = settings(self.redis).timeout(Duration::from_secs(120)).connect().await?;
        let rows =
            forebay_sql::Database::connect(&self.database.url()).await?.table::<Product>("product").await?;
        let (epoch_before, memory_before, began) = (epoch(), resident("self")?, Instant::now());
        let _cache = forebay.cache::<u64, _>("product").source(rows).build()?;
        let (mut synced, mut memory) = (std::pin::pin!(forebay.sync()), memory_before);
        while tokio::time::timeout(Duration::from_millis(20), &mut synced).await.ok().transpose()?.is_none() {
            memory = memory.max(resident("self")?);
        }
        let sample = self.sample(began).note(memory - memory_before, "MB of growth");
        forebay.close().await;
        Ok(sample.note(f64::from(epoch() != epoch_before), "clears"))
    }

    /// Notes the CPU time of this process and of the servers.
    async fn costed(&self, round: impl Future<Output = Result<Sample>>) -> Result<Sample> {
        let redis = products::info(self.redis, "process_id")? as u32;
        let processes = [std::process::id(), products::process_id(self.database).await?, redis];
        let before = processes.map(cpu_seconds);
        let mut sample = round.await?;
        for ((process, before), unit) in
            processes.into_iter().zip(before).zip(["s of CPU", "MySQL's", "Redis's"])
        {
            sample = sample.note(cpu_seconds(process)? - before?, unit);
        }
        Ok(sample)
    }

    async fn stream(&self) -> Result<BinlogStream> {
        let request = BinlogStreamRequest::new(fastrand::u32(1000..))
            .with_filename(self.file.as_bytes())
            .with_pos(self.offset);
        Ok(self.database.connect().await.get_binlog_stream(request).await?)
    }

    /// How fast MySQL sends, to a client that only counts commits.
    async fn with_dropped_events(&self) -> Result<Sample> {
        let (began, mut stream, mut left) = (Instant::now(), self.stream().await?, self.transactions);
        while left > 0 {
            let event = stream.next().await.context("the binlog ended")??;
            left -= u64::from(event.header().event_type_raw() == EventType::XID_EVENT as u8);
        }
        Ok(self.sample(began))
    }

    async fn with_decoded_rows(&self) -> Result<Sample> {
        let mut redis = redis::Client::open(self.redis.url())?.get_multiplexed_async_connection().await?;
        let began = Instant::now();
        let mut stream = self.stream().await?;
        let (mut deletes, mut seen) = (redis::pipe(), 0);
        while seen < self.rows {
            let event = stream.next().await.context("the binlog ended")??;
            let Some(EventData::RowsEvent(rows)) = event.read_data()? else { continue };
            for row in rows.rows(stream.get_tme(rows.table_id()).context("no table map")?) {
                let mut after = row?.1.context("an update has no new row")?;
                let Some(BinlogValue::Value(id)) = after.take(0) else { continue };
                deletes.del(format!("product:{}", mysql_async::from_value::<u64>(id))).ignore();
                seen += 1;
            }
            if deletes.len() >= 1000 || seen == self.rows {
                deletes.exec_async(&mut redis).await?;
                deletes.clear();
            }
        }
        Ok(self.sample(began))
    }

    async fn with_peer(&self, peer: &Peer) -> Result<Sample> {
        let flavor = if self.database.flavor() == Flavor::MySql { "mysql" } else { "mariadb" };
        let job = Job::Follow { flavor, file: &self.file, offset: self.offset, rows: self.rows };
        // The peers delete a thousand keys at a time, so the last row's key shows that they got to the end.
        let last = format!("product:{}", self.rows - 1);
        self.redis.run(&["SET", &last, "old"]);
        let sample = peer.ask(&job).await?.sample(self.rows);
        ensure!(!self.redis.query::<bool>(&["EXISTS", &last]), "a key was not deleted");
        Ok(sample.note(peer.resident().await?, "MB resident"))
    }

    fn sample(&self, began: Instant) -> Sample {
        Sample { rate: self.rows as f64 / began.elapsed().as_secs_f64(), notes: Vec::new() }
    }
}

const HOT_ROWS: u64 = 1000;
const COMMITS: u64 = 10_000;

pub async fn freshness() -> Result<()> {
    let (redis, database) = (Redis::start(), MySql::start().database());
    products::create(&database, HOT_ROWS).await?;
    let _follower = products::node(settings(&redis), &database.url(), |cache| cache).await?;
    let (other, cache) = products::node(settings(&redis), &database.url(), |cache| cache).await?;
    ensure!(!other.stats().feeds[0].following, "the reader is the follower");
    cache.warm_all(|_| {}).await?;
    let ours = commit_and_time(&database, 1000, move |id, stock| {
        let cache = cache.clone();
        async move {
            while cache.get(&id).await?.is_none_or(|product| product.stock < stock) {
                tokio::time::sleep(Duration::from_micros(100)).await;
            }
            Ok(())
        }
    });
    let ours = ours.await?;

    // The second delete is what repairs a value that a racing reader wrote back, so the first proves nothing.
    let connection = redis::Client::open(redis.url())?.get_multiplexed_async_connection().await?;
    let pool = products::pool(&database.url())?;
    let delayed = commit_and_time(&database, 1000 + COMMITS, move |id, _| {
        let (mut redis, pool, key) = (connection.clone(), pool.clone(), format!("product:{id}"));
        async move {
            tokio::time::sleep(Duration::from_millis(500)).await;
            redis.del::<_, ()>(&key).await?;
            Ok(redis.set(&key, serde_json::to_vec(&Product::select(&pool, id).await?)?).await?)
        }
    });
    let delayed = delayed.await?;

    println!("\n### From a commit to a fresh read on another node, at 1,000 commits a second\n");
    println!("| | Median, ms | p99, ms | Longest, ms | Ratio at p99 |\n|---|--:|--:|--:|--:|");
    for (name, [median, p99, longest]) in [("Forebay", ours), ("A delete delayed by 500 ms", delayed)] {
        println!("| {name} | {median:.1} | {p99:.1} | {longest:.1} | {:.0}x |", p99 / ours[1]);
    }
    Ok(())
}

/// Commits an update each millisecond, and times `until_fresh` after each. Gives the median, p99 and longest.
async fn commit_and_time<F>(
    database: &Database,
    first_stock: u64,
    until_fresh: impl Fn(u64, i64) -> F + Send + Sync + 'static,
) -> Result<[f64; 3]>
where
    F: Future<Output = Result<()>> + Send,
{
    let (pool, until_fresh) = (products::pool(&database.url())?, Arc::new(until_fresh));
    let (mut pace, mut commits) = (tokio::time::interval(Duration::from_millis(1)), JoinSet::new());
    for commit in 0..COMMITS {
        pace.tick().await;
        let (pool, until_fresh) = (pool.clone(), Arc::clone(&until_fresh));
        let (id, stock) = (commit % HOT_ROWS, (first_stock + commit) as i64);
        commits.spawn(async move {
            pool.get_conn()
                .await?
                .exec_drop("UPDATE product SET stock = ? WHERE id = ?", (stock, id))
                .await?;
            let committed = Instant::now();
            until_fresh(id, stock).await?;
            anyhow::Ok(committed.elapsed().as_secs_f64() * 1000.0)
        });
    }
    let mut times = commits.join_all().await.into_iter().collect::<Result<Vec<f64>>>()?;
    Ok([0.5, 0.99, 1.0].map(|share| percentile(&mut times, share)))
}
