//! G3 with real processes: the follower is frozen, woken and killed while a row is written all the time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use forebay_testkit::{Database, Redis, eventually_blocking};
use mysql_async::prelude::Queryable;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{interval, sleep};

use crate::clients::Wire;
use crate::node::Node;

const MAX_STALENESS: Duration = Duration::from_secs(5);
const PHASE: Duration = Duration::from_secs(8);

struct Read {
    began: Instant,
    took: Duration,
    version: usize,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "long: outlasts max_staleness several times"]
async fn no_read_is_too_old_while_the_follower_is_frozen_or_dead() {
    let (database, redis) = (Database::create(), Redis::start());
    database
        .run("CREATE TABLE hot (id INT PRIMARY KEY, version INT); INSERT INTO hot VALUES (1, 0), (2, 0)")
        .await;
    let servers = format!("database = {:?}\nredis = {:?}\n", database.url(), redis.url());
    let nodes = [(); 2].map(|()| Node::synced(&format!("{servers}[cache.hot]")));
    // It must not have `hot` too, or it would keep that fresh for the others while they have no follower.
    let odd_one = Node::synced(&format!("{servers}[cache.only_here]\ntable = 'hot'"));
    let writers = Writers::start(&database).await;
    let mut readers = nodes.each_ref().map(|node| Some(Reader::start(node, "hot")));
    let odd_reader = Reader::start(&odd_one, "only_here");
    sleep(PHASE / 2).await;

    let frozen = follower(&nodes, &[0, 1]);
    let heir = 1 - frozen;
    let mut waking = nodes[frozen].wire();
    assert_eq!(waking.ask("HGET hot:2 version"), "0");
    nodes[frozen].process.freeze();
    database.run("UPDATE hot SET version = 1 WHERE id = 2").await;
    outlast_takeover(&nodes, heir).await;
    // A request that waits in the socket is the first thing that the node sees on waking.
    waking.send("HGET hot:2 version\r\n");
    nodes[frozen].process.thaw();
    assert_eq!(waking.reply(), "1");
    sleep(PHASE / 2).await;

    let heirs_reads = readers[heir].take().unwrap().stop().await;
    nodes[heir].process.kill();
    outlast_takeover(&nodes, frozen).await;
    let (frozen_reads, odd_reads) = (readers[frozen].take().unwrap().stop().await, odd_reader.stop().await);
    let overwritten = writers.stop().await;

    let oldest = [("the heir", heirs_reads), ("the frozen node", frozen_reads), ("the odd one", odd_reads)]
        .map(|(node, reads)| oldest_read(node, &reads, &overwritten));
    assert!(oldest.iter().all(|age| *age <= MAX_STALENESS));
    assert!(
        oldest[..2].iter().all(|age| *age > MAX_STALENESS / 20),
        "no read fell in a gap between followers"
    );
    for (node, cache) in [(&nodes[frozen], "hot"), (&odd_one, "only_here")] {
        node.sync();
        assert_eq!(node.wire().ask(&format!("HGET {cache}:1 version")), overwritten.len().to_string());
    }
}

/// How long before it began the stalest read's value had been overwritten.
fn oldest_read(node: &str, reads: &[Read], overwritten: &[Instant]) -> Duration {
    let age = |read: &Read| Some(read.began.saturating_duration_since(*overwritten.get(read.version)?));
    let oldest = reads.iter().filter_map(age).max().unwrap_or_default();
    let longest = reads.iter().map(|read| read.took).max().unwrap();
    println!("{node}: {} reads, at most {oldest:?} stale; the longest took {longest:?}", reads.len());
    oldest
}

async fn outlast_takeover(nodes: &[Node], heir: usize) {
    let since = Instant::now();
    follower(nodes, &[heir]);
    println!("another node took over in {:?}", since.elapsed());
    sleep(PHASE).await;
}

/// Waits until one of `among` follows the binlog, and says which.
fn follower(nodes: &[Node], among: &[usize]) -> usize {
    let mut found = None;
    eventually_blocking("a follower", || {
        found = among
            .iter()
            .find(|index| nodes[**index].get("/v1/stats").json()["feeds"][0]["following"] == true);
        found.is_some()
    });
    *found.unwrap()
}

/// Add to the version of row 1, up to 1,000 times a second in all.
struct Writers {
    writing: Arc<AtomicBool>,
    tasks: JoinSet<Vec<(u64, Instant)>>,
}

impl Writers {
    const COUNT: u64 = 8;

    async fn start(database: &Database) -> Self {
        let mut writers = Self { writing: Arc::new(AtomicBool::new(true)), tasks: JoinSet::new() };
        for _ in 0..Self::COUNT {
            writers.tasks.spawn(Self::write(database.connect().await, writers.writing.clone()));
        }
        writers
    }

    async fn write(mut connection: mysql_async::Conn, writing: Arc<AtomicBool>) -> Vec<(u64, Instant)> {
        let (mut commits, mut pace) = (Vec::new(), interval(Duration::from_millis(Self::COUNT)));
        while writing.load(Ordering::Relaxed) {
            pace.tick().await;
            connection
                .query_drop("UPDATE hot SET version = LAST_INSERT_ID(version + 1) WHERE id = 1")
                .await
                .unwrap();
            commits.push((connection.last_insert_id().unwrap(), Instant::now()));
        }
        commits
    }

    /// Returns, for each version, a time by which it had been overwritten.
    async fn stop(self) -> Vec<Instant> {
        self.writing.store(false, Ordering::Relaxed);
        let mut commits = self.tasks.join_all().await.concat();
        commits.sort();
        println!("{} writes in {:?}", commits.len(), commits[0].1.elapsed());
        commits.into_iter().map(|(_, time)| time).collect()
    }
}

/// Reads the row again and again. Any error fails the test, so a starved reader does too.
struct Reader {
    reading: Arc<AtomicBool>,
    task: JoinHandle<Vec<Read>>,
}

impl Reader {
    fn start(node: &Node, cache: &str) -> Self {
        let (wire, command) = (node.wire(), format!("HGET {cache}:1 version"));
        let reading = Arc::new(AtomicBool::new(true));
        let flag = reading.clone();
        Self { reading, task: tokio::task::spawn_blocking(move || Self::read(wire, &command, &flag)) }
    }

    fn read(mut wire: Wire, command: &str, reading: &AtomicBool) -> Vec<Read> {
        let mut reads = Vec::new();
        while reading.load(Ordering::Relaxed) {
            let began = Instant::now();
            let reply = wire.ask(command);
            reads.push(Read { began, took: began.elapsed(), version: reply.parse().expect(&reply) });
            std::thread::sleep(Duration::from_millis(2));
        }
        reads
    }

    async fn stop(self) -> Vec<Read> {
        self.reading.store(false, Ordering::Relaxed);
        self.task.await.unwrap()
    }
}
