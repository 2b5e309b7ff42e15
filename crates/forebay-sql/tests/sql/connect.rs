//! URLs, passwords, TLS, the session's settings, and what becomes of connections and abandoned statements.

use std::time::Duration;

use forebay::{Document, Sink, Write};
use forebay_sql::{Database, Json};
use forebay_testkit::{Certificates, Flavor, MySql, Proxy, eventually};
use mysql_async::prelude::Queryable;

use crate::fixture::{Fixture, ids, load, try_load};

const ONE_ROW: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)";

#[tokio::test]
async fn a_bad_url_is_explained_without_its_password() {
    let db = forebay_testkit::Database::create();
    let (port, closed) = (db.port(), forebay_testkit::free_port());
    for (url, cause) in [
        ("postgres://app:hunter2@127.0.0.1/shop".to_owned(), "must look like"),
        ("mysql://app:hunter2@127.0.0.1".to_owned(), "names no database"),
        ("mysql://app:hunter2/shop".to_owned(), "port"),
        ("mysql://app:hunter2@/shop".to_owned(), "no host"),
        (format!("mysql://app:hunter2@127.0.0.1:{port}/shop?password=hunter2"), "unknown parameter"),
        (format!("mysql://app:hunter2@127.0.0.1:{port}/shop?ssl-mode=hunter2"), "ssl-mode must be"),
        (format!("mysql://app:hunter2@127.0.0.1:{port}/shop?ssl-ca=/no/such/file"), "ssl-ca"),
        (format!("mysql://app:hunter2@127.0.0.1:{port}/shop"), "Access denied"),
        (format!("mysql://root@127.0.0.1:{port}/no_such_shop"), "no_such_shop"),
        (format!("mysql://app:hunter2@127.0.0.1:{closed}/shop"), "cannot connect"),
        ("sqlite:/no/such/shop.db".to_owned(), "cannot open"),
    ] {
        let error = Database::connect(&url).await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
    }
}

/// MySQL picks a plugin at random for each name. This many meet them all.
#[tokio::test]
async fn every_unknown_user_is_denied_access() {
    let db = forebay_testkit::Database::create();
    for user in 0..40 {
        let url = format!("mysql://stranger{user}:hunter2@127.0.0.1:{}/shop", db.port());
        let error = Database::connect(&url).await.unwrap_err().to_string();
        assert!(error.contains("Access denied"), "{url}: {error}");
    }
}

#[tokio::test]
async fn a_password_of_punctuation_works_escaped_or_not() {
    let db = forebay_testkit::Database::create();
    db.run(ONE_ROW).await;
    let password = r##"p@ss:/?#[]!$&'()*+,;= "\%é"##;
    let escaped = db.user(password, &["SELECT ON *.*"]).await;
    let (user, place) =
        (escaped["mysql://".len()..].split_once(':').unwrap().0, escaped.rsplit_once('@').unwrap().1);
    for url in [escaped.clone(), format!("mysql://{user}:{password}@{place}")] {
        let rows = Database::connect(&url).await.unwrap().table::<Json>("t").unfollowed().await.unwrap();
        assert_eq!(ids(&rows, &[1]).await, ["1"]);
    }
}

#[tokio::test]
async fn tls_checks_the_server_against_a_private_authority() {
    let (certificates, strangers) = (Certificates::generate(), Certificates::generate());
    let db = MySql::tls(&certificates).database();
    db.run(ONE_ROW).await;
    let url = db.user("secret", &["SELECT ON *.*"]).await;
    db.run(&format!("ALTER USER {} REQUIRE SSL", url["mysql://".len()..].split_once(':').unwrap().0)).await;
    let (ours, theirs) = (certificates.ca().display().to_string(), strangers.ca().display().to_string());
    for parameters in [format!("ssl-ca={ours}"), "ssl-mode=REQUIRED".to_owned()] {
        let database = Database::connect(&format!("{url}?{parameters}")).await.unwrap();
        assert_eq!(ids(&database.table("t").unfollowed().await.unwrap(), &[1]).await, ["1"]);
    }
    for (parameters, cause) in [
        (String::new(), "Access denied"),
        ("ssl-mode=verify_identity".to_owned(), "certificate"),
        (format!("ssl-mode=required&ssl-ca={theirs}"), "certificate"),
        (format!("ssl-ca={ours}&ssl-host=other.invalid"), "certificate"),
    ] {
        let error = Database::connect(&format!("{url}?{parameters}")).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{parameters}: {error}");
    }
}

#[tokio::test]
async fn the_servers_defaults_and_its_restart_change_no_answer() {
    let server = MySql::with_args(&[
        "--autocommit=0",
        "--default-time-zone=+08:00",
        "--character-set-server=latin1",
        "--collation-server=latin1_swedish_ci",
        "--transaction-isolation=READ-UNCOMMITTED",
        "--sql-mode=ANSI_QUOTES,PAD_CHAR_TO_FULL_LENGTH",
    ]);
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL, code CHAR(5)); \
        INSERT INTO t VALUES (1, '2006-02-15 08:00:00', 'a'), (2, NULL, 'b'); COMMIT; SET GLOBAL sql_select_limit = 1";
    let fixture = Fixture::on(server.database(), setup).await;
    let rows = fixture.table("t").unfollowed().await.unwrap();
    let row = |code| format!(r#"{{"id":1,"at":"2006-02-15T00:00:00Z","code":"{code}"}}"#);
    assert_eq!(load(&rows, &[1]).await, [row("a")]);

    let mut writer = fixture.server().unwrap().connect().await;
    writer.query_drop("BEGIN; UPDATE t SET code = 'z'").await.unwrap();
    assert_eq!(load(&rows, &[1]).await, [row("a")]);
    writer.query_drop("COMMIT; FLUSH ENGINE LOGS").await.unwrap();
    assert_eq!(load(&rows, &[1]).await, [row("z")]);

    server.kill();
    server.restart();
    assert_eq!(ids(&rows, &[1, 2]).await, ["1", "2"]);
}

#[tokio::test]
async fn an_abandoned_statement_is_killed_before_another_takes_its_place() {
    let db = forebay_testkit::Database::create();
    db.run(ONE_ROW).await;
    let database = Database::builder(&db.url()).max_connections(1).connect().await.unwrap();
    let endless = "SELECT id, BENCHMARK(100000000000, v + 1) AS spin FROM t";
    let slow = database.query::<Json>(endless).key(["id"]).unfollowed().await.unwrap();
    let quick = database.table::<Json>("t").unfollowed().await.unwrap();
    let running = format!(
        "SELECT ID FROM information_schema.PROCESSLIST WHERE DB = '{}' AND INFO LIKE 'SELECT id, BENCH%'",
        db.name()
    );
    tokio::select! {
        _ = try_load(&slow, &[1]) => panic!("the statement ended"),
        () = eventually("the statement runs", || async { db.query::<u64>(&running).await.len() == 1 }) => {}
    }
    assert_eq!(ids(&quick, &[1]).await, ["1"]);
    eventually("the statement is gone", || async { db.query::<u64>(&running).await.is_empty() }).await;
}

#[tokio::test]
async fn an_abandoned_statement_counts_against_max_concurrency_until_it_is_killed() {
    let db = forebay_testkit::Database::create();
    db.run(ONE_ROW).await;
    let proxy = Proxy::start(db.port());
    let database = Database::connect(&db.url_at(proxy.port())).await.unwrap();
    let node = forebay::Forebay::builder("shop").max_concurrency(1).timeout(Duration::from_secs(90));
    let cache = node.connect().await.unwrap().cache::<u8, u8>("t").build().unwrap();
    let (statement, kill) = (proxy.hold_request("abandoned"), proxy.hold_request("KILL"));
    let load = || async { database.keys("SELECT 'abandoned'").await.map(|_| Some(1)) };
    tokio::select! {
        _ = cache.get_with(&1, load) => panic!("the statement ended"),
        () = statement.reached() => {}
    }
    let mut next = std::pin::pin!(cache.get_with(&2, || async { Ok::<_, forebay::Error>(Some(2)) }));
    tokio::select! {
        biased;
        _ = &mut next => panic!("another load ran beside it"),
        () = kill.reached() => kill.open(),
    }
    assert_eq!(next.await.unwrap().as_deref(), Some(&2));
}

#[tokio::test]
async fn an_abandoned_statement_of_sqlite_frees_its_connection() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.db");
    rusqlite::Connection::open(&path).unwrap().execute_batch(ONE_ROW).unwrap();
    let database =
        Database::builder(&format!("sqlite:{}", path.display())).max_connections(1).connect().await.unwrap();
    let endless = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";
    assert!(tokio::time::timeout(Duration::from_millis(100), database.keys(endless)).await.is_err());
    assert_eq!(database.keys("SELECT id, 'a:b' FROM t").await.unwrap(), ["1:a%3Ab"]);
    assert_eq!(database.name(), "shop");
}

#[tokio::test]
async fn a_put_succeeds_though_its_row_changes_after_it_looked() {
    let db = MySql::with_args(&["--loose-innodb-snapshot-isolation=ON"]).database();
    db.run(ONE_ROW).await;
    let proxy = Proxy::start(db.port());
    let database = Database::connect(&db.url_at(proxy.port())).await.unwrap();
    let sink = database.table::<Json>("t").unfollowed().await.unwrap().sink(&[]).await.unwrap();
    let (update, put) =
        (proxy.hold_request("UPDATE `"), Write::Put(Document::new(&serde_json::json!({ "v": 3 })).unwrap()));
    let rival = async {
        update.reached().await;
        db.run("UPDATE t SET v = 2").await;
        update.open();
    };
    tokio::join!(sink.write(&1_u32, &put), rival).0.unwrap();
    assert_eq!(db.query::<u32>("SELECT v FROM t").await, [3]);
}

#[tokio::test]
async fn at_the_servers_limit_on_prepared_statements_ours_are_freed() {
    let fixture = Fixture::on(MySql::start().database(), ONE_ROW).await;
    let (db, rows) = (fixture.server().unwrap(), fixture.table("t").unfollowed().await.unwrap());
    db.run("SET GLOBAL max_prepared_stmt_count = 2").await;
    eventually("a load", || async { try_load(&rows, &[1, 2, 3, 4, 5]).await.is_ok() }).await;
}

#[tokio::test]
async fn an_account_of_mariadb_may_use_ed25519() {
    if MySql::installed_flavor() == Flavor::MariaDb {
        let db = MySql::start().database();
        db.run(
            "INSTALL SONAME 'auth_ed25519'; CREATE USER app IDENTIFIED VIA ed25519 USING PASSWORD('secret')",
        )
        .await;
        db.run("GRANT SELECT ON *.* TO app").await;
        let connect = async |login| Database::connect(&db.url().replace("root@", login)).await;
        connect("app:secret@").await.unwrap();
        assert!(connect("app:wrong@").await.unwrap_err().to_string().contains("Access denied"));
    }
}
