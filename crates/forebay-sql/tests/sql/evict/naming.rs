//! Which keys a change names, and which rules are refused.

use std::time::Duration;

use forebay::{Encoding, ErrorKind};
use forebay_sql::{Database, Follow};
use forebay_testkit::Redis;

use super::{App, USERS, java, present, store};

#[tokio::test]
async fn a_change_evicts_the_keys_of_the_old_row_and_of_the_new() {
    let app = App::new(USERS).await;
    let keys = ["users::{id}", "names::{NAME}", "{{{team}}}:{id}"];
    let _rule = app.start(app.rule("users", &keys, None).await).await;
    let rename = "UPDATE users SET name = 'é* {id}' WHERE id = 1";
    app.expect(rename, &["users::1", "names::ann", "names::é* {id}", "{7}:1"], &["users::2", "names::bob"])
        .await;
    let insert = "INSERT INTO users VALUES (18446744073709551615, '', -1)";
    app.expect(
        insert,
        &["users::18446744073709551615", "names::", "{-1}:18446744073709551615"],
        &["users::1"],
    )
    .await;
    app.expect("DELETE FROM users WHERE id = 2", &["users::2", "names::bob"], &["{}:2", "{null}:2"]).await;
    app.expect("BEGIN; DELETE FROM users; ROLLBACK", &[], &["users::1"]).await;
    assert_eq!((app.stats().evicted, app.redis.calls("scan")), (9, 0));
}

#[tokio::test]
async fn a_key_with_no_column_goes_on_any_change() {
    let app = App::new(USERS).await;
    let _rule = app.start(app.rule("users", &["users::all"], None).await).await;
    for sql in [
        "UPDATE users SET team = 1",
        "INSERT INTO users (id) VALUES (3)",
        "DELETE FROM users",
        "TRUNCATE users",
    ] {
        app.expect(sql, &["users::all"], &["users::1"]).await;
    }
    assert_eq!(app.redis.calls("scan"), 0);
}

#[tokio::test]
async fn shards_are_followed_and_so_are_later_ones() {
    let table = |name| format!("CREATE TABLE {name} (id INT PRIMARY KEY)");
    let app = App::new(&["order_0", "order_1", "orders"].map(table).join(";")).await;
    let _rule = app.start(app.rule("order_*", &["order:{id}"], None).await).await;
    let inserts =
        "INSERT INTO order_0 VALUES (1); INSERT INTO order_1 VALUES (2); INSERT INTO orders VALUES (3)";
    app.expect(inserts, &["order:1", "order:2"], &["order:3"]).await;
    app.expect(&format!("{}; INSERT INTO order_2 VALUES (4)", table("order_2")), &["order:4"], &[]).await;
}

#[tokio::test]
async fn keys_are_deleted_in_any_database_and_as_java_writes_them() {
    let (app, theirs) = (App::new(USERS).await, Redis::with_password("secret"));
    let mut second = theirs.connect();
    redis::pipe().cmd("SELECT").arg(2).set(java("user:1"), 0).set("user:1", 0).exec(&mut second).unwrap();
    store(&theirs, &[java("user:1")]);
    let rule = app.rule("users", &["user:{id}"], None).await;
    let _rule = app.start(rule.redis(format!("{}/2", theirs.url())).encoding(Encoding::Jdk)).await;
    app.expect("UPDATE users SET team = 1", &[], &["user:1"]).await;
    assert_eq!(redis::cmd("KEYS").arg("*").query::<Vec<Vec<u8>>>(&mut second).unwrap(), [b"user:1"]);
    assert_eq!(present(&theirs, &[java("user:1")]).len(), 1);
    assert!(!format!("{:?}", app.forebay.stats()).contains("secret"));
}

#[tokio::test]
async fn a_lookup_reaches_every_holder_of_the_old_role_and_of_the_new() {
    let app = App::new(
        "CREATE TABLE rights (id INT PRIMARY KEY, role BIGINT);
         CREATE TABLE holders (admin INT, role BIGINT);
         INSERT INTO rights VALUES (1, 9007199254740993);
         INSERT INTO holders VALUES (1, 9007199254740993), (2, 9007199254740993), (3, 5), (4, 9007199254740992)",
    )
    .await;
    let lookup = "SELECT admin FROM holders WHERE role = {role} -- every holder";
    let keys = ["menu:{admin}", "may:{admin}:{id}", "role:{role}"];
    let _rule = app.start(app.rule("rights", &keys, Some(lookup)).await).await;
    let gone = ["menu:1", "menu:2", "menu:3", "may:3:1", "role:5"];
    app.expect("UPDATE rights SET role = 5", &gone, &["menu:4", "may:3:2"]).await;
    app.expect("INSERT INTO rights VALUES (2, 6), (3, NULL)", &["role:6"], &["menu:3"]).await;
    assert_eq!(app.stats().scans, 0);
}

#[tokio::test]
async fn a_lookup_binds_text_bytes_times_and_decimals_exactly() {
    let columns = "name VARCHAR(40), bytes BINARY(2), moment TIMESTAMP(3) NULL, amount DECIMAL(30, 2)";
    let row = r"'x'' OR ''1'' = ''1 \\ ?', 0xff00, '2020-02-03 04:05:06.5', 1234567890123456789012345.67";
    let app = App::new(&format!(
        "CREATE TABLE changed ({columns}); CREATE TABLE other (id INT, {columns});
         INSERT INTO other VALUES (1, {row}), (2, {}), (3, {})",
        row.replace(".67", ".68"),
        row.replace("'x''", "'y''"),
    ))
    .await;
    let lookup = "SELECT id FROM other
                  WHERE bytes = {bytes} AND moment = {moment} AND amount = {amount} AND name = {name}";
    let _rule = app.start(app.rule("changed", &["other:{id}", "bytes:{bytes}"], Some(lookup)).await).await;
    let insert = format!("INSERT INTO changed VALUES ({row})");
    app.expect(&insert, &["other:1", "bytes:ff00"], &["other:2", "other:3"]).await;
}

#[tokio::test]
async fn a_wrong_rule_is_refused_with_the_reason() {
    let more = "CREATE VIEW seen AS SELECT id FROM users; CREATE TABLE users_old (id INT, weight FLOAT)";
    let app = App::new(&format!("{USERS}; {more}")).await;
    let cases = [
        ("user", "u:{id}", None, "does not exist"),
        ("none_*", "u:{id}", None, "no table matches"),
        ("seen", "u:{id}", None, "is a view"),
        ("users", "u:{mail}", None, "it has: id, name, team"),
        ("users*", "u:{name}", None, "\"users_old\" has no column"),
        ("users_old", "u:{weight}", None, "no one spelling"),
        ("users", "u:{id", None, "out of place"),
        ("users", "u:{id}", Some("DELETE FROM users WHERE id = {id}"), "one SELECT"),
        ("users", "u:{id}", Some("SELECT id FROM users WHERE team = {group}"), "no column \"group\""),
        ("users", "u:{id}", Some("SELECT id FROM nowhere"), "nowhere"),
        ("users", "u:{id}", Some("SELECT id FROM users WHERE name = '{name}'"), "outside quotes"),
        ("users", "u:{id}", Some("SELECT id, id FROM users"), "two columns"),
        ("users", "u:{boss}", Some("SELECT team AS chief FROM users"), "The lookup has: chief"),
    ];
    for (table, key, lookup, reason) in cases {
        let error = app.database.evict_rule(table, [key], lookup).await.err().expect(reason);
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(reason), "{reason}: {error}");
    }
    let outbox = Database::builder(&app.mysql.url()).follow(Follow::Outbox).connect().await.unwrap();
    let error = outbox.evict_rule("users", ["u:{id}"], None).await.err().unwrap();
    assert!(error.to_string().contains("binlog"), "{error}");
}

#[tokio::test]
async fn a_wrong_setting_is_refused_with_the_reason() {
    let (app, locked) = (App::new(USERS).await, Redis::with_password("secret"));
    let rule = async |key| app.rule("users", &[key], None).await;
    let _first = app.start(rule("u:{id}").await).await;
    let cases = [
        (rule("u:{id}").await, "twice"),
        (rule("app:fb1:c:{id}").await, "Forebay's own"),
        (rule("{name}").await.scan(true), "every key"),
        (rule("v:{id}").await.again_after(Duration::MAX), "an hour"),
        (rule("v:{id}").await.redis("http://127.0.0.1"), "URL"),
        (rule("v:{id}").await.redis(locked.url().replace("secret", "hunter2")), "password"),
    ];
    for (rule, reason) in cases {
        let error = rule.start().await.unwrap_err().to_string();
        assert!(error.contains(reason) && !error.contains("hunter2"), "{reason}: {error}");
    }
    app.expect("DELETE FROM users", &["u:1"], &[]).await;
}
