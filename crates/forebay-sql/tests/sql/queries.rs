//! Queries: what they return, which are refused, and which of their tables invalidate exactly.

use crate::fixture::{Fixture, ids, load, refused};

pub(crate) const TABLES: &str = "CREATE TABLE a (id INT PRIMARY KEY, p INT, v INT);
    CREATE TABLE b (id INT PRIMARY KEY, p INT, v INT);
    CREATE VIEW sums AS SELECT p, SUM(v) AS total FROM b GROUP BY p;
    CREATE VIEW top AS SELECT id, v FROM a ORDER BY v, id LIMIT 3;
    INSERT INTO a VALUES (1, 2, 30), (2, 2, 20), (3, 1, 10), (4, 1, 40);
    INSERT INTO b VALUES (1, 1, 5), (2, 1, 6), (3, 2, 7)";

/// Queries with the key `k`, each with the claims of `depends` that are true and those that are not.
pub(crate) const CLAIMS: &[(&str, &str, &str)] = &[
    ("SELECT a.id AS k, b.v FROM a JOIN b ON b.p = a.id", "a.id b.p", ""),
    ("SELECT a.id AS k, b.v FROM a JOIN b ON b.id = a.p", "a.id", "b.id"),
    ("SELECT a.id AS k, b.v FROM a, b WHERE (a.v > 0 AND a.id = b.p)", "a.id b.p", ""),
    ("SELECT a.id AS k, b.v FROM a JOIN b ON b.p = a.id OR b.v = 5", "a.id", "b.p"),
    ("SELECT p AS k, b.v FROM a JOIN b USING (p)", "a.p b.p", ""),
    ("SELECT a.id AS k, COUNT(b.id) AS n FROM a LEFT JOIN b ON b.p = a.id GROUP BY a.id", "a.id b.p", ""),
    ("SELECT a.id AS k, b.v FROM b RIGHT JOIN a ON b.p = a.id", "a.id b.p", ""),
    ("SELECT a.id AS k, b.v FROM a LEFT JOIN b ON b.p = a.id AND b.p = a.p", "b.p", "a.p"),
    ("SELECT x.id AS k, y.v FROM a x JOIN a y ON y.id = x.p", "", "a.id"),
    ("SELECT x.p AS k, y.v FROM a x JOIN a y ON y.p = x.p", "a.p", ""),
    ("SELECT id AS k, (SELECT MAX(v) FROM b WHERE b.p = a.id) AS most FROM a", "a.id b.p", ""),
    ("SELECT id AS k, (SELECT COUNT(*) FROM b WHERE p = id) AS n FROM a", "a.id", "b.p"),
    ("SELECT id AS k, v FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.p = a.id)", "a.id b.p", ""),
    ("SELECT id AS k, v FROM a WHERE v > (SELECT AVG(v) FROM a)", "", "a.id"),
    ("SELECT id AS k, v FROM a ORDER BY v, id LIMIT 3", "", "a.id"),
    ("SELECT id AS k, v FROM top ORDER BY v", "", "a.id"),
    ("SELECT id AS k, RANK() OVER (ORDER BY v) AS r FROM a", "", "a.id"),
    ("SELECT p AS k, RANK() OVER (PARTITION BY p ORDER BY v) AS r FROM a", "a.p", ""),
    ("SELECT id AS k, (SELECT COUNT(*) FROM a x WHERE x.p = a.p) AS n FROM a", "", "a.id"),
    ("SELECT id AS k, total FROM a JOIN sums ON sums.p = a.id", "a.id b.p", ""),
    (
        "SELECT id AS k, n FROM a JOIN (SELECT p, COUNT(*) AS n FROM b GROUP BY 1) c ON c.p = a.id",
        "a.id b.p",
        "",
    ),
    ("WITH c (k, n) AS (SELECT p, COUNT(*) FROM b GROUP BY p) SELECT * FROM c", "b.p", ""),
    ("WITH c AS (SELECT p, v FROM b) SELECT x.p AS k, y.v FROM c x JOIN c y ON y.v > x.v", "", "b.p"),
    ("WITH b AS (SELECT id AS p, v FROM a) SELECT p AS k, v FROM b", "", "a.p"),
    ("SELECT id AS k, v FROM a UNION ALL SELECT p, v FROM b", "a.id b.p", ""),
    ("SELECT id AS k, v FROM a UNION ALL SELECT v, p FROM b", "a.id", "b.p"),
];

#[tokio::test]
async fn a_table_invalidates_exactly_only_where_the_query_bears_that_out() {
    for fixture in Fixture::both(TABLES).await {
        for (select, right, wrong) in CLAIMS {
            let claims = || {
                right.split_whitespace().chain(wrong.split_whitespace()).map(|c| c.split_once('.').unwrap())
            };
            let rows = claims().fold(fixture.query(select).key(["k"]).many(), |rows, (table, column)| {
                rows.depends(table, [column])
            });
            let followed = rows
                .await
                .unwrap_or_else(|cause| panic!("{select}: {cause}"))
                .followed_tables()
                .await
                .unwrap();
            for (table, column) in claims() {
                let exact = right.contains(&format!("{table}.{column}"));
                assert!(followed.contains(&(table.to_owned(), exact)), "{select}: {followed:?}");
            }
        }
        let unmapped = fixture.query(CLAIMS[0].0).key(["k"]).depends("a", ["id"]).await.unwrap();
        assert!(unmapped.followed_tables().await.unwrap().contains(&("b".to_owned(), false)));
        let view = fixture.table("sums").key(["p"]).await.unwrap().followed_tables().await.unwrap();
        assert_eq!(view, [("sums".to_owned(), false), ("b".to_owned(), true)]);
        let own_filter = fixture.table("a").filter("v > (SELECT AVG(v) FROM a)").await.unwrap();
        assert_eq!(own_filter.followed_tables().await.unwrap(), [("a".to_owned(), false)]);
    }
}

#[tokio::test]
async fn a_column_that_compares_differently_from_the_key_clears() {
    let fixture = Fixture::mysql(
        "CREATE TABLE x (k VARCHAR(9) CHARSET utf8mb4 COLLATE utf8mb4_bin PRIMARY KEY);
         CREATE TABLE y (k VARCHAR(9) CHARSET utf8mb4 COLLATE utf8mb4_general_ci); CREATE TABLE z (k INT)",
    )
    .await;
    let rows = fixture.query("SELECT x.k FROM x JOIN y ON y.k = x.k JOIN z ON z.k = x.k").key(["k"]);
    let rows = rows.depends("x", ["k"]).depends("y", ["k"]).depends("z", ["k"]).await.unwrap();
    let mut followed = rows.followed_tables().await.unwrap();
    followed.sort();
    assert_eq!(followed, [("x".to_owned(), true), ("y".to_owned(), false), ("z".to_owned(), false)]);
}

#[tokio::test]
async fn a_query_gives_the_rows_that_it_gives_by_itself() {
    for fixture in Fixture::both(TABLES).await {
        let whole = fixture.query("SELECT id FROM a ORDER BY v DESC LIMIT 3;").await.unwrap();
        assert_eq!(ids(&whole, &["", "1"]).await, ["4 1 2", "invalid"]);
        let limited = fixture
            .query("SELECT id, p, v FROM a ORDER BY a.v DESC LIMIT 3")
            .key(["p"])
            .many()
            .await
            .unwrap();
        assert_eq!(ids(&limited, &[1, 2]).await, ["4", "1 2"]);
        let either = fixture.query("SELECT * FROM a WHERE v = 10 OR v = 20 ORDER BY v").key(["p"]).many();
        assert_eq!(ids(&either.await.unwrap(), &[1]).await, ["3"]);
        let with = "WITH c AS (SELECT * FROM a) SELECT id, p FROM c";
        let last = fixture.query(with).key(["p"]).many().order_by("v DESC").limit(1).await.unwrap();
        assert_eq!(ids(&last, &[1, 2, 3]).await, ["4", "1", ""]);
        let union = fixture.query("SELECT p, id FROM a UNION ALL SELECT id, v FROM b").key(["p"]).many();
        assert_eq!(
            ids(&union.order_by("id DESC").limit(2).await.unwrap(), &[1, 2, 3]).await,
            ["5 4", "6 2", "7"]
        );
        let pair =
            fixture.query("SELECT * FROM (SELECT p, v, id FROM a) AS d").key(["p", "v"]).await.unwrap();
        assert_eq!(ids(&pair, &["1:10", "2:10", "2:20"]).await, ["3", "missing", "2"]);
        let text =
            fixture.query("SELECT id, 'it''s ? :x' AS s FROM a -- a comment").key(["id"]).await.unwrap();
        assert_eq!(load(&text, &[1]).await, [r#"{"id":1,"s":"it's ? :x"}"#]);
        let repeated = fixture.query("SELECT id, p FROM b").key(["p"]).await.unwrap();
        assert_eq!(
            ids(&repeated, &[1, 2]).await,
            ["the key \"1\" has 2 rows: set `many`, or use a key that is unique", "3"]
        );
    }
}

#[tokio::test]
async fn a_key_may_be_an_expression() {
    let fixture = Fixture::mysql(TABLES).await;
    let rows = fixture
        .query("SELECT CONCAT('g', p) AS g, MAX(id) AS id FROM a GROUP BY g")
        .key(["g"])
        .await
        .unwrap();
    assert_eq!(ids(&rows, &["g1", "G2", "g3"]).await, ["4", "2", "missing"]);
    let rows = fixture
        .query("SELECT MIN(id) AS k, COUNT(*) AS id FROM a GROUP BY p")
        .key(["k"])
        .depends("a", ["id"])
        .await
        .unwrap();
    assert_eq!(ids(&rows, &[1, 2]).await, ["2", "missing"]);
    assert_eq!(rows.followed_tables().await.unwrap(), [("a".to_owned(), false)]);
    let rows =
        fixture.query("SELECT v DIV 25 AS band, COUNT(*) AS id FROM a GROUP BY 1 WITH ROLLUP").key(["band"]);
    assert_eq!(ids(&rows.await.unwrap(), &[0, 1]).await, ["2", "2"]);
}

#[tokio::test]
async fn what_changes_by_itself_is_refused_unless_unfollowed() {
    let mysql = Fixture::mysql(&format!(
        "{TABLES}; CREATE FUNCTION twice (n INT) RETURNS INT DETERMINISTIC RETURN 2 * n;
         CREATE VIEW recent AS SELECT id FROM a WHERE v < YEAR(NOW());
         CREATE VIEW doubled AS SELECT twice(id) AS id FROM a"
    ))
    .await;
    let of_mysql = [
        ("now() > 0", "NOW()"),
        ("CURRENT_DATE > 0", "CURRENT_DATE"),
        ("UNIX_TIMESTAMP() > 0", "UNIX_TIMESTAMP()"),
        ("RAND() < 2", "RAND()"),
        ("@x IS NULL", "variable"),
        ("@@max_connections > 0", "variable"),
        ("twice(v) > 0", "stored function twice"),
        ("id IN (SELECT id FROM recent)", "since it uses"),
        ("id + 1 IN (SELECT id FROM doubled)", "stored function twice"),
        ("EXISTS (SELECT 1 FROM information_schema.ENGINES)", "information_schema"),
    ];
    let sqlite = Fixture::sqlite(TABLES).await;
    let of_sqlite = [
        ("date('now') > ''", "'now'"),
        ("random() <> 0", "RANDOM()"),
        ("unixepoch() > 0", "UNIXEPOCH()"),
        ("date(\"now\") > ''", "now"),
    ];
    for (fixture, cases) in [(&mysql, of_mysql.as_slice()), (&sqlite, &of_sqlite)] {
        for (condition, reason) in cases {
            refused(fixture.table("a").filter(condition), &[reason, "follow = \"none\""]).await;
            let query = || fixture.query(&format!("SELECT id FROM a WHERE {condition}")).key(["id"]);
            refused(query(), &[reason]).await;
            let rows = query().unfollowed().await.unwrap();
            assert_eq!(ids(&rows, &[1]).await, ["1"], "{condition}");
            assert!(forebay::Source::<u32>::changes(&rows).is_none());
        }
    }
    refused(mysql.table("a").key(["p"]).many().order_by("RAND()"), &["RAND()"]).await;
    let harmless = "SELECT 'now()' AS `now`, UNIX_TIMESTAMP('2006-02-15') AS user FROM a USE INDEX (PRIMARY)";
    mysql.query(harmless).await.unwrap();
}

#[tokio::test]
async fn a_view_that_cannot_be_seen_into_names_the_grant() {
    let fixture = Fixture::mysql(TABLES).await;
    let url = fixture.server().unwrap().user("secret", &["SELECT ON *.*"]).await;
    let database = forebay_sql::Database::connect(&url).await.unwrap();
    refused(database.table("sums").key(["p"]), &["GRANT SHOW VIEW"]).await;
    database.table::<forebay_sql::Json>("sums").key(["p"]).unfollowed().await.unwrap();
}

#[tokio::test]
async fn a_row_that_the_query_fails_on_fails_only_its_own_key() {
    let fixture = Fixture::mysql(TABLES).await;
    let rows = fixture.query("SELECT id, CAST(v AS UNSIGNED) - 15 AS rest FROM a").key(["id"]).await.unwrap();
    let loaded = forebay::Source::load(&rows, &[1, 2, 3, 4]).await.unwrap();
    let failed: Vec<bool> = loaded.iter().map(|load| matches!(load, forebay::Loaded::Failed(_))).collect();
    assert_eq!(failed, [false, false, true, false]);
}

#[tokio::test]
async fn a_list_that_would_lose_the_order_of_its_view_is_refused() {
    for fixture in Fixture::both(TABLES).await {
        refused(fixture.query("SELECT * FROM top"), &["\"top\"", "order"]).await;
        let rows = fixture.query("SELECT * FROM top ORDER BY v").await.unwrap();
        assert_eq!(ids(&rows, &[""]).await, ["3 2 1"]);
    }
}
