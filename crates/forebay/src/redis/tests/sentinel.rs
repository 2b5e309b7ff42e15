use forebay_testkit::{Proxy, Sentinel};

use super::*;

#[tokio::test]
async fn calls_follow_a_failover_and_leave_a_primary_that_froze() {
    let sentinel = Sentinel::with_args(&["--requirepass", "secret"]);
    let redis = link(&sentinel.url(), BRIEF);
    let lane = redis.lane(BRIEF);
    let old = sentinel.primary();
    reaches(&lane, "k", old).await;
    let before = refreshed(&redis).await;

    old.freeze();
    let new = sentinel.primary();
    reaches(&lane, "k", new).await;
    old.thaw();
    assert_ne!(refreshed(&redis).await, before);
    reaches(&redis, "k", new).await;

    sentinel.sentinels()[0].freeze();
    assert_eq!(refreshed(&link(&sentinel.url(), BRIEF)).await, View(id_of(new)));
    sentinel.sentinels().iter().for_each(|server| server.kill());
    assert!(redis.refresh().await.unwrap_err().to_string().contains("no sentinel answered"));
    reaches(&redis, "k", new).await;
}

#[tokio::test]
async fn a_sentinel_that_lags_does_not_win() {
    let sentinel = Sentinel::start();
    let (primary, informed) = (sentinel.failover(), &sentinel.sentinels()[0]);
    // One of another group, which knows of no failover, and takes some other server for the primary.
    let other_group = Sentinel::start();
    let lagging = &other_group.sentinels()[0];
    let proxy = Proxy::start(informed.port());
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", lagging.port(), proxy.port());
    let redis = link(&format!("redis+sentinel://{hosts}/{}", Sentinel::SERVICE), PATIENT);
    eventually("the later epoch to win", || async { refreshed(&redis).await == View(id_of(primary)) }).await;

    proxy.cut();
    _ = redis.refresh().await;
    assert_eq!(send(&redis, &["GET", "k"]).await.unwrap().primary.id, id_of(primary));
}

#[tokio::test]
async fn mistakes_in_a_sentinel_url_are_named() {
    let sentinel = Sentinel::start();
    let first = &sentinel.sentinels()[0];
    assert!(config_error(&format!("{}-typo", sentinel.url())).await.contains("watches no primary"));
    assert!(config_error(&first.url()).await.contains("redis+sentinel://"));

    let url = format!("redis+sentinel://127.0.0.1:{}/{}", first.port(), Sentinel::SERVICE);
    first.run(&["ACL", "SETUSER", "default", "resetpass", ">watchword"]);
    assert!(config_error(&url).await.contains("sentinel_password"));
    assert_eq!(
        increment(&link(&format!("{url}?sentinel_password=watchword"), PATIENT), "n").await.unwrap(),
        1
    );
}
