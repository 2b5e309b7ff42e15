//! A commit that is in the binlog and not yet visible. A semi-synchronous replica that does not answer holds it so.

use forebay_testkit::{MySql, eventually};
use mysql_async::Row;
use mysql_async::prelude::Queryable;

use super::*;

/// Longer than an attempt at the barrier, and far longer than a follower without one takes. However slow the machine,
/// this cannot fail a follower that waits.
const HOLD: Duration = Duration::from_millis(1500);

async fn logged_transactions(db: &forebay_testkit::Database) -> usize {
    let mut count = 0;
    for file in db.query::<Row>("SHOW BINARY LOGS").await {
        let sql = format!("SHOW BINLOG EVENTS IN '{}'", file.get::<String, _>(0).unwrap());
        let events = db.query::<Row>(&sql).await;
        count += events.iter().filter(|event| event.get::<String, _>(2).unwrap().ends_with("Gtid")).count();
    }
    count
}

#[tokio::test]
async fn nothing_is_reported_until_a_select_can_see_it() {
    let server = MySql::start();
    let db = server.database();
    db.run(&format!("{A_AND_B}; ALTER TABLE a ADD filler BLOB")).await;
    let replica = server.semi_sync_replica().await;
    let mut follower = Follower::of_tables(&db.url(), &["a"]).await;
    let value = async || db.query::<u32>("SELECT n FROM a").await[0];

    let mut writer = db.connect().await;
    let commits = [
        ("DO 0", "UPDATE a SET n = 1"),
        ("XA START 'x'; UPDATE a SET n = 2; XA END 'x'; XA PREPARE 'x'", "XA COMMIT 'x'"),
        // MariaDB writes a checkpoint within a second of moving to a new file, which is after this one.
        ("UPDATE b SET n = 1; FLUSH BINARY LOGS", "UPDATE a SET n = 3"),
        // This one fills its file, so MariaDB moves to the next before it commits.
        ("SET GLOBAL max_binlog_size = 4096", "UPDATE a SET n = 4, filler = REPEAT('x', 9000)"),
    ];
    for (before, (setup, commit)) in (0..).zip(commits) {
        writer.query_drop(setup).await.unwrap();
        replica.catch_up().await;
        follower.expect("nothing", &[""]).await;
        let logged = logged_transactions(&db).await;
        replica.link().blackhole_requests();
        let watch = async {
            eventually("the commit to be logged", || async { logged_transactions(&db).await > logged }).await;
            assert_eq!(value().await, before, "the commit is held");
            // One that starts now must either wait for the commit, or report it.
            let starter = async {
                let mut late = Follower::open(follower.watches.clone(), None).await;
                let is_visible = value().await > before;
                (is_visible, late.sync().await, late)
            };
            let mut reader = Follower::open(follower.watches.clone(), Some(&follower.position)).await;
            let reading = async {
                let batch = reader.next().await.unwrap();
                assert_eq!(batch.changes.len(), 1);
                assert_eq!(value().await, before + 1, "reported before it was visible: {commit}");
            };
            let release = async {
                tokio::time::sleep(HOLD).await;
                replica.link().heal();
            };
            let (started, (), ()) = tokio::join!(starter, reading, release);
            started
        };
        let (committed, (was_visible, told, mut late)) = tokio::join!(writer.query_drop(commit), watch);
        committed.unwrap();
        let nothing = [Some(BTreeSet::new())];
        assert!(was_visible || told != nothing || late.sync().await != nothing, "missed: {commit}");
        follower.sync().await;
    }
}
