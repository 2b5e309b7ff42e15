//! G3 with real processes: the follower is frozen, woken and killed while a row is written all the time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use forebay_testkit::{Database, Redis, eventually_blocking};
use mysql_async::prelude::Queryable;
use tokio::task::JoinHandle;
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
    database.run("CREATE TABLE hot (id INT PRIMARY KEY, version INT); INSERT INTO hot VALUES (1, 0)").await;
    let config = format!("database = {:?}\nredis = {:?}\n[cache.hot]\n", database.url(), redis.url());
    let nodes = [Node::synced(&config), Node::synced(&config)];
    let odd_one = Node::synced(&format!("{config}[cache.only_here]\ntable = 'hot'"));
    let writing = Arc::new(AtomicBool::new(true));
    let writer = tokio::spawn(write(database.connect().await, writing.clone()));
    let readers = [(&nodes[0], "hot"), (&nodes[1], "hot"), (&odd_one, "only_here")]
        .map(|(node, cache)| Reader::start(node, cache));
    let [first, second, third] = readers;
    let mut pair = [Some(first), Some(second)];
    sleep(PHASE / 2).await;

    let frozen = follower(&nodes, &[0, 1]);
    nodes[frozen].process.freeze();
    let since = Instant::now();
    let heir = follower(&nodes, &[1 - frozen]);
    println!("another node followed {:?} after the freeze", since.elapsed());
    sleep(PHASE).await;
    // A request that waits in the socket is the first thing that the node sees on waking.
    let mut waking = nodes[frozen].wire();
    let began = Instant::now();
    waking.send("HGET hot:1 version\r\n");
    nodes[frozen].process.thaw();
    let on_waking = Read { began, version: waking.reply().parse().unwrap(), took: began.elapsed() };
    sleep(PHASE / 2).await;

    let mut histories = vec![("the node that was killed", pair[heir].take().unwrap().stop().await)];
    nodes[heir].process.kill();
    let since = Instant::now();
    follower(&nodes, &[frozen]);
    println!("another node followed {:?} after the kill", since.elapsed());
    sleep(PHASE).await;
    histories.push(("the node that was frozen", pair[frozen].take().unwrap().stop().await));
    histories.push(("the node with a cache of its own", third.stop().await));
    histories.push(("the first read on waking", vec![on_waking]));
    writing.store(false, Ordering::Relaxed);
    let overwritten = writer.await.unwrap();
    println!("{} writes in {:?}", overwritten.len(), overwritten[0].elapsed());

    for (name, reads) in histories {
        let age = |read: &Read| Some(read.began.saturating_duration_since(*overwritten.get(read.version)?));
        let oldest = reads.iter().filter_map(age).max().unwrap_or_default();
        let longest = reads.iter().map(|read| read.took).max().unwrap();
        println!("{name}: {} reads, at most {oldest:?} stale, the longest took {longest:?}", reads.len());
        assert!(oldest <= MAX_STALENESS, "{name}");
    }
    for (node, cache) in [(&nodes[frozen], "hot"), (&odd_one, "only_here")] {
        node.sync();
        assert_eq!(node.wire().ask(&format!("HGET {cache}:1 version")), overwritten.len().to_string());
    }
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

/// Adds to the version up to 1,000 times a second. Returns, for each version, a time by which it was overwritten.
async fn write(mut connection: mysql_async::Conn, writing: Arc<AtomicBool>) -> Vec<Instant> {
    let (mut overwritten, mut pace) = (Vec::new(), interval(Duration::from_millis(1)));
    while writing.load(Ordering::Relaxed) {
        pace.tick().await;
        connection.query_drop("UPDATE hot SET version = version + 1").await.unwrap();
        overwritten.push(Instant::now());
    }
    overwritten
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
