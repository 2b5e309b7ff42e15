//! Keys of every type come out of the binlog as a client spells them.

use super::*;

/// Each case is a type, values in SQL, and their spellings.
async fn check(cases: &[(&str, &str, &str)], watch: impl AsyncFn(&Database, &str) -> Changes) {
    let tables =
        cases.iter().enumerate().map(|(index, case)| format!("CREATE TABLE t{index} (k {});", case.0));
    let (db, database) = shared(&tables.collect::<String>()).await;
    let (mut watches, mut inserts) = (Vec::new(), "SET time_zone = '+08:00', sql_mode = '';".to_owned());
    for (index, (_, values, _)) in cases.iter().enumerate() {
        watches.push(watch(&database, &format!("t{index}")).await);
        inserts += &format!("INSERT INTO t{index} VALUES ({});", values.replace(", ", "), ("));
    }
    let expected: Vec<_> = cases.iter().map(|case| case.2).collect();
    Follower::new(watches).await.after(&db, &inserts, &expected).await;
}

/// The types that a cache's key may have.
fn key_cases() -> Vec<(&'static str, &'static str, &'static str)> {
    let mut cases = vec![
        ("TINYINT", "-128, 127", "-128;127"),
        ("MEDIUMINT", "-5, 8388607", "-5;8388607"),
        ("MEDIUMINT UNSIGNED", "16777215", "16777215"),
        ("INT UNSIGNED", "0, 4294967295", "0;4294967295"),
        ("BIGINT", "-9223372036854775808", "-9223372036854775808"),
        ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
        ("BIT(10)", "513", "513"),
        ("YEAR", "0, 2155", "0;2155"),
        ("BINARY(16)", "X'AB000000000000000000000000000000'", "ab000000000000000000000000000000"),
        ("VARBINARY(300)", "X'FF00'", "ff00"),
        ("CHAR(200)", "'Añ😀  '", "Añ😀"),
        ("VARCHAR(9) CHARSET latin1", "'plain', 'é€'", "plain;é€"),
        ("VARCHAR(9) CHARSET gbk", "'缓存'", "缓存"),
        ("CHAR(9) CHARSET utf16", "'ab'", "ab"),
        (r"ENUM('a','it''s','b\\,c')", r"'it''s', 'b\\,c'", r"it's;b\,c"),
        (
            "DECIMAL(30,11)",
            "-1234567890123456789.01234567891, 0.5",
            "-1234567890123456789.01234567891;0.50000000000",
        ),
        ("DECIMAL(9,0)", "0, 100", "0;100"),
        ("DATE", "'2006-02-15'", "2006-02-15"),
        ("DATETIME", "'9999-12-31 23:59:59'", "9999-12-31T23:59:59"),
        ("DATETIME(3)", "'2006-02-15 05:03:42.012'", "2006-02-15T05:03:42.012"),
        ("TIMESTAMP(6) NULL", "'2006-02-15 05:03:42.000001'", "2006-02-14T21:03:42.000001Z"),
    ];
    if is_mariadb() {
        let uuids = "123e4567-e89b-12d3-a456-426655440000;123e4567-e89b-72d3-a456-426655440000";
        cases.push((
            "UUID",
            "'123e4567-e89b-12d3-a456-426655440000', '123e4567-e89b-72d3-a456-426655440000'",
            uuids,
        ));
    }
    cases
}

#[tokio::test]
async fn a_cache_is_told_the_name_that_its_readers_use() {
    let mut cases = key_cases();
    cases.extend([
        ("VARCHAR(9)", "'Álice', NULL", "aLICE"),
        ("DATE", "'0000-00-00', '2001-02-03'", "2001-02-03"),
    ]);
    check(&cases, async |database, table| database.changes(table, ["k"]).await.unwrap()).await;
}

#[tokio::test]
async fn a_rule_is_told_values_as_they_are_stored() {
    let mut cases = key_cases();
    cases.extend([
        ("VARCHAR(9)", "'Álice ', NULL", "Álice ;NULL"),
        ("SET('a','b','c')", "'c,a'", "a,c"),
        ("TIME", "'-838:59:59', '1:02:03'", "-838:59:59;01:02:03"),
        ("TIME(1)", "'-0:00:01.5'", "-00:00:01.5"),
        ("TIME(6)", "'-1:00:00.000001'", "-01:00:00.000001"),
        ("DOUBLE", "1.5", "*"),
    ]);
    if is_mariadb() {
        cases.push(("INET6", "'2001:db8::'", "2001:db8::"));
    }
    check(&cases, async |database, table| values_of(database, table, &["k"]).await).await;
}

#[tokio::test]
async fn the_parts_of_a_composite_key_are_joined_in_its_order() {
    let (db, database) = shared("CREATE TABLE t (a VARCHAR(9) CHARSET latin1, b INT)").await;
    let mut follower = Follower::new(vec![database.changes("t", ["B", "a"]).await.unwrap()]).await;
    follower.after(&db, "INSERT INTO t VALUES ('x:é%', 1), (NULL, 2)", &["1:X%3Aé%25"]).await;
}
