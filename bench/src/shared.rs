//! A hit in Redis. Forebay's memory holds about 1% of the keys, so each read also inserts and evicts there.

use std::cell::RefCell;
use std::hint::black_box;
use std::sync::Arc;

use anyhow::{Context, Result};
use forebay::Forebay;
use forebay_testkit::Redis;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;

use crate::harness::{Comparison, Operation, Plan, drive, shuffled};
use crate::peers::{self, Peer, Setup};
use crate::products::{Generated, Product};

const KEYS: u64 = 300_000;

pub async fn run(plan: &Plan) -> Result<()> {
    let redis = Redis::start();
    let forebay = Forebay::builder("bench").redis(redis.url()).memory(1 << 20).connect().await?;
    let ours = Arc::new(forebay.cache("product").source(Generated).build()?);
    let all = shuffled(plan.size(KEYS));
    ours.warm(&all).await?;

    let mut connection = redis::Client::open(redis.url())?.get_multiplexed_async_connection().await?;
    for ids in all.chunks(1000) {
        let entry = |&id| anyhow::Ok((format!("product:{id}"), serde_json::to_vec(&Product::new(id))?));
        connection.mset::<_, _, ()>(&ids.iter().map(entry).collect::<Result<Vec<_>>>()?).await?;
    }
    let plain = Arc::new(Plain(connection));
    let peers = Peer::all(plan, &Setup::new(&redis), [peers::RUEIDIS_GET, peers::LETTUCE]);

    for (tasks, reads) in [(256, all.len()), (1, plan.size(20_000) as usize)] {
        let keys: Arc<[u64]> = all[..reads].into();
        // Keys that Forebay read in its last round could still be in its memory.
        let unread = RefCell::new(all.chunks_exact(reads).cycle());
        let from_redis = || forebay.stats().caches[0].reads.redis as f64;
        Comparison::new(format!("Hit in Redis, {tasks} task(s)"))
            .with("Forebay", || async {
                let keys = unread.borrow_mut().next().context("there are no keys")?.into();
                let before = from_redis();
                let sample = drive(tasks, &keys, &ours).await?;
                Ok(sample.note((from_redis() - before) * 100.0 / reads as f64, "% from Redis"))
            })
            .with("redis-rs GET with serde_json", || drive(tasks, &keys, &plain))
            .with_peers(&peers, |peer| peer.read(tasks, &keys, false))
            .run(plan)
            .await?;
    }
    Ok(())
}

struct Plain(MultiplexedConnection);

impl Operation<u64> for Plain {
    async fn run(&self, id: &u64) -> Result<()> {
        let json: Vec<u8> = self.0.clone().get(format!("product:{id}")).await?;
        black_box(serde_json::from_slice::<Product>(&json)?);
        Ok(())
    }
}
