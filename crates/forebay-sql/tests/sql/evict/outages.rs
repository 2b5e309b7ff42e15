//! Second deletes, and what happens while either Redis is away.

use std::time::Duration;

use forebay::{Cache, Tier};
use forebay_sql::Json;
use forebay_testkit::{Proxy, Redis, Sentinel, eventually};

use super::{App, USERS, present, store};
use crate::fixture::patient;

const SOON: Duration = Duration::from_millis(200);

/// Puts the key back after the first delete and before the second, and waits for that to remove it.
async fn race_a_stale_write(app: &App, theirs: &Redis, proxy: &Proxy, team: u32) {
    store(theirs, &["user:1"]);
    let first = proxy.hold_reply_to("user:1");
    app.mysql.run(&format!("UPDATE users SET team = {team} WHERE id = 1")).await;
    first.reached().await;
    assert_eq!(present(theirs, &["user:1"]), [""; 0]);
    store(theirs, &["user:1"]);
    first.open();
    eventually("the second delete", || async { present(theirs, &["user:1"]).is_empty() }).await;
}

#[tokio::test]
async fn keys_are_deleted_twice_while_our_redis_is_up_down_or_absent() {
    let (mut app, theirs) = (App::new(USERS).await, Redis::start());
    let proxy = Proxy::start(theirs.port());
    for team in 0..3 {
        let rule = app.rule("users", &["user:{id}"], None).await;
        let _rule = app.start(rule.redis(theirs.url_at(proxy.port())).again_after(SOON)).await;
        if team == 1 {
            app.redis.kill();
            app.sync().await;
        }
        race_a_stale_write(&app, &theirs, &proxy, team).await;
        if team == 1 {
            app.forebay = patient("app").connect().await.unwrap();
        }
    }
}

#[tokio::test]
async fn an_outage_of_the_applications_redis_loses_nothing_and_holds_up_no_cache() {
    let (app, theirs) = (App::new(USERS).await, Redis::start());
    let proxy = Proxy::start(theirs.port());
    let rows = app.database.table("users").columns(["team"]).await.unwrap();
    let cache: Cache<u64, Json> = app.forebay.cache("users").source(rows).build().unwrap();
    let _rule =
        app.start(app.rule("users", &["user:{id}"], None).await.redis(theirs.url_at(proxy.port()))).await;
    store(&theirs, &["user:1", "user:2"]);
    cache.get(&1).await.unwrap();

    proxy.cut();
    app.mysql.run("UPDATE users SET team = 8 WHERE id = 1").await;
    eventually("the fault", || async { app.stats().fault.is_some() }).await;
    eventually("the new row, from memory", || async {
        let answer = cache.read(&1).await.unwrap();
        let followed = app.forebay.stats().caches[0].in_step && answer.from == Tier::Memory;
        followed && answer.value.unwrap().to_string() == r#"{"team":8}"#
    })
    .await;

    proxy.heal();
    app.sync().await;
    assert_eq!((present(&theirs, &["user:1", "user:2"]), app.stats().fault), (vec!["user:2"], None));
}

#[tokio::test]
async fn deletes_follow_a_failover_of_the_applications_redis() {
    let (app, sentinel) = (App::new(USERS).await, Sentinel::steady());
    let _rule = app.start(app.rule("users", &["user:{id}"], None).await.redis(sentinel.url())).await;
    let primary = sentinel.failover();
    store(primary, &["user:1"]);
    eventually("a delete on the new primary", || async {
        app.mysql.run("UPDATE users SET team = team + 1").await;
        present(primary, &["user:1"]).is_empty()
    })
    .await;
}
