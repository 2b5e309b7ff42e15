//! Every column type, as JSON and as the user's own struct.

use forebay::Loaded;
use forebay_sql::Json;
use serde::Deserialize;

use crate::fixture::{Fixture, load, patient, refused, try_load};

/// A type, a value of it in SQL, and that value in JSON.
type Case<'a> = (&'a str, &'a str, &'a str);

const DIGITS_65: &str = "12345678901234567890123456789012345.123456789012345678901234567890";

#[tokio::test]
async fn every_type_has_one_rendering_on_every_path() {
    let fixture = Fixture::mysql("DO 0").await;
    let decimal = format!("\"{DIGITS_65}\"");
    let document = if fixture.is_mariadb() { r#""{\"a\": [1, null]}""# } else { r#"{"a": [1, null]}"# };
    let cases = [
        ("TINYINT(1)", "-128", "-128"),
        ("MEDIUMINT", "-5", "-5"),
        ("INT(8) ZEROFILL", "42", "42"),
        ("BIGINT", "-9223372036854775808", "-9223372036854775808"),
        ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
        ("BIT(1)", "1", "1"),
        ("BIT(8)", "49", "49"),
        ("BIT(64)", "18446744073709551615", "18446744073709551615"),
        ("YEAR", "2006", "2006"),
        ("YEAR", "0", "0"),
        ("FLOAT", "0.1", "0.1"),
        ("FLOAT", "16777216", "16777216.0"),
        ("DOUBLE", "0.30000000000000004", "0.30000000000000004"),
        ("DECIMAL(65, 30)", DIGITS_65, &decimal),
        ("DECIMAL(5, 2)", "-0.5", r#""-0.50""#),
        ("DATE", "'2006-02-15'", r#""2006-02-15""#),
        ("DATE", "'0000-00-00'", r#""0000-00-00""#),
        ("DATETIME", "'2006-02-15 00:00:00'", r#""2006-02-15T00:00:00""#),
        ("DATETIME", "'0000-00-00'", r#""0000-00-00T00:00:00""#),
        ("DATETIME(3)", "'2006-02-15 05:03:42.12'", r#""2006-02-15T05:03:42.120""#),
        ("TIMESTAMP(6) NULL", "'2006-02-15 13:03:42.000001'", r#""2006-02-15T05:03:42.000001Z""#),
        ("TIME", "'838:59:59'", r#""838:59:59""#),
        ("TIME(1)", "'-00:00:01.5'", r#""-00:00:01.5""#),
        ("CHAR(5)", "'a '", r#""a""#),
        ("VARCHAR(9) CHARSET utf8mb4", r#"'"\\\n😀'"#, r#""\"\\\n😀""#),
        ("VARCHAR(9) CHARSET utf8mb4 COLLATE utf8mb4_bin", "'é'", r#""é""#),
        ("TEXT CHARSET latin1", "'café €'", r#""café €""#),
        ("VARCHAR(9) CHARSET gbk", "'缓存'", r#""缓存""#),
        ("ENUM('G', 'PG-13')", "'PG-13'", r#""PG-13""#),
        ("SET('a', 'b', 'c')", "'c,a'", r#""a,c""#),
        ("BINARY(3)", "x'ff'", r#""/wAA""#),
        ("VARBINARY(3)", "''", r#""""#),
        ("BLOB", "'abc'", r#""YWJj""#),
        ("GEOMETRY", "POINT(0, 0)", r#""AAAAAAEBAAAAAAAAAAAAAAAAAAAAAAAAAA==""#),
        ("JSON", r#"'{"a": [1, null]}'"#, document),
        ("INT", "NULL", "null"),
    ];
    let each = |show: &dyn Fn(usize, &Case) -> String| {
        cases.iter().enumerate().map(|(at, case)| show(at, case)).collect::<Vec<_>>().join(",")
    };
    let (columns, values) =
        (each(&|at, case| format!("c{at} {}", case.0)), each(&|_, case| case.1.to_owned()));
    fixture
        .run(&format!(
            "SET NAMES utf8mb4, sql_mode = '', time_zone = '+08:00'; \
             CREATE TABLE t (id INT PRIMARY KEY, {columns}); INSERT INTO t VALUES (1, {values})"
        ))
        .await;
    let row = format!(r#"{{"id":1,{}}}"#, each(&|at, case| format!(r#""c{at}":{}"#, case.2)));

    assert_eq!(load(&fixture.table("t").await.unwrap(), &[1]).await[0], row);
    let through_union = fixture.table("t").key(["id"]).many().limit(5).await.unwrap();
    assert_eq!(load(&through_union, &[1, 2]).await[0], format!("[{row}]"));
    let materialized = fixture.query("SELECT * FROM t LIMIT 5").key(["id"]).await.unwrap();
    assert_eq!(load(&materialized, &[1]).await[0], row);
    refused(fixture.query("SELECT MAX(c6) AS most FROM t"), &["\"most\"", "CAST"]).await;
    for select in [
        "SELECT * FROM (SELECT COALESCE(c6) AS b FROM t) AS d",
        "SELECT * FROM (SELECT MAX(c6) AS b FROM t) AS d",
    ] {
        match fixture.query(select).await {
            Ok(rows) => assert_eq!(load(&rows, &[""]).await[0], r#"[{"b":49}]"#, "{select}"),
            Err(cause) => assert!(cause.to_string().contains("CAST"), "{cause}"),
        }
    }
    let flag =
        "SELECT *, COALESCE(most) AS again FROM (SELECT MAX(c5) AS most, MIN(c5) AS least FROM t) AS d";
    assert_eq!(
        load(&fixture.query(flag).await.unwrap(), &[""]).await[0],
        r#"[{"most":1,"least":1,"again":1}]"#
    );
    let computed = fixture.query("SELECT CAST(MAX(c6) AS UNSIGNED) AS most FROM t").await.unwrap();
    assert_eq!(load(&computed, &[""]).await[0], r#"[{"most":49}]"#);
}

#[tokio::test]
async fn sqlite_renders_declared_types_as_mysql_does() {
    let fixture = Fixture::sqlite(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, price DECIMAL(9, 2), at DATETIME, ts TIMESTAMP, r REAL, b BLOB, s TEXT);
         INSERT INTO t VALUES (1, 4.5, '2006-02-15 05:03:42', '2006-02-15 05:03:42.5', 0.1, x'616263', NULL),
                              (2, 4, NULL, NULL, NULL, NULL, CAST(x'ff' AS TEXT))",
    )
    .await;
    let loaded = load(&fixture.table("t").await.unwrap(), &[1, 2]).await;
    assert_eq!(
        loaded[0],
        r#"{"id":1,"price":"4.50","at":"2006-02-15T05:03:42","ts":"2006-02-15T05:03:42.5Z","r":0.1,"b":"YWJj","s":null}"#
    );
    assert!(loaded[1].contains(r#"column "s""#) && loaded[1].contains("UTF-8"), "{}", loaded[1]);
}

#[derive(Debug, Deserialize, PartialEq)]
struct Product {
    id: u32,
    listed: bool,
    price: String,
    weight: f64,
    picture: Vec<u8>,
    note: Option<String>,
    size: Size,
    tags: Vec<String>,
    added: jiff::Timestamp,
    stock: u8,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Size {
    Small,
    Large,
}

#[tokio::test]
async fn a_row_fills_a_struct_and_one_that_does_not_fit_fails_alone() {
    let setup = r#"CREATE TABLE product (id INT PRIMARY KEY, listed TINYINT(1), price DECIMAL(9, 2), weight DECIMAL(9, 3),
            picture BLOB, note TEXT, size VARCHAR(9), tags JSON, added TIMESTAMP NULL, stock INT, unused INT);
        INSERT INTO product VALUES (1, 1, 9.9, 0.25, x'00ff', NULL, 'large', '["new"]', '2006-02-15 05:03:42', 7, 0),
            (2, 0, 1, 1, x'', 'n', 'small', '[]', '2006-02-15 05:03:42', 300, 0)"#;
    let in_utc = format!("SET time_zone = '+00:00'; {setup}");
    for fixture in [Fixture::mysql(&in_utc).await, Fixture::sqlite(setup).await] {
        let rows = fixture.database.table::<Product>("product").await.unwrap();
        let loaded = try_load(&rows, &[1, 2, 3]).await.unwrap();
        let [Loaded::Found(product), Loaded::Failed(cause), Loaded::Missing] = loaded.as_slice() else {
            panic!("{loaded:?}")
        };
        let expected = Product {
            id: 1,
            listed: true,
            price: "9.90".into(),
            weight: 0.25,
            picture: vec![0, 255],
            note: None,
            size: Size::Large,
            tags: vec!["new".into()],
            added: "2006-02-15T05:03:42Z".parse().unwrap(),
            stock: 7,
        };
        assert_eq!(*product, expected);
        assert!(
            cause.to_string().contains(r#"column "stock""#) && cause.to_string().contains("Product"),
            "{cause}"
        );

        let sums = fixture
            .database
            .query::<Vec<(u32, u64)>>("SELECT COUNT(*), SUM(stock) FROM product")
            .await
            .unwrap();
        assert!(
            matches!(&try_load(&sums, &[""]).await.unwrap()[0], Loaded::Found(sums) if sums == &[(2, 307)])
        );
    }
}

#[tokio::test]
async fn json_is_the_same_bytes_from_the_database_and_from_redis() {
    let fixture =
        Fixture::mysql("CREATE TABLE t (id INT PRIMARY KEY, d DOUBLE); INSERT INTO t VALUES (1, 2)").await;
    let redis = forebay_testkit::Redis::start();
    let rows = fixture.table("t").unfollowed().await.unwrap();
    for tier in [forebay::Tier::Database, forebay::Tier::Redis] {
        let node = patient("shop").redis(redis.url()).connect().await.unwrap();
        let cache = node.cache::<u32, Json>("t").source(rows.clone()).build().unwrap();
        node.sync().await.unwrap();
        let answer = cache.read(&1).await.unwrap();
        let json = answer.value.unwrap();
        assert_eq!((answer.from, json.to_string().as_str()), (tier, r#"{"id":1,"d":2.0}"#));
        assert_eq!(serde_json::to_string(&json).unwrap(), json.to_string());
        assert_eq!(serde_json::from_str::<Json>(&json.to_string()).unwrap(), *json);
        node.close().await;
    }
}
