//! SQLite's change counter.

use super::*;

#[tokio::test]
async fn a_write_by_another_connection_clears_unasked_and_the_schema_is_left_alone() {
    for mode in ["DELETE", "WAL"] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("shop.db");
        let writer = rusqlite::Connection::open(&path).unwrap();
        writer
            .execute_batch(&format!("PRAGMA journal_mode = {mode}; CREATE TABLE a (id INTEGER PRIMARY KEY)"))
            .unwrap();
        let mut follower = Follower::of_tables(&format!("sqlite:{}", path.display()), &["a"]).await;
        for _ in 0..5 {
            follower.expect("nothing", &[""]).await;
        }
        writer.execute_batch("INSERT INTO a VALUES (1)").unwrap();
        assert_eq!(follower.next().await.unwrap().changes, [(0, Change::All)]);
        writer.execute_batch("BEGIN; DELETE FROM a").unwrap();
        follower.expect("an open transaction", &[""]).await;
        writer.execute_batch("COMMIT").unwrap();
        follower.expect("its commit", &["*"]).await;
        follower.restart(async {}).await.expect("a restart", &["*"]).await;
        assert_eq!(writer.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0)), Ok(1));
    }
}
