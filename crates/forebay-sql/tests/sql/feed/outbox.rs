//! The outbox.

use forebay_sql::{Follow, OutboxEntry};
use mysql_async::prelude::Queryable;

use super::*;

async fn watches(url: &str) -> Result<Vec<Changes>, Error> {
    let database = Database::builder(url).follow(Follow::Outbox).connect().await?;
    Ok(vec![database.changes("a", ["id"]).await?, database.changes("b", ["id"]).await?])
}

fn add(rows: &str) -> String {
    format!("INSERT INTO forebay_outbox (cache_name, cache_key) VALUES {rows}")
}

#[tokio::test]
async fn every_reader_gets_every_key_whatever_the_order_of_commits() {
    let (db, _) = shared(A_AND_B).await;
    let mut first = Follower::new(watches(&db.url()).await.unwrap()).await;
    let mut second = Follower::new(watches(&db.url()).await.unwrap()).await;
    let mut slow = db.connect().await;
    slow.query_drop("BEGIN").await.unwrap();
    OutboxEntry::key("w0", &1_u32).insert(&mut slow).await.unwrap();
    first.after(&db, &add("('w0', 'bad'), ('w0', '002'), ('nobody', '3')"), &["2", ""]).await;
    OutboxEntry::all("w1").insert(&mut slow).await.unwrap();
    slow.query_drop("COMMIT").await.unwrap();
    first.restart(async {}).await.expect("the slow commit", &["1", "*"]).await;
    second.expect("both commits", &["1;2", "*"]).await;
}

#[tokio::test]
async fn readers_that_race_each_get_all_that_was_committed_before_they_asked() {
    let (db, _) = shared(A_AND_B).await;
    let watches = watches(&db.url()).await.unwrap();
    let race = async |mut follower: Follower, first: u32| {
        let mut told = BTreeSet::new();
        for round in 0..5 {
            let keys = first + round * 700..first + round * 700 + 700;
            db.run(&add(&keys.clone().map(|key| format!("('w0', {key})")).collect::<Vec<_>>().join(",")))
                .await;
            told.extend(follower.sync().await.swap_remove(0).unwrap());
            assert!(keys.into_iter().all(|key| told.contains(key.to_string().as_bytes())));
        }
        (follower, told)
    };
    let mut races = Vec::new();
    for reader in 0..3 {
        races.push(race(Follower::new(watches.clone()).await, reader * 10_000));
    }
    for (mut follower, mut told) in futures_util::future::join_all(races).await {
        told.extend(follower.sync().await.swap_remove(0).unwrap());
        assert_eq!(told.len(), 3 * 5 * 700);
    }
}

#[tokio::test]
async fn old_rows_are_purged_and_a_reader_that_had_not_read_them_clears() {
    let (db, _) = shared(A_AND_B).await;
    let watches = watches(&db.url()).await.unwrap();
    let (mut quick, slow) = (Follower::new(watches.clone()).await, Follower::new(watches).await);
    quick.after(&db, &add("('w0', 1)"), &["1", ""]).await;
    db.run("UPDATE forebay_outbox SET stamped = stamped - INTERVAL 61 MINUTE").await;
    quick.restart(db.run(&add("('w0', 2)"))).await.expect("a purge", &["2", ""]).await;
    assert_eq!(db.query::<String>("SELECT cache_key FROM forebay_outbox").await, ["2"]);
    let mut slow = slow.restart(async {}).await;
    slow.expect("a purge", &["*", "*"]).await;
    slow.after(&db, &add("('w1', 3)"), &["", "3"]).await;
    let dropped = db.run("DROP TABLE forebay_outbox, forebay_outbox_head");
    slow.restart(dropped).await.expect("a new outbox", &["*", "*"]).await;
}

#[tokio::test]
async fn start_up_gives_the_tables_and_grants_that_are_missing() {
    let (db, _) = shared(A_AND_B).await;
    let url = db.user("secret", &[&format!("SELECT ON {}.*", db.name())]).await;
    let message = watches(&url).await.err().unwrap().to_string();
    assert!(message.contains(OutboxEntry::TABLES.trim_end()), "{message}");
    db.run(OutboxEntry::TABLES).await;
    let message = watches(&url).await.err().unwrap().to_string();
    db.run(&message[message.find("GRANT").unwrap()..message.find("; and").unwrap()]).await;
    Follower::new(watches(&url).await.unwrap()).await.after(&db, &add("('w1', 3)"), &["", "3"]).await;
    db.run("UPDATE forebay_outbox_head SET format = 2").await;
    assert!(watches(&url).await.err().unwrap().to_string().contains("format 2"));
}

#[tokio::test]
async fn a_demoted_primary_proves_nothing() {
    let (db, _) = private(&[], A_AND_B).await;
    let mut follower = Follower::new(watches(&db.url()).await.unwrap()).await;
    db.run("SET GLOBAL read_only = 1").await;
    follower.asks.0.send_modify(|ask| *ask += 1);
    assert!(follower.next().await.unwrap_err().to_string().contains("read-only"));
}

/// The tables as version 0.1 makes them, with two rows that have their numbers and one that has none yet.
const FORMAT_1: &str = "
    CREATE TABLE forebay_outbox (
        id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY, cache_name VARCHAR(255) NOT NULL,
        cache_key VARCHAR(3072) NULL, seq BIGINT UNSIGNED NULL, stamped DATETIME NULL, KEY by_seq (seq)
    ) ENGINE = InnoDB CHARACTER SET utf8mb4;
    CREATE TABLE forebay_outbox_head (
        id TINYINT NOT NULL PRIMARY KEY, format INT NOT NULL, epoch BIGINT UNSIGNED NOT NULL,
        seq BIGINT UNSIGNED NOT NULL
    ) ENGINE = InnoDB;
    INSERT INTO forebay_outbox_head VALUES (1, 1, 77, 2);
    INSERT INTO forebay_outbox VALUES
        (1, 'w0', '1', 1, UTC_TIMESTAMP()), (2, 'w0', '2', 2, UTC_TIMESTAMP()), (3, 'w1', '3', NULL, NULL)";

#[tokio::test]
async fn format_1_opens_and_a_later_one_is_refused_and_kept() {
    let (db, _) = shared(&format!("{A_AND_B}; {FORMAT_1}")).await;
    let watches = watches(&db.url()).await.unwrap();
    let head = Follower::new(watches.clone()).await.position;
    let server = &serde_json::from_slice::<serde_json::Value>(&head).unwrap()["server"];
    let position = |format: u8| format!(r#"{{"format":{format},"server":{server},"epoch":77,"seq":1}}"#);
    Follower::open(watches.clone(), Some(position(1).as_bytes())).await.expect("format 1", &["2", "3"]).await;
    Follower::open(watches.clone(), Some(position(2).as_bytes())).await.expect("format 2", &["*", "*"]).await;

    let mut running = Follower::open(watches, None).await;
    db.run("UPDATE forebay_outbox_head SET format = 2; UPDATE forebay_outbox SET stamped = '2000-01-01'")
        .await;
    assert!(running.next().await.is_err());
    assert_eq!(db.query::<u64>("SELECT COUNT(*) FROM forebay_outbox").await, [3]);
}
