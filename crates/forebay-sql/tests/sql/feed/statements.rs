//! Changes that bring no row event.

use mysql_async::prelude::Queryable;

use super::*;

#[tokio::test]
async fn ddl_clears_the_tables_that_it_changes_and_rows_are_then_read_in_their_new_shape() {
    let (db, _) = shared(A_AND_B).await;
    let elsewhere = forebay_testkit::Database::create();
    let mut follower = Follower::of_tables(&db.url(), &["a", "b"]).await;
    follower.after(&elsewhere, &format!("{A_AND_B}; TRUNCATE a; DROP TABLE b"), &["", ""]).await;
    follower.after(&elsewhere, &format!("/* app */ TRUNCATE `{}`.a", db.name()), &["*", ""]).await;
    for (sql, expected) in [
        (
            "ANALYZE TABLE a; FLUSH TABLES a; CREATE TABLE _a_new LIKE a; ALTER TABLE _a_new ADD a INT FIRST",
            ["", ""],
        ),
        ("INSERT INTO a VALUES (2, 0); INSERT INTO _a_new VALUES (9, 3, 0)", ["2", ""]),
        ("RENAME TABLE a TO _a_old, _a_new TO a", ["*", ""]),
        ("UPDATE a SET n = 1; DROP TABLE _a_old", ["3", ""]),
        ("ALTER TABLE b MODIFY id BIGINT UNSIGNED AFTER n", ["", "*"]),
        ("INSERT INTO b VALUES (5, 18446744073709551615)", ["", "18446744073709551615"]),
        ("ALTER TABLE a PARTITION BY HASH (id) PARTITIONS 2", ["*", ""]),
        ("ALTER TABLE a TRUNCATE PARTITION p1", ["*", ""]),
        ("DROP TABLE a; DELETE FROM b WHERE id = 1", ["*", "1"]),
        ("CREATE TABLE a (id VARCHAR(9) PRIMARY KEY)", ["*", ""]),
        ("INSERT INTO a VALUES ('x')", ["X", ""]),
        (&format!("DROP DATABASE {}", db.name()), ["*", "*"]),
    ] {
        follower.after(&db, sql, &expected).await;
    }
}

#[tokio::test]
async fn rows_that_are_older_than_the_known_schema_clear() {
    let (db, _) = shared(A_AND_B).await;
    let follower = Follower::of_tables(&db.url(), &["a", "b"]).await;
    let changes = "UPDATE a SET n = 7; UPDATE b SET n = 7; ALTER TABLE a MODIFY id INT AFTER n";
    follower.restart(db.run(changes)).await.expect(changes, &["*", "1"]).await;
}

#[tokio::test]
async fn ddl_that_was_kept_out_of_the_binlog_is_noticed_at_the_next_write() {
    let (db, _) = shared(A_AND_B).await;
    let mut follower = Follower::of_tables(&db.url(), &["a", "b"]).await;
    follower.after(&db, "UPDATE a SET n = 6", &["1", ""]).await;
    db.run("SET sql_log_bin = 0; ALTER TABLE a MODIFY id INT AFTER n").await;
    follower.after(&db, "UPDATE a SET n = 7", &["*", ""]).await;
    follower.after(&db, "UPDATE a SET n = 8", &["1", ""]).await;
}

#[tokio::test]
async fn dml_in_statement_format_clears_what_it_reaches_and_no_more() {
    let (db, _) = private(&["--log-bin-trust-function-creators"], A_AND_B).await;
    db.run(
        "CREATE TABLE other LIKE a; CREATE TABLE fires LIKE a; CREATE VIEW of_b AS SELECT * FROM b; \
         CREATE PROCEDURE bump() UPDATE of_b SET n = n + 1; \
         CREATE TRIGGER t AFTER INSERT ON fires FOR EACH ROW CALL bump(); \
         CREATE FUNCTION f() RETURNS INT BEGIN UPDATE a SET n = n + 1; RETURN 1; END",
    )
    .await;
    let mut follower = Follower::of_tables(&db.url(), &["a", "b"]).await;
    let file: Vec<String> = db.query("SELECT CONCAT(@@secure_file_priv, '/rows')").await;
    let load = format!("SELECT 5, 5 INTO OUTFILE '{0}'; LOAD DATA INFILE '{0}' INTO TABLE b", file[0]);
    for (sql, expected) in [
        ("UPDATE a SET n = n + 1", ["*", ""]),
        ("INSERT INTO other SELECT id, ABS(n) FROM a; UPDATE other SET n = 5", ["", ""]),
        ("UPDATE other JOIN b USING (id) SET b.n = 9", ["", "*"]),
        ("UPDATE of_b SET n = 3", ["", "*"]),
        ("INSERT INTO fires VALUES (1, 1)", ["", "*"]),
        ("UPDATE other SET n = f()", ["*", ""]),
        ("DO f()", ["*", ""]),
        (&load, ["", "*"]),
    ] {
        follower.after(&db, &format!("SET binlog_format = STATEMENT; {sql}"), &expected).await;
    }

    let gone = "SET binlog_format = STATEMENT; INSERT INTO fires VALUES (2, 2); DROP TRIGGER t";
    follower.restart(db.run(gone)).await.expect(gone, &["*", "*"]).await;

    let reader = db.user("secret", &["SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.*"]).await;
    let mut blind = Follower::of_tables(&reader, &["a", "b"]).await;
    db.run("CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value INT)").await;
    let beat = "INSERT INTO mysql.rds_heartbeat2(id, value) values (1, 2) ON DUPLICATE KEY UPDATE value = 2";
    db.server().run(&format!("SET binlog_format = STATEMENT; {beat}")).await;
    blind.expect(beat, &["", ""]).await;
    blind.after(&db, "SET binlog_format = STATEMENT; UPDATE other SET n = 6", &["*", "*"]).await;
}

#[tokio::test]
async fn an_xa_transaction_counts_when_it_commits_whoever_saw_it_prepared() {
    let (db, _) = private(&[], A_AND_B).await;
    let prepare =
        |table: &str| format!("XA START 'x'; UPDATE {table} SET n = n + 1; XA END 'x'; XA PREPARE 'x'");
    // The server hands a prepared transaction over a moment after its connection has closed.
    let finish = async |verb: &str| {
        forebay_testkit::eventually("the transaction to be free", || async {
            db.connect().await.query_drop(format!("XA {verb} 'x'")).await.is_ok()
        })
        .await;
    };
    let mut follower = Follower::of_tables(&db.url(), &["a", "b"]).await;
    follower.after(&db, &prepare("a"), &["", ""]).await;
    finish("COMMIT").await;
    follower.after(&db, &prepare("b"), &["1", ""]).await;
    finish("ROLLBACK").await;
    let one_phase = "XA START 'y'; UPDATE a SET n = 0; XA END 'y'; XA COMMIT 'y' ONE PHASE";
    follower.after(&db, one_phase, &["1", ""]).await;

    follower.after(&db, &prepare("b"), &["", ""]).await;
    let mut late = Follower::of_tables(&db.url(), &["a", "b"]).await;
    let mut of_a_alone = Follower::open(follower.watches[..1].to_vec(), Some(&follower.position)).await;
    of_a_alone.sync().await;
    let (watches, position) = (follower.watches.clone(), of_a_alone.position);
    follower.restart(finish("COMMIT")).await.expect("a restart", &["", "*"]).await;
    Follower::open(watches, Some(&position)).await.expect("a new watch", &["", "*"]).await;
    late.expect("a commit whose rows were never seen", &["*", "*"]).await;
}
