//! The link against real servers.

mod cluster;
mod sentinel;
mod single;
mod url;

use std::sync::LazyLock;
use std::time::Duration;

use forebay_testkit::eventually;

use super::{Call, Redis, Reply, Script, View};
use crate::Error;

/// For tests in which nothing should time out.
const PATIENT: Duration = Duration::from_secs(30);

/// For tests that wait for a timeout.
const BRIEF: Duration = Duration::from_secs(1);

static INCREMENT: LazyLock<Script> = LazyLock::new(|| Script::new("return redis.call('INCR', KEYS[1])"));

fn link(url: &str, timeout: Duration) -> Redis {
    Redis::new(url, timeout).unwrap()
}

/// Sends a command whose first argument is its key.
async fn send(redis: &Redis, words: &[&str]) -> Result<Reply, Error> {
    redis.call(words[1].as_bytes(), |_| Call::command(words[0]).with(&words[1..])).await
}

async fn increment(redis: &Redis, key: &str) -> Result<u64, Error> {
    redis.call(key.as_bytes(), |_| Call::script(&INCREMENT, 1).with(key)).await?.parse()
}

fn id_of(server: &forebay_testkit::Redis) -> u64 {
    xxhash_rust::xxh3::xxh3_64(server.info("master_replid").unwrap().as_bytes())
}

async fn refreshed(redis: &Redis) -> View {
    eventually("a refresh to succeed", || async { redis.refresh().await.is_ok() }).await;
    redis.view()
}

/// Waits until calls for `key` are answered by `server`, with no refresh to help.
async fn reaches(redis: &Redis, key: &str, server: &forebay_testkit::Redis) {
    eventually("calls to reach the primary", || async {
        send(redis, &["SET", key, "reached"]).await.is_ok_and(|reply| reply.primary.id == id_of(server))
    })
    .await;
}

async fn config_error(url: &str) -> String {
    let error = async { Redis::new(url, PATIENT)?.refresh().await }.await.unwrap_err();
    assert_eq!(error.kind(), crate::ErrorKind::Config, "{error}");
    error.to_string()
}
