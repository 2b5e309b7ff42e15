//! Lists: their order and limits, and how much the database reads for a batch.

use std::time::{Duration, Instant};

use forebay_sql::MAX_LIST_ROWS;
use forebay_testkit::MySql;

use crate::fixture::{Fixture, ids, load, numbers, patient};

const ORDERS: &str = "CREATE TABLE orders (id INT PRIMARY KEY, member INT, total INT);
    CREATE INDEX by_member ON orders (member);
    INSERT INTO orders VALUES (5, 1, 10), (2, 1, 30), (3, 2, 20), (4, 1, 10), (1, 2, 20), (6, NULL, 1), (7, 1, -1)";

#[tokio::test]
async fn a_list_has_one_order_and_its_own_limit() {
    for shop in Fixture::both(ORDERS).await {
        let list = || shop.table("orders").key(["member"]).many();
        let keys = ["1", "2", "3", "01", "x", "99999999999999999999"];
        assert_eq!(
            ids(&list().await.unwrap(), &keys).await,
            ["2 4 5 7", "1 3", "", "2 4 5 7", "invalid", ""]
        );
        let paid = || list().filter("total > 0").order_by("total DESC");
        assert_eq!(ids(&paid().await.unwrap(), &[1, 2]).await, ["2 5 4", "3 1"]);
        let top = paid().limit(2).columns(["id"]).await.unwrap();
        assert_eq!(load(&top, &[2, 3, 2]).await, [r#"[{"id":3},{"id":1}]"#, "[]", r#"[{"id":3},{"id":1}]"#]);
        let all: Vec<_> = (0..256).collect();
        assert_eq!(ids(&top, &all).await[..4], ["", "2 5", "3 1", ""]);
    }
}

#[tokio::test]
async fn a_table_with_no_key_of_its_own_is_ordered_by_its_columns() {
    for shop in
        Fixture::both("CREATE TABLE t (k INT, id INT); INSERT INTO t VALUES (1, 3), (1, 1), (1, 2)").await
    {
        assert_eq!(ids(&shop.table("t").key(["k"]).many().await.unwrap(), &[1]).await, ["1 2 3"]);
    }
}

#[tokio::test]
async fn a_limited_list_keeps_the_order_of_an_enum() {
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, k INT, size ENUM('small', 'medium', 'large'), note TEXT);
        INSERT INTO t VALUES (1, 1, 'large', ''), (2, 1, 'small', ''), (3, 1, 'medium', ''), (4, 2, 'large', '')";
    let shop = Fixture::mysql(setup).await;
    let rows = shop.table("t").key(["k"]).many().order_by("size").limit(3).await.unwrap();
    assert_eq!(ids(&rows, &[1, 2]).await, ["2 3 1", "4"]);
}

#[tokio::test]
async fn a_list_past_the_limit_fails_alone() {
    let setup = format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, k INT); INSERT INTO t SELECT n, 1 FROM {};
         INSERT INTO t VALUES (-1, 1), (-2, 2), (-3, 3)",
        numbers(MAX_LIST_ROWS.ilog10())
    );
    let shop = Fixture::sqlite(&setup).await;
    let loaded = ids(&shop.table("t").key(["k"]).many().await.unwrap(), &[2, 1, 3]).await;
    assert_eq!(loaded, ["-2", "the key \"1\" has more than 100000 rows: set a `limit`", "-3"]);
}

/// Each batch is one statement, which reads far fewer rows than the 10,000 that a scan would.
#[tokio::test]
async fn a_batch_is_one_statement_that_reads_by_index() {
    let server = MySql::start();
    let setup = format!(
        "CREATE TABLE member (id INT PRIMARY KEY, name VARCHAR(20) CHARSET latin1 UNIQUE, code DECIMAL(20, 2) UNIQUE,
            token BINARY(2) UNIQUE);
         CREATE TABLE orders (id INT PRIMARY KEY, member INT, shop INT, total INT, KEY (member), KEY (shop, total));
         INSERT INTO member SELECT n, n, n, UNHEX(LPAD(n, 4, 0)) FROM {0};
         INSERT INTO orders SELECT n, n DIV 4, n % 3, n % 100 FROM {0};
         CREATE VIEW spent AS SELECT member, SUM(total) AS total FROM orders GROUP BY member;
         ANALYZE TABLE member, orders",
        numbers(4)
    );
    let shop = Fixture::on(server.database(), &setup).await;
    let counters =
        "SHOW GLOBAL STATUS WHERE Variable_name LIKE 'Handler_read%' OR Variable_name = 'Com_stmt_execute'";
    let count = async || {
        let all: Vec<(String, u64)> = shop.server().unwrap().query(counters).await;
        (all[0].1, all[1..].iter().map(|counter| counter.1).sum::<u64>())
    };
    let plain = ["1001", "1002", "2000"];
    let query = |select, key| shop.query(select).key([key]);
    for (rows, keys) in [
        (shop.table("member"), plain),
        (shop.table("member").key(["name"]), plain),
        (shop.table("member").key(["code"]), plain),
        (shop.table("member").key(["token"]), plain),
        (shop.table("orders").key(["member"]).many().order_by("id DESC"), plain),
        (shop.table("orders").key(["shop", "total"]).many(), ["0:1", "1:2", "2:3"]),
        (shop.table("orders").key(["shop"]).many().order_by("total DESC").limit(5), ["0", "1", "2"]),
        (shop.table("spent").key(["member"]), plain),
        (query("SELECT member, COUNT(*) AS n FROM orders GROUP BY member HAVING n > 1", "member"), plain),
        (
            query(
                "SELECT m.*, SUM(total) AS spent FROM member m LEFT JOIN orders o ON o.member = m.id GROUP BY m.id",
                "id",
            ),
            plain,
        ),
        (
            query(
                "WITH s AS (SELECT member, MAX(total) AS most FROM orders GROUP BY member) SELECT * FROM s",
                "member",
            ),
            plain,
        ),
        (
            query("SELECT member, RANK() OVER (PARTITION BY member ORDER BY id) AS r FROM orders", "member")
                .many(),
            plain,
        ),
        (query("SELECT id FROM member UNION ALL SELECT member FROM orders", "id").many(), plain),
    ] {
        let rows = rows.unfollowed().await.unwrap();
        let before = count().await;
        let loaded = load(&rows, &keys).await;
        let after = count().await;
        assert!(
            loaded.iter().all(|json| json.trim_start_matches('[').starts_with('{')),
            "{rows:?}: {loaded:?}"
        );
        assert_eq!(after.0 - before.0, 1, "statements of {rows:?}");
        assert!(after.1 - before.1 < 2000, "{rows:?} read {} rows", after.1 - before.1);
    }
}

/// A load of 256 lists with a limit takes four statements. However slow the machine, it cannot end too soon.
#[tokio::test]
async fn each_statement_of_a_load_counts_against_the_rate() {
    let shop = Fixture::sqlite(ORDERS).await;
    let rows = shop.table("orders").key(["member"]).many().limit(2).unfollowed().await.unwrap();
    let node = patient("shop").max_rate(5);
    let lists = node.connect().await.unwrap().cache::<u32, _>("orders").source(rows).build().unwrap();
    let began = Instant::now();
    lists.get_many(&Vec::from_iter(0..256)).await.unwrap();
    assert!(began.elapsed() >= Duration::from_millis(590));
}
