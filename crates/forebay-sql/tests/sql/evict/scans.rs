//! When the changed keys cannot be known.

use forebay::Encoding;
use forebay_testkit::{Cluster, Proxy, eventually};

use super::{App, USERS, java, node, present, store};

#[tokio::test]
async fn a_scan_takes_what_a_template_matches_whole_and_nothing_else() {
    let app = App::new(USERS).await;
    let live =
        ["user:42:cart", "user:online", "user:", "user:007", "user:-1", "a:user:1", "ua:1", "names::ann"];
    let mut cached: Vec<String> = (0..5000).map(|id| format!("user:{id}")).collect();
    cached.extend(["u[a]*\\:-3".into(), "users".into()]);
    store(&app.redis, &live);
    store(&app.redis, &cached);
    store(&app.redis, &[java("user:1")]);
    let keys = ["user:{id}", "u[a]*\\:{team}", "names::{name}", "users"];
    let _rule = app.start(app.rule("users", &keys, None).await).await;
    assert_eq!((present(&app.redis, &cached).len(), app.redis.calls("scan")), (cached.len(), 0));

    app.mysql.run("TRUNCATE users").await;
    app.until_scanned(1).await;
    assert_eq!(present(&app.redis, &cached), [""; 0]);
    assert_eq!(present(&app.redis, &live), live);
    assert_eq!(present(&app.redis, &[java("user:1")]).len(), 1);
    assert_eq!((app.stats().evicted, app.stats().refused_scans), (5001, 1));
}

#[tokio::test]
async fn java_keys_are_scanned_for_and_glob_characters_stay_text() {
    let app = App::new(USERS).await;
    let cached = [java("u[a]?\\:1"), java("u[a]?\\:18446744073709551615")];
    let live = [
        java("u[a]?\\:1:cart"),
        java("uax:1"),
        b"u[a]?\\:1".to_vec(),
        [java("u[a]?\\:1"), b"2".into()].concat(),
    ];
    store(&app.redis, &[&cached[..], &live].concat());
    let _rule = app.start(app.rule("users", &["u[a]?\\:{id}"], None).await.encoding(Encoding::Jdk)).await;
    app.mysql.run("TRUNCATE users").await;
    app.until_scanned(1).await;
    assert_eq!(present(&app.redis, &[&cached[..], &live].concat()), live);
}

#[tokio::test]
async fn text_is_scanned_for_on_request_and_our_own_keys_are_never_deleted() {
    let app = App::new(USERS).await;
    let _rule = app.start(app.rule("users", &["app:{name}"], None).await.scan(true)).await;
    app.expect("UPDATE users SET name = 'fb1:c:x:1' WHERE id = 1", &["app:ann"], &["app:fb1:c:x:1"]).await;
    store(&app.redis, &["app:any:\nthing", "apple"]);
    app.mysql.run("TRUNCATE users").await;
    app.until_scanned(1).await;
    assert_eq!(
        present(&app.redis, &["app:any:\nthing", "apple", "app:fb1:c:x:1"]),
        ["apple", "app:fb1:c:x:1"]
    );
    assert_eq!((app.stats().evicted, app.stats().refused_scans), (3, 0));
}

#[tokio::test]
async fn a_lookup_that_fails_leads_to_a_scan() {
    let app = App::new(&format!("{USERS}; CREATE TABLE teams (id INT, boss INT)")).await;
    let lookup = "SELECT boss FROM teams WHERE id = {team}";
    let _rule = app.start(app.rule("users", &["staff:{boss}"], Some(lookup)).await).await;
    store(&app.redis, &["staff:9", "staff:9:cart"]);
    app.mysql.run("DROP TABLE teams; DELETE FROM users").await;
    app.until_scanned(1).await;
    assert_eq!(present(&app.redis, &["staff:9", "staff:9:cart"]), ["staff:9:cart"]);
}

#[tokio::test]
async fn every_shard_of_a_cluster_is_deleted_from_and_scanned() {
    let (app, cluster) = (App::new(USERS).await, Cluster::start());
    let keys: Vec<String> = (1..=20).map(|id| format!("user:{id}")).collect();
    keys.iter().for_each(|key| store(cluster.primary_of(key), &[key]));
    let left = || cluster.primaries().iter().map(|primary| present(primary, &keys).len()).sum::<usize>();
    let _rule = app.start(app.rule("users", &["user:{id}"], None).await.redis(cluster.url())).await;
    app.expect("DELETE FROM users", &[], &[]).await;
    assert_eq!(left(), 18);
    app.mysql.run("TRUNCATE users").await;
    app.until_scanned(1).await;
    assert_eq!(left(), 0);
}

#[tokio::test]
async fn a_scan_does_not_hold_up_the_follower_and_outlives_its_node() {
    let mut app = App::new(USERS).await;
    let proxy = Proxy::start(app.redis.port());
    let url = app.redis.url_at(proxy.port());
    let rule = app.start(app.rule("users", &["user:{id}"], None).await.redis(&url)).await;
    let scan = proxy.hold_request("SCAN");
    app.expect("TRUNCATE users", &[], &["user:1"]).await;
    scan.reached().await;
    app.expect("INSERT INTO users (id) VALUES (3)", &["user:3"], &["user:1"]).await;
    app.forebay.close().await;
    drop(rule);

    scan.open();
    app.forebay = node(&app.redis.url()).await;
    // Whatever the last position was, the TRUNCATE is not to be read again.
    app.redis.run(&["DEL", "app:fb1:{app}:positions", "app:fb1:{app}:rules"]);
    let _rule = app.start(app.rule("users", &["user:{id}"], None).await.redis(&url)).await;
    eventually("the scan", || async { present(&app.redis, &["user:1"]).is_empty() }).await;
}

#[tokio::test]
async fn a_rule_that_ran_long_ago_scans_when_the_database_has_another_address() {
    let mut app = App::new(USERS).await;
    let rule = app.start(app.rule("users", &["user:{id}"], None).await).await;
    app.forebay.close().await;
    drop(rule);
    let rules: Vec<String> = app.redis.query(&["HKEYS", "app:fb1:{app}:rules"]);
    app.redis.run(&["HINCRBY", "app:fb1:{app}:rules", &rules[0], "-3600000"]);
    let moved = Proxy::start(app.mysql.port());
    app.database = forebay_sql::Database::connect(&app.mysql.url_at(moved.port())).await.unwrap();
    store(&app.redis, &["user:1"]);
    app.forebay = node(&app.redis.url()).await;
    let _rule = app.start(app.rule("users", &["user:{id}"], None).await).await;
    app.until_scanned(1).await;
    assert_eq!(present(&app.redis, &["user:1"]), [""; 0]);
}
