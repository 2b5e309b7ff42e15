//! Foreign keys, whose changes to child rows most servers do not log.

use super::*;

const TABLES: &str = "CREATE TABLE shop (id INT PRIMARY KEY, n INT); \
    CREATE TABLE cart (id INT PRIMARY KEY, shop INT, n INT, \
        FOREIGN KEY (shop) REFERENCES shop (id) ON DELETE CASCADE ON UPDATE CASCADE); \
    CREATE TABLE item (id INT PRIMARY KEY, cart INT, FOREIGN KEY (cart) REFERENCES cart (id) ON DELETE CASCADE); \
    CREATE TABLE ad (id INT PRIMARY KEY, shop INT, n INT, FOREIGN KEY (shop) REFERENCES shop (id) ON DELETE SET NULL); \
    CREATE TABLE lease (id INT PRIMARY KEY, shop INT, FOREIGN KEY (shop) REFERENCES shop (id)); \
    INSERT INTO shop VALUES (1, 0), (2, 0); INSERT INTO cart VALUES (10, 1, 0), (20, 2, 0); \
    INSERT INTO item VALUES (100, 10), (200, 20)";

#[tokio::test]
async fn a_change_to_a_parent_reaches_the_caches_that_it_can_cascade_to() {
    let (db, _) = shared(TABLES).await;
    let grants = ["SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.*"];
    let database = Database::connect(&db.user("secret", &grants).await).await.unwrap();
    let mut follower = Follower::new(vec![
        changes_of(database.table("item")).await,
        changes_of(database.table("item").key(["cart"]).many()).await,
        changes_of(database.table("cart").key(["shop"]).many()).await,
        changes_of(database.table("ad")).await,
        changes_of(database.table("ad").columns(["n"])).await,
        changes_of(database.table("lease")).await,
    ])
    .await;
    for (sql, expected) in [
        ("INSERT INTO shop VALUES (3, 0); UPDATE shop SET n = 1", ["", "", "", "", "", ""]),
        ("UPDATE shop SET id = 4 WHERE id = 1", ["", "", "1;4", "", "", ""]),
        ("DELETE FROM cart WHERE id = 10", ["*", "10", "4", "", "", ""]),
        ("DELETE FROM shop WHERE id = 2", ["*", "*", "2", "*", "", ""]),
    ] {
        follower.after(&db, sql, &expected).await;
    }
}

#[tokio::test]
async fn foreign_keys_are_followed_as_they_are_added_and_their_parents_renamed() {
    let (db, _) = shared(A_AND_B).await;
    let mut follower = Follower::of_tables(&db.url(), &["a"]).await;
    for (sql, expected) in [
        ("INSERT INTO b VALUES (0, 0), (2, 0), (3, 0); DELETE FROM b WHERE id = 1", ""),
        ("ALTER TABLE a ADD FOREIGN KEY (n) REFERENCES b (id) ON DELETE CASCADE", "*"),
        ("DELETE FROM b WHERE id = 2", "*"),
        ("RENAME TABLE b TO c", "*"),
        ("DELETE FROM c WHERE id = 3", "*"),
        ("UPDATE c SET n = 1", ""),
    ] {
        follower.after(&db, sql, &[expected]).await;
    }
}

#[tokio::test]
async fn a_table_that_is_its_own_parent_clears_on_a_delete() {
    let table =
        "CREATE TABLE t (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE)";
    let (db, _) = shared(table).await;
    let mut follower = Follower::of_tables(&db.url(), &["t"]).await;
    follower.after(&db, "INSERT INTO t VALUES (1, NULL), (2, 1)", &["1;2"]).await;
    follower.after(&db, "DELETE FROM t WHERE id = 1", &["*"]).await;
}
