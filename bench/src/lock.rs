//! One lock. Each client has its own connections and one task, so every change of holder goes through Redis.
//!
//! A holder reads a counter, yields, and writes it back plus one: two holders at once would lose an addition.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use anyhow::{Result, ensure};
use forebay::Forebay;
use forebay_testkit::Redis;
use futures_util::future::try_join_all;
use tokio::task::JoinSet;

use crate::harness::{Comparison, Plan, Sample};
use crate::peers::{self, Figures, Job, Peer, Setup};
use crate::products::info;

const CLIENTS: usize = 8;
const HOLDS: u64 = 5000;

pub async fn run(plan: &Plan) -> Result<()> {
    let (redis, holds) = (Redis::start(), plan.size(HOLDS));
    let nodes =
        try_join_all((0..CLIENTS).map(|_| Forebay::builder("bench").redis(redis.url()).connect())).await?;
    let setup = Setup { nodes: CLIENTS, ..Setup::new(&redis) };
    let peers = Peer::all(plan, &setup, [peers::REDISSON_LOCK, peers::REDISSON_FAIR_LOCK]);
    for clients in [CLIENTS, 1] {
        Comparison::new(format!("Lock and unlock, {clients} client(s)"))
            .with("Forebay", || counted(&redis, holds, contend(&nodes[..clients], holds)))
            .with_peers(&peers, |peer| async {
                counted(&redis, holds, peer.ask(&Job::Lock { clients, holds })).await
            })
            .run(plan)
            .await?;
    }
    Ok(())
}

/// The rate is of holds. A lock that lets its last holder barge back in has fewer hand-offs than that.
async fn counted(redis: &Redis, holds: u64, round: impl Future<Output = Result<Figures>>) -> Result<Sample> {
    let (before, figures) = (info(redis, "total_reads_processed")?, round.await?);
    let requests = info(redis, "total_reads_processed")? - before;
    let sample = figures.sample(holds).note(figures.count as f64 / figures.seconds, "hand-offs a second");
    Ok(sample.note(requests / holds as f64, "round trips a hold"))
}

#[derive(Default)]
struct Guarded {
    counter: AtomicU64,
    hand_offs: AtomicU64,
    holder: AtomicUsize,
}

async fn contend(nodes: &[Forebay], holds: u64) -> Result<Figures> {
    let (guarded, began, mut running) = (Arc::new(Guarded::default()), Instant::now(), JoinSet::new());
    for (client, node) in nodes.iter().cloned().enumerate() {
        let guarded = Arc::clone(&guarded);
        running.spawn(async move {
            let mut additions = 0;
            while guarded.add(&node, client, holds).await? {
                additions += 1;
            }
            anyhow::Ok(additions)
        });
    }
    let additions = running.join_all().await.into_iter().sum::<Result<u64>>()?;
    ensure!(additions == guarded.counter.load(SeqCst), "two clients held the lock at once");
    Ok(Figures { seconds: began.elapsed().as_secs_f64(), count: guarded.hand_offs.load(SeqCst) })
}

impl Guarded {
    async fn add(&self, node: &Forebay, client: usize, limit: u64) -> Result<bool> {
        let guard = node.lock("lock").acquire().await?;
        let seen = self.counter.load(SeqCst);
        if seen < limit {
            self.hand_offs.fetch_add((self.holder.swap(client, SeqCst) != client).into(), SeqCst);
            std::thread::yield_now();
            self.counter.store(seen + 1, SeqCst);
        }
        guard.release().await?;
        Ok(seen < limit)
    }
}
