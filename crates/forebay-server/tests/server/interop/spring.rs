//! A Spring Boot application that never evicts, kept fresh by the rules in its forebay.toml.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use forebay_testkit::{Database, Process, Redis, eventually, eventually_blocking, free_port};
use mysql_async::prelude::Queryable;

use super::java;
use crate::clients::request;
use crate::node::{ANY_PORTS, Node, forebay};

const SCHEMA: &str = include_str!("../../../../../interop/java/shop/schema.sql");
const CONFIG: &str = include_str!("../../../../../interop/java/shop/forebay.toml");

const ROUNDS: usize = 100;

struct App {
    database: Database,
    redis: Redis,
    address: SocketAddr,
    _process: Process,
}

impl App {
    async fn start() -> Self {
        let (database, redis, process) = (Database::create(), Redis::start(), Process::new());
        let more: Vec<_> = (100..100 + ROUNDS).map(|id| format!("({id}, 'user {id}', 'old')")).collect();
        database.run(&format!("{SCHEMA} INSERT INTO users VALUES {}", more.join(","))).await;
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        process.start(java("java/shop/target/shop.jar").args([
            format!("--server.address={}", address.ip()),
            format!("--server.port={}", address.port()),
            format!("--spring.datasource.url=jdbc:mysql://127.0.0.1:{}/{}", database.port(), database.name()),
            "--spring.datasource.username=root".into(),
            "--spring.data.redis.host=127.0.0.1".into(),
            format!("--spring.data.redis.port={}", redis.port()),
        ]));
        process.wait_until_ready("the application", || TcpStream::connect(address).is_ok());
        Self { database, redis, address, _process: process }
    }

    fn call(&self, line: &str) -> String {
        let response = request(self.address, line, &[], "");
        assert_eq!(response.status, 200, "{line}: {}", response.body);
        response.body
    }

    /// Reads until the answer holds `text`, or is empty if that is.
    fn until_shown(&self, path: &str, text: &str) {
        eventually_blocking(&format!("{text:?} at {path}"), || {
            let body = self.call(&format!("GET {path}"));
            body.contains(text) && body.is_empty() == text.is_empty()
        });
    }

    /// Spring stores a value after it has answered.
    fn until_cached(&self, path: &str, key: &str) {
        eventually_blocking(key, || {
            self.call(&format!("GET {path}"));
            self.redis.query(&["EXISTS", key])
        });
    }

    /// All that Redis holds, by key.
    fn contents(&self) -> BTreeMap<Vec<u8>, Option<Vec<u8>>> {
        let mut connection = self.redis.connect();
        let dump = |key: Vec<u8>| (key.clone(), redis::cmd("DUMP").arg(key).query(&mut connection).unwrap());
        self.redis.query::<Vec<Vec<u8>>>(&["KEYS", "*"]).into_iter().map(dump).collect()
    }
}

#[tokio::test]
#[ignore = "interop: needs Java"]
async fn the_application_stays_fresh_and_keeps_its_other_keys() {
    let app = App::start().await;
    assert_eq!([app.call("POST /users/1/logins"), app.call("POST /users/1/logins")], ["1", "2"]);
    let live = app.contents();
    assert_eq!(live.len(), 3);

    // Without Forebay, the application goes stale.
    app.until_cached("/users/1", "users::1");
    app.database.run("UPDATE users SET email = 'unseen@example.com' WHERE id = 1").await;
    assert!(app.call("GET /users/1").contains("ann@example.com"));

    let urls = [("FOREBAY_DATABASE", app.database.url()), ("FOREBAY_REDIS", app.redis.url())];
    let node = Node::start(forebay(&["serve"]).args(ANY_PORTS).envs(urls), CONFIG);
    node.sync();
    app.until_cached("/names/ann", "names::ann");
    app.until_cached("/names/anna", "names::anna");
    app.database.run("UPDATE users SET name = 'anna' WHERE id = 1").await;
    app.until_shown("/users/1", "anna");
    app.until_shown("/names/anna", "anna");
    app.until_shown("/names/ann", "");

    app.until_shown("/users/1/rights", "read");
    app.database.run("INSERT INTO rights VALUES (1, 'write')").await;
    app.until_shown("/users/1/rights", "read,write");
    report_latency(&app).await;

    // No second delete is left to do the scans' work.
    eventually("the second deletes", || async {
        app.redis.query::<Vec<Vec<u8>>>(&["KEYS", "*backlog*"]).is_empty()
    })
    .await;
    app.until_cached("/users/2", "users::2");
    app.until_cached("/names/bob", "names::bob");
    app.until_shown("/users/1/rights", "read,write");
    app.database.run("TRUNCATE users; TRUNCATE rights").await;
    for path in ["/users/2", "/names/bob", "/users/1/rights"] {
        app.until_shown(path, "");
    }
    let after = app.contents();
    assert!(live.iter().all(|(key, value)| after.get(key) == Some(value)), "live data was touched");
    assert_eq!(app.call("POST /users/1/logins"), "3");
}

/// Times each update of a cached row, from before it is sent until the application answers with it.
async fn report_latency(app: &App) {
    let (mut connection, mut times) = (app.database.connect().await, Vec::new());
    for round in 0..ROUNDS {
        // Each round has a row of its own, so no second delete of an earlier round can help it.
        let (id, email) = (100 + round, format!("{round}@example.com"));
        app.until_cached(&format!("/users/{id}"), &format!("users::{id}"));
        let sent = Instant::now();
        connection.query_drop(format!("UPDATE users SET email = '{email}' WHERE id = {id}")).await.unwrap();
        while !app.call(&format!("GET /users/{id}")).contains(&email) {
            assert!(sent.elapsed() < Duration::from_secs(90), "the user stayed stale");
        }
        times.push(sent.elapsed());
    }
    times.sort();
    let (median, high, worst) = (times[ROUNDS / 2], times[ROUNDS * 95 / 100], times[ROUNDS - 1]);
    println!(
        "From UPDATE to a fresh answer, {ROUNDS} times: median {median:.1?}, 95% {high:.1?}, worst {worst:.1?}"
    );
}
