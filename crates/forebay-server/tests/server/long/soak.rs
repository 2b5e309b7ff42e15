//! Two nodes under churning keys and connections, while once a minute a crowd of clients misbehaves.
//!
//! `FOREBAY_SOAK_MINUTES` sets the length, 20 by default. It reads `/proc`, so it needs Linux.

use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use forebay_testkit::{Database, Redis};
use tokio::runtime::Runtime;

use crate::clients::Wire;
use crate::crowding::Stall;
use crate::limits::exceed_each_limit;
use crate::node::Node;

const TICK: Duration = Duration::from_millis(100);
const ROUND: Duration = Duration::from_secs(60);
/// Each tick adds this many rows and deletes the oldest, so no key lives for more than 10 s.
const NEW_ROWS: usize = 20;
const LIVE_ROWS: usize = 2000;
/// What a node may ever have resident: the program, `memory`, and a few times `client_memory`.
const MAX_MIB: u64 = 256;

const TABLES: &str = "
    CREATE TABLE item (id INT PRIMARY KEY, name LONGTEXT);
    CREATE TABLE post (id INT PRIMARY KEY, slug VARCHAR(20) UNIQUE, topic INT, views INT, body TEXT, KEY (topic))
        CHARSET utf8mb4;
    INSERT INTO item VALUES (1, 'one'), (2, REPEAT('0', 1000000))";

const SETTINGS: &str = r#"
redis_timeout = "30s"
origin.timeout = "30s"
stale_if_error = "5s"
memory = "4MiB"
client_memory = "32MiB"
client_timeout = "10s"
leaderboard.recent.cap = 100
evict = [{ table = "post", keys = ["app:post:{id}"] }]

[cache]
item = { write = "behind", durability = "memory" }
post = { ttl = "10s", missing_ttl = "10s", bloom = true, pin = 10, write = "behind", durability = "memory", counters = ["views"] }
slug = { table = "post", key = "slug", ttl = "10s", missing_ttl = "10s", stale_while_revalidate = "5s" }
topic = { table = "post", key = "topic", columns = "id", many = true, ttl = "10s", missing_ttl = "10s" }
"#;

/// What must level off, each with how much it may still vary besides a tenth.
const FIGURES: [(&str, u64); 5] =
    [("MiB", 4), ("tasks", 10), ("files", 10), ("keys", 100), ("KiB in Redis", 0)];

struct Fleet {
    nodes: [Node; 2],
    database: Database,
    redis: Redis,
    runtime: Runtime,
}

#[test]
#[ignore = "long: 20 minutes"]
fn memory_tasks_files_and_keys_level_off() {
    let rounds = std::env::var("FOREBAY_SOAK_MINUTES").map_or(20, |minutes| minutes.parse().unwrap());
    let fleet = Fleet::start();
    let mut churn =
        Churn { fleet: &fleet, random: Rng::with_seed(1), next: 0, requests: 0, slowest: TICK / 1000 };
    (0..LIVE_ROWS / NEW_ROWS).for_each(|_| churn.change_rows());
    fleet.nodes.iter().for_each(Node::sync);

    let mut samples = Vec::new();
    for round in 1..=rounds {
        let (end, mut wires) = (Instant::now() + ROUND, fleet.nodes.each_ref().map(Node::wire));
        thread::scope(|scope| {
            let crowd = scope.spawn(|| misbehave(&fleet.nodes[round % 2]));
            while Instant::now() < end || !crowd.is_finished() {
                let began = Instant::now();
                churn.tick(&mut wires);
                thread::sleep(TICK.saturating_sub(began.elapsed()));
            }
        });
        let sample = fleet.sample();
        let figures: Vec<_> =
            FIGURES.iter().zip(sample).map(|((name, _), n)| format!("{n} {name}")).collect();
        println!(
            "minute {round}: {}; slowest read {:.0?}",
            figures.join(", "),
            std::mem::take(&mut churn.slowest)
        );
        assert!(fleet.nodes.iter().all(|node| node.metric("client_memory_bytes") == 0.0));
        samples.push(sample);
    }

    let peak = fleet.most(|node| memory(node, "VmHWM:"));
    let refusals: f64 = fleet.nodes.iter().map(|node| node.metric("client_memory_refusals_total")).sum();
    println!("{} requests, {} rows, {refusals} refusals, at most {peak} MiB", churn.requests, churn.next);
    assert!(peak <= MAX_MIB && refusals >= rounds as f64);
    for (index, (name, slack)) in FIGURES.into_iter().enumerate() {
        let most = |samples: &[[u64; 5]]| samples.iter().map(|sample| sample[index]).max().unwrap();
        let (early, late) = (most(&samples[rounds / 4..rounds / 2]), most(&samples[rounds * 3 / 4..]));
        assert!(
            late <= early + early / 10 + slack,
            "{name}: {early} in the second quarter, {late} in the last"
        );
    }
}

impl Fleet {
    fn start() -> Self {
        let (runtime, database, redis) = (Runtime::new().unwrap(), Database::create(), Redis::start());
        runtime.block_on(database.run(TABLES));
        let config = format!("database = {:?}\nredis = {:?}\n{SETTINGS}", database.url(), redis.url());
        Self { nodes: [(); 2].map(|()| Node::synced(&config)), database, redis, runtime }
    }

    /// The [`FIGURES`].
    fn sample(&self) -> [u64; 5] {
        let files =
            |node: &Node| std::fs::read_dir(format!("/proc/{}/fd", node.process.id())).unwrap().count();
        [
            self.most(|node| memory(node, "VmRSS:")),
            self.most(|node| node.metric("tasks") as u64),
            self.most(|node| files(node) as u64),
            self.redis.query(&["DBSIZE"]),
            self.redis.info("used_memory").unwrap().parse::<u64>().unwrap() >> 10,
        ]
    }

    fn most(&self, figure: impl Fn(&Node) -> u64) -> u64 {
        self.nodes.iter().map(figure).max().unwrap()
    }
}

/// In MiB.
fn memory(node: &Node, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", node.process.id())).unwrap();
    status.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
}

/// The clients that behave. Each of their requests must get its right answer, whatever the crowd is doing.
struct Churn<'a> {
    fleet: &'a Fleet,
    random: Rng,
    /// The id of the next row.
    next: usize,
    requests: usize,
    slowest: Duration,
}

impl Churn<'_> {
    fn change_rows(&mut self) {
        let row = |id: usize| format!("({id}, 'Post {id}', {}, 0, REPEAT('x', {}))", id / 10, id % 7 * 300);
        let rows: Vec<_> = (self.next..self.next + NEW_ROWS).map(row).collect();
        self.next += NEW_ROWS;
        let oldest = self.next.saturating_sub(LIVE_ROWS);
        let sql = format!("INSERT INTO post VALUES {}; DELETE FROM post WHERE id < {oldest}", rows.join(","));
        self.fleet.runtime.block_on(self.fleet.database.run(&sql));
    }

    fn tick(&mut self, wires: &mut [Wire; 2]) {
        self.change_rows();
        let which = self.random.usize(..2);
        let (node, wire) = (&self.fleet.nodes[which], &mut wires[which]);
        assert_eq!(wire.ask("FB.SYNC"), "+OK");
        let mut live = || self.next - 1 - self.random.usize(..LIVE_ROWS / 2);

        let (ids, id, never) = ([(); 12].map(|()| live()), live(), 1_000_000_000 + self.next);
        wire.send(ids.map(|id| format!("GET post:{id}\r\nGET 'slug:POST {id}'\r\n")).concat());
        for id in ids.iter().flat_map(|id| [id, id]) {
            let row = wire.reply();
            assert!(row.starts_with(&format!(r#"{{"id":{id},"#)), "{row}");
        }
        let missing = format!("MGET post:{never} slug:{never} slug:é{} topic:{never}", id % 1000);
        assert_eq!(wire.ask(&missing), "[$-1, $-1, $-1, []]");
        assert!(!wire.ask(&format!("HINCRBY post:{id} views 1")).starts_with('-'));
        assert_eq!(wire.ask(&format!("DEL post:{}", ids[0])), ":1");

        // New connections, of which one leaves in the middle of a miss and one in the middle of a request.
        let began = Instant::now();
        assert_eq!(node.wire().ask(&format!("HGET post:{} id", ids[1])), ids[1].to_string());
        self.slowest = self.slowest.max(began.elapsed());
        node.wire().send(format!("GET topic:{}\r\n", id / 10));
        node.wire().send("*2\r\n$3\r\nGET\r\n");
        let (line, body) = match self.next / NEW_ROWS % 3 {
            0 => (format!("GET /v1/rows/post/{id}"), String::new()),
            1 => (format!("PUT /v1/leaderboards/recent/{never}"), format!(r#"{{"score":{never}}}"#)),
            _ => ("POST /v1/visitors/home".to_owned(), format!(r#"{{"visitors":["{never}"]}}"#)),
        };
        let response = node.request(&line, &[], &body);
        assert!(response.status < 300, "{response:?}");
        self.requests += 2 * ids.len() + 8;
    }
}

/// Asks for ten times `client_memory`, never reads, and sends a byte at a time. Returns once all have been dropped.
fn misbehave(node: &Node) {
    exceed_each_limit(node);
    let mut crowd: Vec<_> = Stall::ALL.repeat(16).into_iter().map(|stall| stall.begin(node, 4)).collect();
    let open = |address, input: &str| {
        let mut wire = Wire::connect(address);
        wire.send(input);
        wire
    };
    for _ in 0..20 {
        crowd.push(open(node.resp, "*2\r\n$4\r\nECHO\r\n$1000\r\n"));
        crowd.push(open(node.http, "GET /healthz HTTP/1.1\r\nCookie: "));
        crowd.push(open(node.http, "POST /v1/visitors/home HTTP/1.1\r\nContent-Length: 1000\r\n\r\n"));
        crowd.push(open(node.resp, &"COMMAND LIST\r\n".repeat(3000)));
        crowd.push(open(node.http, &"GET /openapi.json HTTP/1.1\r\n\r\n".repeat(200)));
    }
    for _ in 0..30 {
        crowd.retain_mut(|wire| wire.try_send("a").is_ok());
        thread::sleep(Duration::from_secs(1));
    }
    assert!(crowd.is_empty(), "{} clients outlasted client_timeout", crowd.len());
}
