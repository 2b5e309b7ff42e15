//! Row events in every form.

use super::*;

const USERS: &str = "CREATE TABLE user (id INT PRIMARY KEY, login VARCHAR(20) UNIQUE, about TEXT, stock INT)";

/// By id, by id with only the column `about`, and by login.
async fn follow_users(database: &Database) -> Follower {
    Follower::new(vec![
        changes_of(database.table("user")).await,
        changes_of(database.table("user").columns(["about"])).await,
        changes_of(database.table("user").key(["login"]).columns(["about"])).await,
    ])
    .await
}

#[tokio::test]
async fn a_change_names_the_old_and_the_new_key_of_the_caches_that_use_its_columns() {
    let (db, database) = shared(USERS).await;
    let mut follower = follow_users(&database).await;
    for (sql, expected) in [
        ("INSERT INTO user VALUES (1, 'ann', '', 0), (2, NULL, NULL, 0)", ["1;2", "1;2", "ann"]),
        ("UPDATE user SET stock = 5", ["1;2", "", ""]),
        ("UPDATE user SET about = ''", ["2", "2", ""]),
        ("UPDATE user SET login = 'bob' WHERE id = 1", ["1", "", "ann;bob"]),
        ("UPDATE user SET id = 3 WHERE id = 1", ["1;3", "1;3", ""]),
        ("REPLACE INTO user VALUES (4, 'BOB', 'x', 0)", ["3;4", "3;4", "bob"]),
        ("BEGIN; DELETE FROM user; ROLLBACK", ["", "", ""]),
        ("DELETE FROM user", ["2;4", "2;4", "bob"]),
    ] {
        follower.after(&db, sql, &expected).await;
    }
}

#[tokio::test]
async fn a_partial_image_clears_only_where_it_hides_the_key() {
    let (db, database) = shared(USERS).await;
    let mut follower = follow_users(&database).await;
    for (image, sql, expected) in [
        ("MINIMAL", "INSERT INTO user (id, login) VALUES (1, 'ann')", ["1", "1", "ann"]),
        ("MINIMAL", "UPDATE user SET stock = 1", ["1", "", ""]),
        ("MINIMAL", "UPDATE user SET about = 'a'", ["1", "1", "*"]),
        ("MINIMAL", "UPDATE user SET id = 2", ["1;2", "1;2", ""]),
        ("NOBLOB", "UPDATE user SET stock = 2", ["2", "", ""]),
        ("NOBLOB", "UPDATE user SET about = 'b'", ["2", "2", "ann"]),
        ("MINIMAL", "DELETE FROM user", ["2", "2", "*"]),
    ] {
        follower.after(&db, &format!("SET binlog_row_image = {image}; {sql}"), &expected).await;
    }
}

#[tokio::test]
async fn every_type_is_stepped_over_with_hidden_columns_too() {
    let (special, index) = if is_mariadb() {
        ("z VARCHAR(300) COMPRESSED, y BLOB COMPRESSED, u UUID, ip INET6", "UNIQUE (l)")
    } else {
        (
            "z CHAR(255), y BIT(64), u DOUBLE, ip TINYBLOB",
            "KEY ((CAST(j->'$.a' AS UNSIGNED ARRAY))), KEY ((m + 1))",
        )
    };
    let (db, database) = shared(&format!(
        "CREATE TABLE t (b BIT(9), m MEDIUMINT, f FLOAT, d DECIMAL(30, 11), t TIME(1), dt DATETIME(3), \
         ts TIMESTAMP(6) NULL, e ENUM('a'), s SET('a'), c CHAR(100), l LONGTEXT, j JSON, g POINT, {special}, \
         v INT AS (m * 2) VIRTUAL, id INT PRIMARY KEY, {index})"
    ))
    .await;
    let by_generated = changes_of(database.table("t").columns(["v"])).await;
    let mut follower = Follower::new(vec![database.changes("t", ["id"]).await.unwrap(), by_generated]).await;
    let insert = "INSERT INTO t (b, m, f, d, t, dt, ts, e, s, c, l, j, g, z, y, id) VALUES (257, -5, 1.5, 1.5, \
                  '-1:00:00.5', NOW(), NOW(), 'a', 'a', 'c', 'l', '{\"a\": [1]}', POINT(1, 2), REPEAT('z', 200), 1, 7)";
    follower.after(&db, insert, &["7", "7"]).await;
    follower.after(&db, "SET binlog_row_image = MINIMAL; UPDATE t SET m = 6", &["7", "7"]).await;
    follower.after(&db, "UPDATE t SET id = 8", &["7;8", "7;8"]).await;
}

#[tokio::test]
async fn a_partial_json_update_counts_as_a_change() {
    let (db, database) = shared(
        "CREATE TABLE t (j JSON, n INT, id INT PRIMARY KEY); \
         INSERT INTO t VALUES (JSON_OBJECT('a', 1, 'b', REPEAT('b', 99)), 0, 1), (NULL, 0, 2)",
    )
    .await;
    let (json, number) = (database.table("t").columns(["j"]), database.table("t").columns(["n"]));
    let mut follower = Follower::new(vec![changes_of(json).await, changes_of(number).await]).await;
    let partial = if is_mariadb() { "" } else { "SET binlog_row_value_options = PARTIAL_JSON;" };
    follower.after(&db, &format!("{partial} UPDATE t SET j = JSON_SET(j, '$.a', 2)"), &["1", ""]).await;
    let both = format!("{partial} UPDATE t SET j = JSON_SET(j, '$.a', 3), n = 1");
    follower.after(&db, &both, &["1", "1;2"]).await;
}

#[tokio::test]
async fn compressed_events_are_read() {
    let args: &[_] = match is_mariadb() {
        true => &["--log-bin-compress", "--log-bin-compress-min-len=10"],
        false => &["--binlog-transaction-compression"],
    };
    let (db, database) = private(args, USERS).await;
    let mut follower = follow_users(&database).await;
    let insert = "INSERT INTO user VALUES (1, 'ann', REPEAT('a', 9000), 0)";
    follower.after(&db, insert, &["1", "1", "ann"]).await;
    let events: Vec<mysql_async::Row> = db.query("SHOW BINLOG EVENTS").await;
    let kinds: String = events.iter().map(|event| event.get::<String, _>(2).unwrap()).collect();
    assert!(kinds.contains("_compressed") || kinds.contains("Transaction_payload"), "{kinds}");
    let mut follower = follower.restart(db.run("UPDATE user SET login = 'bob'")).await;
    follower.expect("a restart", &["1", "", "ann;bob"]).await;
    follower
        .after(&db, "BEGIN; UPDATE user SET id = 2; DELETE FROM user; COMMIT", &["1;2", "1;2", "bob"])
        .await;
    follower.after(&db, "TRUNCATE TABLE user", &["*", "*", "*"]).await;
}

#[tokio::test]
async fn a_table_without_transactions_is_followed() {
    let (db, _) = shared("CREATE TABLE t (id INT PRIMARY KEY) ENGINE = MyISAM").await;
    let mut follower = Follower::of_tables(&db.url(), &["t"]).await;
    follower.after(&db, "BEGIN; INSERT INTO t VALUES (1); ROLLBACK", &["1"]).await;
}

#[tokio::test]
async fn a_huge_transaction_clears_its_own_cache_and_no_other() {
    let (db, _) = private(&[], A_AND_B).await;
    let mut follower = Follower::of_tables(&db.url(), &["a", "b"]).await;
    let sql = format!("BEGIN; {} UPDATE b SET n = 1; COMMIT", doubled("a", 16));
    follower.after(&db, &sql, &["*", "1"]).await;
    db.run("UPDATE a SET n = 1 WHERE id <= 50000").await;
    assert_eq!(follower.sync().await[0].as_ref().map(BTreeSet::len), Some(50_000));
}

#[tokio::test]
async fn a_rule_follows_shards_that_are_made_later() {
    let (db, database) = shared("CREATE TABLE order_0 (id INT PRIMARY KEY, who VARCHAR(9))").await;
    let mut follower = Follower::new(vec![values_of(&database, "order_*", &["id", "who"]).await]).await;
    for (sql, expected) in [
        ("INSERT INTO order_0 VALUES (1, 'Ann'), (2, NULL)", "1|Ann;2|NULL"),
        ("UPDATE order_0 SET who = 'ANN ' WHERE id = 1", "1|Ann;1|ANN "),
        ("CREATE TABLE order_1 (who VARCHAR(9), id INT PRIMARY KEY); CREATE TABLE orders LIKE order_1", ""),
        ("INSERT INTO order_1 VALUES ('Bob', 3); INSERT INTO orders VALUES ('Cy', 4)", "3|Bob"),
        ("RENAME TABLE orders TO order_2", "*"),
        ("DELETE FROM order_2", "4|Cy"),
        ("TRUNCATE order_1", "*"),
    ] {
        follower.after(&db, sql, &[expected]).await;
    }
}
