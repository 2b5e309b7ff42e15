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
