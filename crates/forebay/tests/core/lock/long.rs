//! Eight processes add to a MySQL counter under the lock, while holders and the Redis primary fail.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use forebay_testkit::{Database, Process, Sentinel};
use mysql_async::prelude::Queryable;

use super::*;

const TEST: &str = "lock::long::no_update_is_lost_and_no_stale_holder_writes";
const LEASE: Duration = Duration::from_millis(600);
const ROUNDS: usize = 24;

/// Every write that the database accepts is logged, in the same statement.
const SCHEMA: &str = "
    CREATE TABLE counter (n BIGINT NOT NULL, fence BIGINT NOT NULL, writer BIGINT NOT NULL);
    CREATE TABLE writes (id SERIAL, n BIGINT NOT NULL, token BIGINT NOT NULL);
    INSERT INTO counter VALUES (0, 0, 0);
    CREATE TRIGGER log_write AFTER UPDATE ON counter FOR EACH ROW
        INSERT INTO writes (n, token) SELECT NEW.n, NEW.writer FROM DUAL WHERE NEW.writer <> OLD.writer";

/// Reads the counter and writes it back, one higher. If it can take the file `trap`, it stops between the two until
/// the test removes the file `caught`. It writes even when it knows that the lock is lost.
async fn work(redis: &str, mysql: &str, trap: &Path) {
    let node = node_with_timeout(redis, Duration::from_millis(500)).await;
    let mut db = mysql_async::Conn::from_url(mysql).await.unwrap();
    loop {
        let guard = job(&node).lease(LEASE).wait(AGES).acquire().await.unwrap();
        let token = guard.token();
        db.exec_drop("UPDATE counter SET fence = ? WHERE fence < ?", (token, token)).await.unwrap();
        let n: u64 = db.query_first("SELECT n FROM counter").await.unwrap().unwrap();
        if fs::rename(trap, "caught").is_ok() {
            eventually("the trap to open", || async { !Path::new("caught").exists() }).await;
        }
        db.exec_drop("UPDATE counter SET n = ?, writer = ? WHERE fence = ?", (n + 1, token, token))
            .await
            .unwrap();
        println!(
            "{} {token} held={}",
            if db.affected_rows() == 1 { "accepted" } else { "refused" },
            guard.is_held()
        );
    }
}

async fn advances(db: &Database) {
    let count = || async { db.query::<u64>("SELECT n FROM counter").await[0] };
    let goal = count().await + 50;
    eventually("the counter to advance", || async { count().await >= goal }).await;
}

/// The worker that holds the lock and has read the counter, and the file that keeps it there.
async fn catch<'a>(workers: &'a [Process], trap: &Path) -> (&'a Process, PathBuf) {
    fs::write(trap, "").unwrap();
    let caught =
        || workers.iter().map(|it| (it, it.directory().join("caught"))).find(|(_, file)| file.exists());
    eventually("a holder to be caught", || async { caught().is_some() }).await;
    caught().unwrap()
}

#[tokio::test]
#[ignore = "long: eight processes, killed and frozen, through a failover"]
async fn no_update_is_lost_and_no_stale_holder_writes() {
    if let [Ok(redis), Ok(mysql), Ok(trap)] = ["WORKER_REDIS", "WORKER_MYSQL", "WORKER_TRAP"].map(env::var) {
        return work(&redis, &mysql, Path::new(&trap)).await;
    }
    let (sentinel, db) = (Sentinel::start(), Database::create());
    db.run(SCHEMA).await;
    let workers = [(); 8].map(|()| Process::new());
    let trap = workers[0].directory().join("trap");
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([TEST, "--exact", "--ignored", "--nocapture", "--quiet"]);
    command.env("WORKER_REDIS", sentinel.url()).env("WORKER_MYSQL", db.url()).env("WORKER_TRAP", &trap);
    workers.iter().for_each(|worker| worker.start(&command));

    for round in 0..ROUNDS {
        let (holder, caught) = catch(&workers, &trap).await;
        let stale_writes =
            || holder.log().lines().filter(|it| it.starts_with("refused") && it.ends_with("false")).count();
        let (before, kill) = (stale_writes(), round % 3 == 2);
        if kill {
            holder.kill()
        } else {
            holder.freeze()
        }
        if round == ROUNDS / 2 {
            sentinel.primary().kill();
        }
        advances(&db).await;
        fs::remove_file(caught).unwrap();
        if kill {
            holder.start(&command);
        } else {
            holder.thaw();
            eventually("the stale write to be refused", || async { stale_writes() > before }).await;
        }
    }
    assert!(workers.iter().all(Process::is_up));
    workers.iter().for_each(Process::kill);
    check(&db, &workers.each_ref().map(Process::log).join("\n")).await;
}

async fn check(db: &Database, log: &str) {
    let writes: Vec<(u64, u64)> = db.query("SELECT n, token FROM writes ORDER BY id").await;
    assert!(writes.iter().map(|write| write.0).eq(1..=writes.len() as u64), "an update was lost");
    assert!(writes.is_sorted_by(|a, b| a.1 < b.1), "a stale holder wrote");
    let (mut accepted, mut refused, mut unwarned) = (0, 0, 0);
    for line in log.lines() {
        let [outcome @ ("accepted" | "refused"), token, held] = Vec::from_iter(line.split(' '))[..] else {
            continue;
        };
        let written = writes.binary_search_by_key(&token.parse().unwrap(), |write| write.1).is_ok();
        assert_eq!(written, outcome == "accepted", "{line}");
        *(if written { &mut accepted } else { &mut refused }) += 1;
        unwarned += u32::from(!written && held == "held=true");
    }
    println!("{} updates, {accepted} acknowledged, {refused} stale writes refused", writes.len());
    assert_eq!(unwarned, 0, "a holder was overtaken before it was told");
}
