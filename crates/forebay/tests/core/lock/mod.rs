//! Locks. Each `Forebay` stands for a process.

mod basics;
mod faults;
mod long;
mod replicated;

use std::time::Duration;

use forebay::{Forebay, Lock, LockGuard};
use forebay_testkit::{Redis, eventually};
use tokio::task::JoinHandle;

/// A lease or a wait that no test outlasts.
const AGES: Duration = Duration::from_secs(600);

/// A lease that a test waits out.
const BRIEF: Duration = Duration::from_secs(2);

/// A node that is patient with Redis.
pub(crate) async fn node(url: &str) -> Forebay {
    node_with_timeout(url, Duration::from_secs(30)).await
}

async fn node_with_timeout(url: &str, timeout: Duration) -> Forebay {
    Forebay::builder("shop").redis(url).redis_timeout(timeout).connect().await.unwrap()
}

fn job(node: &Forebay) -> Lock {
    node.lock("job").lease(AGES).wait(Duration::from_secs(60))
}

/// The key that holds the lock `job`, and its record there.
fn stored(redis: &Redis) -> Option<(String, Vec<u8>)> {
    redis.query::<Vec<String>>(&["KEYS", "shop:fb1:locks:*"]).into_iter().find_map(|key| {
        let record = redis.query::<Option<Vec<u8>>>(&["HGET", &key, "lock:job"])?;
        Some((key, record))
    })
}

/// How many hold `job` or wait for it. Each takes 72 bytes of the record, and the rest is less than that.
fn claims(redis: &Redis) -> usize {
    stored(redis).map_or(0, |(_, record)| record.len() / 72)
}

async fn claims_reach(redis: &Redis, count: usize) {
    eventually("the number of claims in Redis", || async { claims(redis) == count }).await;
}

/// Starts to acquire, and returns once Redis has the waiter in its queue.
async fn queued(redis: &Redis, lock: Lock) -> JoinHandle<LockGuard> {
    let before = claims(redis);
    let waiter = tokio::spawn(async move { lock.acquire().await.unwrap() });
    claims_reach(redis, before + 1).await;
    waiter
}

async fn is_lost(guard: &LockGuard) {
    tokio::time::timeout(Duration::from_secs(60), guard.lost()).await.expect("the holder to be told");
    assert!(!guard.is_held());
}
