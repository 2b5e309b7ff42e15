//! A server that has only evict rules.

use std::time::Duration;

use forebay_testkit::{Database, MySql, Proxy, Redis, eventually};

use crate::node::{Node, run};

const USERS: &str =
    "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(40)); INSERT INTO users VALUES (1, 'ann')";

/// `own` is the server's Redis, as a line of the config.
fn config(database: &Database, own: &str, theirs: &str) -> String {
    format!(
        "database = {:?}\nredis_timeout = \"60s\"\n{own}\n\
         [[evict]]\ntable = \"users\"\nkeys = [\"users::{{id}}\", \"names::{{name}}\"]\nredis = {theirs:?}\n",
        database.url()
    )
}

fn count(redis: &Redis, keys: &[&str]) -> u64 {
    redis.query(&[&["EXISTS"], keys].concat())
}

#[tokio::test]
async fn a_rename_evicts_both_names_and_the_second_delete_survives_a_kill() {
    let ours = Redis::start();
    for own in [format!("redis = {:?}", ours.url()), String::new()] {
        let (database, theirs) = (Database::create(), Redis::start());
        database.run(USERS).await;
        let proxy = Proxy::start(theirs.port());
        let config = config(&database, &own, &theirs.url_at(proxy.port()));
        let node = Node::synced(&config);
        theirs.run(&["MSET", "names::ann", "old", "names::anna", "none", "names::bob", "fine"]);

        // The first delete goes through, and the second is held until the server is dead.
        let first = proxy.hold_reply_to("names::anna");
        database.run("UPDATE users SET name = 'anna'").await;
        first.reached().await;
        let second = proxy.hold_request("DEL\r\n$");
        first.open();
        node.sync();
        assert_eq!(count(&theirs, &["names::ann", "names::anna"]), 0);
        tokio::time::sleep(Duration::from_millis(300)).await;
        theirs.run(&["SET", "names::ann", "stale"]);
        node.sync();
        node.process.kill();
        assert_eq!(count(&theirs, &["names::ann"]), 1);
        if second.arrivals() == 0 {
            second.open();
        }

        let node = Node::synced(&config);
        eventually("the second delete", || async { count(&theirs, &["names::ann"]) == 0 }).await;
        assert_eq!(count(&theirs, &["names::bob"]), 1);
        let replayed = &node.get("/v1/stats").json()["evict_rules"][0]["evicted"];
        assert_eq!(replayed, 0, "it was the binlog that deleted the key, not the journal");
    }
}

#[tokio::test]
async fn changes_made_while_the_server_is_down_are_applied_and_a_purge_of_them_leads_to_a_scan() {
    let (mysql, theirs) = (MySql::start(), Redis::start());
    let database = mysql.database();
    database.run(USERS).await;
    let config = config(&database, "", &theirs.url());
    theirs.run(&["MSET", "users::1", "a", "users::2", "b", "users::2:cart", "c", "names::bob", "d"]);
    Node::synced(&config).process.kill();

    database.run("UPDATE users SET name = 'anna'").await;
    Node::synced(&config).process.kill();
    assert_eq!((count(&theirs, &["users::1"]), count(&theirs, &["users::2"])), (0, 1));

    database.run("DELETE FROM users; FLUSH BINARY LOGS").await;
    eventually("the purge", || async {
        let logs: Vec<mysql_async::Row> = database.query("SHOW BINARY LOGS").await;
        let last: String = logs.last().unwrap().get(0).unwrap();
        database.run(&format!("PURGE BINARY LOGS TO '{last}'")).await;
        logs.len() == 1
    })
    .await;
    let node = Node::synced(&config);
    eventually("the scan", || async { count(&theirs, &["users::2"]) == 0 }).await;
    assert_eq!(count(&theirs, &["users::2:cart", "names::bob"]), 2);
    assert_eq!(node.get("/v1/stats").json()["evict_rules"][0]["refused_scans"], 1);
    assert!(node.process.log().contains("scan = true"));
}

#[tokio::test]
async fn a_wrong_rule_stops_the_server_and_names_its_line() {
    let (database, theirs) = (Database::create(), Redis::start());
    database.run(USERS).await;
    let good = config(&database, "", &theirs.url());
    let redis = format!("redis = {:?}", theirs.url());
    let cases = [
        ("keys = \"u:{id}\"".to_owned(), "line 8: evict rule: name the table"),
        ("table = \"users\"".to_owned(), "line 8: evict rule: name the keys"),
        (
            "table = \"users\"\nkeys = \"u:{id}\"".to_owned(),
            "line 8: evict rule: name the application's Redis",
        ),
        (
            format!("table = \"users\"\nkeys = \"u:{{mail}}\"\n{redis}"),
            "line 8: evict rule: the key \"u:{mail}\"",
        ),
        ("key = \"u:{id}\"".to_owned(), "line 9: unknown setting `key`"),
        ("encoding = \"java\"".to_owned(), "line 9: `encoding`: expected `utf8` or `jdk`"),
        ("again_after = 1".to_owned(), "line 9: `again_after`: expected a time"),
    ];
    for (rule, complaint) in cases {
        let arguments = [&["serve"][..], &crate::node::ANY_PORTS].concat();
        let (code, log) = run(&arguments, &format!("{good}[[evict]]\n{rule}\n"));
        assert!(code != 0 && log.contains(complaint), "{complaint}: {log}");
    }
}
