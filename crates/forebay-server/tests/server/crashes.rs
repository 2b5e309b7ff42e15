//! G6 end to end: increments over two nodes, while the nodes, Redis and MySQL are killed and restarted.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use forebay_testkit::{Database, MySql, Redis, eventually_blocking};
use parking_lot::Mutex;

use crate::node::Node;
use crate::writes::ON_DISK;

const CLIENTS: usize = 64;
const COUNTERS: usize = 100;
/// Each of these is used briefly by one client, so most lose no reply and must end exactly.
const PRIVATE_COUNTERS: usize = 4000;

#[derive(Default)]
struct Tally {
    attempted: AtomicU64,
    acknowledged: AtomicU64,
}

struct Run {
    tallies: Vec<Tally>,
    acknowledged: AtomicU64,
    next_private: AtomicU64,
    addresses: Mutex<[SocketAddr; 2]>,
    stop: AtomicBool,
}

impl Run {
    /// Half of the increments go to the shared counters. An error ends a connection, and none is repeated.
    fn client(&self, number: usize) {
        let mut random = fastrand::Rng::with_seed(number as u64);
        let private = || COUNTERS + self.next_private.fetch_add(1, SeqCst) as usize % PRIVATE_COUNTERS;
        while !self.stop.load(SeqCst) {
            let client =
                redis::Client::open(format!("redis://{}", self.addresses.lock()[number % 2])).unwrap();
            if let Ok(mut connection) = client.get_connection() {
                let own = private();
                for _ in 0..100 {
                    let id = if random.bool() { own } else { random.usize(..COUNTERS) };
                    if self.stop.load(SeqCst) || !self.increment(&mut connection, id) {
                        break;
                    }
                }
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn increment(&self, connection: &mut redis::Connection, id: usize) -> bool {
        self.tallies[id].attempted.fetch_add(1, SeqCst);
        let acknowledged =
            redis::cmd("HINCRBY").arg((format!("post:{id}"), "views", 1)).exec(connection).is_ok();
        self.tallies[id].acknowledged.fetch_add(acknowledged.into(), SeqCst);
        self.acknowledged.fetch_add(acknowledged.into(), SeqCst);
        acknowledged
    }

    /// Fails only if nothing is acknowledged for the testkit's deadline.
    fn until(&self, count: u64) {
        while let seen = self.acknowledged.load(SeqCst)
            && seen < count
        {
            eventually_blocking("an acknowledgement", || self.acknowledged.load(SeqCst) > seen);
        }
    }
}

struct StopOnDrop<'a>(&'a Run);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, SeqCst);
    }
}

/// Kills each of the two nodes, Redis and MySQL `rounds` times, evenly among `total` acknowledged increments.
pub(crate) async fn increments_under_fire(total: u64, rounds: u64) {
    let mysql = MySql::with_args(&["--innodb-flush-log-at-trx-commit=1", "--sync-binlog=1"]);
    let (database, redis) = (mysql.database(), Redis::with_args(&ON_DISK));
    let rows: Vec<_> = (0..COUNTERS + PRIVATE_COUNTERS).map(|id| format!("({id}, 0)")).collect();
    let table = "CREATE TABLE post (id INT PRIMARY KEY, views BIGINT)";
    database.run(&format!("{table}; INSERT INTO post VALUES {}", rows.join(","))).await;
    let config = format!(
        "database = {:?}\nredis = {:?}\n[cache.post]\nwrite = \"behind\"\ncounters = [\"views\"]",
        database.url(),
        redis.url()
    );
    let mut nodes = [Node::synced(&config), Node::synced(&config)];
    let run = Run {
        tallies: rows.iter().map(|_| Tally::default()).collect(),
        acknowledged: 0.into(),
        next_private: 0.into(),
        addresses: Mutex::new([nodes[0].resp, nodes[1].resp]),
        stop: false.into(),
    };
    let (began, stride) = (Instant::now(), total / (rounds * 4 + 1));
    std::thread::scope(|scope| {
        let (run, _stop) = (&run, StopOnDrop(&run));
        (0..CLIENTS).for_each(|number| _ = scope.spawn(move || run.client(number)));
        for fault in 0..rounds * 4 {
            run.until((stride * (fault + 1)).max(run.acknowledged.load(SeqCst) + stride / 4));
            match fault as usize % 4 {
                3 => {
                    redis.kill();
                    redis.restart();
                }
                2 => {
                    // After a clear, a node needs the database once before it can name keys.
                    for node in &nodes {
                        node.sync();
                        eventually_blocking("a read", || !node.wire().ask("GET post:0").starts_with('-'));
                    }
                    mysql.kill();
                    // Writes are taken while the database is away.
                    run.until(run.acknowledged.load(SeqCst) + stride / 4);
                    mysql.restart();
                }
                node => {
                    nodes[node].process.kill();
                    nodes[node] = Node::serve(&config);
                    run.addresses.lock()[node] = nodes[node].resp;
                }
            }
        }
        run.until(total.max(run.acknowledged.load(SeqCst) + stride / 4));
    });
    eventually_blocking("a flush", || nodes[0].request("POST /v1/flush", &[], "").status == 204);
    judge(&run, &database, &nodes).await;
    println!("{} kills in {:.0?}", rounds * 4, began.elapsed());
}

async fn judge(run: &Run, database: &Database, nodes: &[Node]) {
    let stored: Vec<u64> = database.query("SELECT views FROM post ORDER BY id").await;
    let (mut exact, mut attempts) = (0, 0);
    for (id, (tally, stored)) in run.tallies.iter().zip(&stored).enumerate() {
        let (acknowledged, attempted) = (tally.acknowledged.load(SeqCst), tally.attempted.load(SeqCst));
        assert!(
            (acknowledged..=attempted).contains(stored),
            "{id}: {stored} is not in {acknowledged}..={attempted}"
        );
        exact += usize::from(acknowledged == attempted && attempted > 0);
        attempts += attempted;
    }
    assert!(exact > 0, "no counter was spared a lost reply, so none was held to its exact total");
    for node in nodes {
        node.sync();
        let mut wire = node.wire();
        for (id, stored) in stored.iter().enumerate().take(COUNTERS) {
            eventually_blocking("a read", || !wire.ask(&format!("GET post:{id}")).starts_with('-'));
            assert_eq!(wire.ask(&format!("HGET post:{id} views")), stored.to_string());
        }
        assert_eq!(node.cache_stats("post")["writes"]["queue"]["set_aside"], 0);
    }
    let (acknowledged, stored) = (run.acknowledged.load(SeqCst), stored.iter().sum::<u64>());
    println!(
        "{acknowledged} acknowledged, {stored} stored, {attempts} attempted; {exact} counters lost no reply"
    );
}

#[tokio::test]
async fn no_acknowledged_increment_is_lost_or_repeated() {
    increments_under_fire(5000, 1).await;
}
