//! Mistakes that are caught at start-up, and a schema that changes afterwards.

use forebay::{ErrorKind, NameBuffer, Named, Source};
use forebay_sql::{ColumnType, Json, Rows};

use crate::fixture::{Fixture, ids, load, refused, try_load};

const SHOP: &str = "CREATE TABLE item (id INT PRIMARY KEY, code VARCHAR(9) NOT NULL UNIQUE, shelf INT, weight DOUBLE UNIQUE);
    CREATE TABLE log (line INT); INSERT INTO item VALUES (1, 'a', 5, 1), (2, 'b', 5, 2)";

fn reset(rows: &Rows<Json>) {
    Source::<String>::naming(rows).unwrap().reset();
}

#[tokio::test]
async fn a_mistake_is_named_with_what_exists() {
    for shop in Fixture::both(SHOP).await {
        refused(shop.table("items"), &["\"items\"", "item, log"]).await;
        refused(shop.table("item."), &["\"item.\"", "item, log"]).await;
        refused(shop.table("item").filter("id\u{a0}=\u{a0}'1'"), &["no-break"]).await;
        refused(shop.table("item").filter(" "), &["is empty"]).await;
        refused(shop.table("item").key(["sku"]), &["\"sku\"", "id, code, shelf"]).await;
        refused(shop.table("item").columns(["id", "nmae"]), &["\"nmae\"", "id, code, shelf"]).await;
        refused(shop.table("item").columns(["id", "ID"]), &["two columns"]).await;
        refused(shop.table("item").key(["shelf"]), &["not unique", "(id)", "(code)"]).await;
        refused(shop.table("item").key(["weight"]), &["\"weight\"", "cannot be a key"]).await;
        refused(shop.table("log"), &["no primary key"]).await;
        refused(shop.table("item").many(), &["needs a `key`"]).await;
        refused(shop.table("item").limit(5), &["`many`"]).await;
        refused(shop.table("item").key(["shelf"]).many().limit(0), &["`limit`"]).await;
        refused(shop.table("item").key(["shelf"]).many().order_by("nope"), &["nope"]).await;
        refused(shop.table("item").filter("nope = 1"), &["nope"]).await;
        refused(shop.table("item").filter("1) OR (1"), &["`where`"]).await;
        refused(shop.table("item").filter("id = ?"), &["placeholder"]).await;
        refused(shop.query("DELETE FROM item"), &["one SELECT"]).await;
        refused(shop.query("SELECT 1; SELECT 2"), &["cannot understand"]).await;
        refused(shop.query("SELECT id FROM item FOR UPDATE"), &["only read"]).await;
        refused(shop.query("SELECT id FROM items"), &["\"items\"", "item, log"]).await;
        refused(shop.query("SELECT id, code FROM item").key(["shelf"]), &["\"shelf\"", "id, code"]).await;
        refused(shop.query("SELECT id FROM item").key(["id"]).depends("log", ["line"]), &["\"log\"", "item"])
            .await;
        refused(shop.query("SELECT id FROM item").key(["id"]).depends("item", ["no"]), &["\"no\""]).await;
        refused(shop.query(&format!("SELECT 1{}", "+1".repeat(30_000))), &["at most"]).await;
    }
}

#[tokio::test]
async fn tables_are_described() {
    for shop in Fixture::both(SHOP).await {
        let tables = shop.database.tables().await.unwrap();
        let [item, log] = tables.as_slice() else { panic!("{tables:?}") };
        assert_eq!((item.primary_key(), log.primary_key()), (Some(["id".to_owned()].as_slice()), None));
        assert_eq!(item.unique_keys.len(), 3);
        let columns: Vec<_> =
            item.columns.iter().map(|column| (column.name.as_str(), column.kind, column.nullable)).collect();
        assert_eq!(columns[1..3], [("code", ColumnType::Char, false), ("shelf", ColumnType::Integer, true)]);
    }
}

#[tokio::test]
async fn rows_take_their_new_shape_with_or_without_a_reset() {
    for shop in Fixture::both(SHOP).await {
        let rows = shop.table("item").await.unwrap();
        let shape = Source::<String>::shape(&rows).to_owned();
        assert_eq!(load(&rows, &[1]).await, [r#"{"id":1,"code":"a","shelf":5,"weight":1.0}"#]);
        shop.run("ALTER TABLE item DROP COLUMN shelf; ALTER TABLE item ADD COLUMN stock INT DEFAULT 7").await;
        assert_eq!(load(&rows, &[1]).await, [r#"{"id":1,"code":"a","weight":1.0,"stock":7}"#]);
        shop.run("ALTER TABLE item RENAME COLUMN stock TO units").await;
        reset(&rows);
        assert_eq!(load(&rows, &[1]).await, [r#"{"id":1,"code":"a","weight":1.0,"units":7}"#]);
        assert_eq!(Source::<String>::shape(&shop.table("item").await.unwrap()), shape);
        assert_ne!(Source::<String>::shape(&shop.table("item").filter("id > 1").await.unwrap()), shape);
    }
}

#[tokio::test]
async fn a_dropped_table_fails_until_it_is_back() {
    for shop in Fixture::both(SHOP).await {
        let rows = shop.table("item").await.unwrap();
        shop.run("DROP TABLE item").await;
        for _ in 0..2 {
            let error = try_load(&rows, &[1]).await.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Origin && error.to_string().contains("\"item\" does not exist"),
                "{error}"
            );
            reset(&rows);
        }
        shop.run("CREATE TABLE item (id VARCHAR(5) PRIMARY KEY); INSERT INTO item VALUES ('01')").await;
        assert_eq!(load(&rows, &["01", "1"]).await, [r#"{"id":"01"}"#, "missing"]);
    }
}

#[tokio::test]
async fn names_follow_a_new_collation_after_a_reset() {
    let shop = Fixture::mysql(SHOP).await;
    let rows = shop.table("item").key(["code"]).await.unwrap();
    let naming = Source::<String>::naming(&rows).unwrap();
    naming.reset();
    assert_eq!(ids(&rows, &["A"]).await, ["1"]);
    shop.run("ALTER TABLE item MODIFY code VARCHAR(9) CHARSET utf8mb4 COLLATE utf8mb4_bin NOT NULL").await;
    shop.run("INSERT INTO item VALUES (3, 'A', 5, 3)").await;
    naming.reset();
    assert_eq!(naming.name("A", &mut NameBuffer::new()).unwrap(), Named::Unknown);
    assert_eq!(naming.ask(&["A"]).await.unwrap()[0].as_ref().unwrap().as_slice(), b"A");
    assert_eq!(ids(&rows, &["A", "a"]).await, ["3", "1"]);
}

#[tokio::test]
async fn a_view_that_comes_to_read_an_unfollowed_table_fails() {
    for shop in Fixture::both(&format!("{SHOP}; CREATE VIEW v AS SELECT id FROM item")).await {
        let rows = shop.table("v").key(["id"]).await.unwrap();
        assert_eq!(ids(&rows, &[1]).await, ["1"]);
        shop.run("DROP VIEW v; CREATE VIEW v AS SELECT line AS id FROM log").await;
        reset(&rows);
        let error = try_load(&rows, &[1]).await.unwrap_err().to_string();
        assert!(error.contains("\"log\"") && error.contains("restart"), "{error}");
    }
}

#[tokio::test]
async fn an_invisible_key_finds_its_row_and_stays_invisible() {
    let setup =
        "CREATE TABLE t (k INT DEFAULT 0 INVISIBLE PRIMARY KEY, v INT); INSERT INTO t (k, v) VALUES (1, 2)";
    assert_eq!(load(&Fixture::mysql(setup).await.table("t").await.unwrap(), &[1]).await, [r#"{"v":2}"#]);
}
