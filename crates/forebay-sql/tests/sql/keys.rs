//! Keys of each type: what they find, what is missing, what is refused, and listing them.

use forebay::Source;
use forebay_sql::{Json, Rows};

use crate::fixture::{Fixture, ids, load, numbers};

/// Makes a table whose key `k` has `values`, with ids from 1, and checks what each spelling finds.
async fn check(fixture: &Fixture, kind: &str, values: &[&str], expected: &[(&str, &str)]) {
    let rows: Vec<_> =
        values.iter().enumerate().map(|(at, value)| format!("({}, {value})", at + 1)).collect();
    let table = format!("t{}", fixture.database.tables().await.unwrap().len());
    let rows = rows.join(", ");
    fixture
        .run(&format!(
            "CREATE TABLE {table} (id INT PRIMARY KEY, k {kind} UNIQUE); INSERT INTO {table} VALUES {rows}"
        ))
        .await;
    let (keys, found): (Vec<_>, Vec<_>) = expected.iter().copied().unzip();
    let of_query = fixture.query(&format!("SELECT k, id FROM {table}"));
    let of_derived =
        fixture.query(&format!("SELECT * FROM (SELECT k, MAX(id) AS id FROM {table} GROUP BY k) AS d"));
    for rows in [fixture.table(&table).columns(["id"]), of_query, of_derived] {
        let rows = rows.key(["k"]).unfollowed().await.unwrap();
        assert_eq!(ids(&rows, &keys).await, found, "{kind}: {keys:?}");
        for (key, found) in expected {
            assert_eq!(ids(&rows, &[key]).await, [*found], "{kind}: {key:?} alone");
        }
        let mut listed = ids(&rows, &scan(&rows, 1).await).await;
        listed.sort();
        assert_eq!(listed, (1..=values.len()).map(|id| id.to_string()).collect::<Vec<_>>(), "{kind}: scan");
    }
}

async fn scan(rows: &Rows<Json>, limit: usize) -> Vec<String> {
    let (mut keys, mut cursor) = (Vec::new(), None);
    loop {
        let page = Source::<String>::scan(rows, cursor.as_deref(), limit).await.unwrap();
        keys.extend(page.keys);
        cursor = page.cursor;
        if cursor.is_none() {
            return keys;
        }
    }
}

#[tokio::test]
async fn an_integer_key_is_a_whole_decimal_number() {
    let huge = "9".repeat(70);
    for fixture in Fixture::both("SELECT 1").await {
        let mut expected = vec![("42", "1"), ("042", "1"), ("-0", "2"), ("-5", "3"), ("7", "missing")];
        expected.extend([("4294967338", "missing"), ("9223372036854775808", "missing"), (&huge, "missing")]);
        expected.extend(
            ["42abc", " 42", "42 ", "4.2e1", "42.0", "+42", "abc", "", "-", "٤٢"].map(|key| (key, "invalid")),
        );
        check(&fixture, "INT", &["42", "0", "-5"], &expected).await;
    }
}

#[tokio::test]
async fn numbers_keep_every_digit() {
    let fixture = Fixture::mysql("DO 0").await;
    let (max, below) = ("18446744073709551615", "18446744073709551614");
    let expected = [(max, "1"), (below, "2"), ("-1", "missing"), ("18446744073709551616", "missing")];
    check(&fixture, "BIGINT UNSIGNED", &[max, below], &expected).await;
    check(&fixture, "BIT(1)", &["0", "1"], &[("0", "1"), ("1", "2"), ("49", "missing")]).await;
    // Not through `check`, since MySQL's wider bits are refused in a derived table.
    fixture
        .run("CREATE TABLE bits (id INT, k BIT(8) PRIMARY KEY); INSERT INTO bits VALUES (1, 49), (2, 1)")
        .await;
    assert_eq!(ids(&fixture.table("bits").await.unwrap(), &[49, 1, 305]).await, ["1", "2", "missing"]);
    check(&fixture, "YEAR", &["2006"], &[("2006", "1"), ("6", "missing"), ("99999", "missing")]).await;
    let (a, b) = ("1234567890123456789012345678.01", "1234567890123456789012345678.02");
    let huge = "9".repeat(70);
    let expected = [
        (a, "1"),
        (b, "2"),
        ("01.500", "3"),
        ("1.501", "missing"),
        (&huge, "missing"),
        ("1e0", "invalid"),
        ("1.", "invalid"),
    ];
    check(&fixture, "DECIMAL(30, 2)", &[a, b, "1.5"], &expected).await;
}

#[tokio::test]
async fn bytes_are_hex() {
    let fixture = Fixture::mysql("DO 0").await;
    let expected = [
        ("ab0000", "1"),
        ("AB0000", "1"),
        ("ab", "missing"),
        ("ff2020", "2"),
        ("abc", "invalid"),
        ("zz", "invalid"),
    ];
    check(&fixture, "BINARY(3)", &["x'ab'", "x'ff2020'"], &expected).await;
    for fixture in Fixture::both("SELECT 1").await {
        let expected = [("ff", "1"), ("ff00", "2"), ("", "3"), ("ff20", "missing")];
        check(&fixture, "VARBINARY(3)", &["x'ff'", "x'ff00'", "x''"], &expected).await;
    }
}

#[tokio::test]
async fn dates_are_real_and_exact() {
    let fixture = Fixture::mysql("DO 0").await;
    let mut expected = vec![("2006-02-15", "1"), ("0001-01-01", "missing"), ("9999-12-31", "missing")];
    expected.extend(
        ["2006-02-30", "0000-00-00", "2006-2-15", "20060215", "2006-02-15x"].map(|key| (key, "invalid")),
    );
    check(&fixture, "DATE", &["'2006-02-15'"], &expected).await;
    let expected = [
        ("2006-02-15T05:03:42.5", "1"),
        ("2006-02-15 05:03:42.500", "1"),
        ("2006-02-15T05:03:42.51", "missing"),
        ("2006-02-15T05:03:42", "2"),
        ("2006-02-15T24:00:00", "invalid"),
        ("2006-02-15", "invalid"),
    ];
    check(&fixture, "DATETIME(1)", &["'2006-02-15 05:03:42.5'", "'2006-02-15 05:03:42'"], &expected).await;
    let mut expected = vec![("2001-09-09T01:46:40Z", "1")];
    expected.extend(
        ["1960-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "2100-01-01T00:00:00Z"].map(|key| (key, "missing")),
    );
    check(&fixture, "TIMESTAMP NULL", &["FROM_UNIXTIME(1000000000)"], &expected).await;
}

#[tokio::test]
async fn text_finds_what_the_database_finds() {
    let fixture = Fixture::mysql("DO 0").await;
    let long = "é".repeat(1500);
    let mut expected = vec![("alice", "1"), ("ALICE ", "1"), ("álice", "1"), ("ZOE", "2"), ("a:b%", "3")];
    expected.extend([("' OR ''='", "missing"), ("0", "missing"), ("", "missing"), (&long, "missing")]);
    let values = ["'Alice'", "'Zoë'", "'a:b%'"];
    check(&fixture, "VARCHAR(9) CHARSET utf8mb4 COLLATE utf8mb4_general_ci", &values, &expected).await;
    let expected = [("CAFÉ", "1"), ("😀", "missing"), ("缓", "missing"), ("?", "2")];
    check(&fixture, "VARCHAR(9) CHARSET latin1", &["'café'", "'?'"], &expected).await;
    check(&fixture, "CHAR(9) CHARSET utf8mb3", &["'café'", "'?'"], &expected).await;
    check(&fixture, "VARCHAR(9) CHARSET gbk", &["'缓存'"], &[("缓存", "1"), ("😀", "missing")]).await;
    let expected = [("z", "1"), ("A", "2"), ("1", "missing"), ("2", "3"), ("other", "missing")];
    check(&fixture, "ENUM('z', 'a', '2')", &["'z'", "'a'", "3"], &expected).await;
    if fixture.is_mariadb() {
        let (lower, upper) = ("123e4567-e89b-12d3-a456-42661417400f", "123E4567-E89B-12D3-A456-42661417400F");
        check(&fixture, "UUID", &[&format!("'{lower}'")], &[(lower, "1"), (upper, "1")]).await;
    }
}

#[tokio::test]
async fn text_follows_the_collations_of_sqlite() {
    let fixture = Fixture::sqlite("").await;
    let values = ["'Alice'", "'é'"];
    check(&fixture, "TEXT", &values, &[("Alice", "1"), ("alice", "missing"), ("Alice ", "missing")]).await;
    check(&fixture, "TEXT COLLATE NOCASE", &values, &[("aLICE", "1"), ("É", "missing"), ("é", "2")]).await;
    check(&fixture, "TEXT COLLATE RTRIM", &values, &[("Alice  ", "1"), ("alice", "missing")]).await;
}

#[tokio::test]
async fn a_composite_key_is_its_parts_joined() {
    let setup = "CREATE TABLE t (id INT, a VARCHAR(9), b VARCHAR(9), n INT, PRIMARY KEY (a, b, n));
        INSERT INTO t VALUES (1, 'x:y', 'z', 1), (2, 'x', 'y:z', 1), (3, 'x', '%3A', 2), (4, 'x', 'é', 2)";
    for fixture in Fixture::both(setup).await {
        let rows = fixture.table("t").await.unwrap();
        let keys = ["x%3Ay:z:1", "x:y%3Az:01", "x:%253A:2", "x:é:2", "x:é:1", "x:y:z:1", "x:1", "x:z:one"];
        assert_eq!(ids(&rows, &keys).await, ["1", "2", "3", "4", "missing", "invalid", "invalid", "invalid"]);
        let typed = rows.load(&[("x:y".to_owned(), "z".to_owned(), 1u8)]).await.unwrap();
        assert!(
            matches!(&typed[0], forebay::Loaded::Found(row) if row.to_string().starts_with(r#"{"id":1,"#))
        );
        let mut listed = ids(&rows, &scan(&rows, 1).await).await;
        listed.sort();
        assert_eq!(listed, ["1", "2", "3", "4"]);
    }
}

#[tokio::test]
async fn batches_of_every_size_load_in_order_and_a_scan_obeys_the_filter() {
    let setup = format!(
        "CREATE TABLE `a ``b` (id INT PRIMARY KEY, `select` INT); INSERT INTO `a ``b` SELECT n, n % 2 FROM {}",
        numbers(3)
    );
    for fixture in Fixture::both(&setup).await {
        let rows = fixture.table("a `b").columns(["SELECT"]).filter("`select` = 0 OR id = 1").await.unwrap();
        for size in [0, 1, 2, 3, 5, 17, 255, 256, 600] {
            let keys: Vec<_> = (0..size).rev().collect();
            let row = |&id: &u32| {
                if id % 2 == 0 || id == 1 { format!(r#"{{"select":{}}}"#, id % 2) } else { "missing".into() }
            };
            assert_eq!(load(&rows, &keys).await, keys.iter().map(row).collect::<Vec<_>>());
        }
        let present: Vec<_> =
            (0..1000).filter(|id| id % 2 == 0 || *id == 1).map(|id| id.to_string()).collect();
        assert_eq!(scan(&rows, 64).await, present);
        assert_eq!(rows.count_keys().await.unwrap(), present.len() as u64);
    }
}
