//! Writes over both protocols, and `forebay queue`.

use forebay_testkit::{Database, Redis, eventually};

use crate::clients::{assert_has, frame};
use crate::node::{Node, run};

pub(crate) const ON_DISK: [&str; 4] = ["--appendonly", "yes", "--appendfsync", "always"];

const POSTS: &str = "CREATE TABLE post (
        id INT PRIMARY KEY, slug VARCHAR(8) UNIQUE, price DECIMAL(6, 2) NOT NULL DEFAULT 1, views INT);
    INSERT INTO post (id, slug) VALUES (1, 'one')";

struct Blog {
    database: Database,
    redis: Redis,
}

impl Blog {
    async fn new() -> Self {
        let database = Database::create();
        database.run(POSTS).await;
        Self { database, redis: Redis::with_args(&ON_DISK) }
    }

    fn config(&self, settings: &str) -> String {
        let (database, redis) = (self.database.url(), self.redis.url());
        format!(
            "database = {database:?}\nredis = {redis:?}\nredis_timeout = \"30s\"\norigin.timeout = \"60s\"\n\
             [cache.post]\ncounters = [\"views\"]\n{settings}"
        )
    }

    async fn rows(&self) -> Vec<String> {
        self.database.query("SELECT CONCAT_WS(' ', id, slug, price, views) FROM post ORDER BY id").await
    }
}

#[tokio::test]
async fn the_redis_protocol_writes_rows() {
    for mode in ["through", "behind"] {
        let blog = Blog::new().await;
        let node = Node::synced(&blog.config(&format!("write = {mode:?}")));
        let mut wire = node.wire();
        wire.send(frame(&["SET", "post:2", r#"{"id": 2, "slug": "two"}"#]));
        assert_eq!(wire.reply(), "+OK");
        let exchanges = [
            ("GET post:2", r#"{"id":2,"slug":"two","price":"1.00","views":null}"#),
            ("HINCRBY post:2 views 5", ":5"),
            ("HINCRBY post:2 VIEWS -1", ":4"),
            ("HSET post:2 price 2.5 slug 22", ":0"),
            ("GET post:2", r#"{"id":2,"slug":"22","price":"2.50","views":4}"#),
            ("FB.DELETE post:1", ":1"),
            ("GET post:1", "$-1"),
            ("FB.FLUSH", "+OK"),
        ];
        for (command, reply) in exchanges {
            assert_eq!(wire.ask(command), reply, "{mode}: {command}");
        }
        let faults = [
            ("HINCRBY post:1 views 1", "no row"),
            ("HSET post:1 slug x", "no row"),
            ("HINCRBY post:2 price 1", "not a counter"),
            ("HINCRBY post:2 views 1.5", "not an integer"),
            ("HSET post:2 slug a price", "wrong number"),
            ("HSET post:2 nope 1", "no column"),
            ("HSET post:2 slug 123456789", "at most 8"),
            ("SET post:2 nonsense", "JSON"),
            ("SET post:2 {} EX 5", "no options"),
        ];
        for (command, part) in faults {
            assert_has(&wire.ask(command), part);
        }
        assert_eq!(blog.rows().await, ["2 22 2.50 4"]);
    }
}

#[tokio::test]
async fn a_pipeline_of_changes_is_answered_as_if_each_came_alone() {
    for mode in ["through", "behind"] {
        let blog = Blog::new().await;
        let node = Node::synced(&blog.config(&format!("write = {mode:?}")));
        let exchanges = [
            ("SET post:2 {}", "+OK"),
            ("SET post:x {}", "whole"),
            ("SET post:3 nonsense", "JSON"),
            ("SET post:3 {}", "+OK"),
            ("HINCRBY post:2 views 5", ":5"),
            ("HINCRBY post:9 views 1", "no row"),
            ("HINCRBY post:3 views 1", ":1"),
            ("HINCRBY post:2 price 1", "not a counter"),
            ("hincrby post:2 VIEWS -2", ":3"),
            ("HINCRBY post:2 views 1.5", "not an integer"),
            ("HINCRBY post:2 views 1", ":4"),
            ("HSET post:2 price 7", ":0"),
            ("HSET post:2 price 8", ":0"),
            ("HGET post:2 price", "8.00"),
            ("DEL post:1 post:2", ":2"),
            ("DEL post:x", "whole"),
            ("UNLINK post:3", ":1"),
            ("HINCRBY post:3 views 1", ":2"),
            ("FB.DELETE post:3", ":1"),
            ("HINCRBY post:3 views 1", "no row"),
            ("FB.FLUSH", "+OK"),
        ];
        let mut wire = node.wire();
        wire.send(String::from_iter(
            exchanges.map(|(command, _)| frame(&Vec::from_iter(command.split(' ')))),
        ));
        exchanges.iter().for_each(|(_, part)| assert_has(&wire.reply(), part));
        assert_eq!(blog.rows().await, ["1 one 1.00", "2 8.00 4"], "{mode}");
    }
}

#[tokio::test]
async fn a_pipeline_of_queued_writes_shares_round_trips() {
    const WRITES: u64 = 400;
    let blog = Blog::new().await;
    let node = Node::synced(&blog.config("write = \"behind\"\nflush_every = \"1h\""));
    let (mut wire, before) = (node.wire(), blog.redis.calls("zadd"));
    wire.send(frame(&["HINCRBY", "post:1", "views", "1"]).repeat(WRITES as usize));
    (1..=WRITES).for_each(|sum| assert_eq!(wire.reply(), format!(":{sum}")));
    // Each push to the queue is one ZADD.
    assert!(blog.redis.calls("zadd") - before < WRITES);
}

#[tokio::test]
async fn http_writes_rows() {
    let blog = Blog::new().await;
    let node = Node::synced(&blog.config("write = \"through\""));
    let ask = |line: &str, body: &str| node.request(line, &[], body);
    let row = ask("PUT /v1/rows/post/2", r#"{"slug": "two"}"#);
    assert_eq!((row.status, &*row.body), (200, r#"{"id":2,"slug":"two","price":"1.00","views":null}"#));
    assert_eq!(ask("PATCH /v1/rows/post/2", r#"{"price": 3}"#).json()["price"], "3.00");
    assert_eq!(ask("POST /v1/rows/post/2/increment", r#"{"views": 2}"#).json()["views"], 2);

    ask("PUT /v1/rows/post/3", r#"{"slug": "one"}"#).assert_error(409, "Duplicate");
    ask("PATCH /v1/rows/post/3", r#"{"price": 1}"#).assert_error(409, "no row");
    ask("PUT /v1/rows/post/3", r#"{"id": 4}"#).assert_error(400, "agree");
    ask("PUT /v1/rows/post/3", "{").assert_error(400, "JSON");
    ask("POST /v1/rows/post/2/increment", "{}").assert_error(400, "at least one");
    assert_eq!(ask("DELETE /v1/rows/post/1", "").status, 204);
    assert_eq!(blog.rows().await, ["2 two 3.00 2"]);
}

#[tokio::test]
async fn queued_writes_land_once_and_in_order_after_a_stop_or_a_kill() {
    let blog = Blog::new().await;
    let idle = blog.config("write = \"behind\"\nflush_every = \"1h\"");
    let write = |node: &Node, start: u32| {
        let mut wire = node.wire();
        assert_eq!(wire.ask(&format!("HSET post:1 views {start}")), ":0");
        assert_eq!(wire.ask("HINCRBY post:1 views 1"), format!(":{}", start + 1));
    };
    let node = Node::synced(&idle);
    write(&node, 10);
    assert_eq!(blog.rows().await, ["1 one 1.00"]);
    node.process.terminate();
    assert!(node.process.wait().success());
    assert_eq!(blog.rows().await, ["1 one 1.00 11"]);

    let node = Node::synced(&idle);
    write(&node, 20);
    node.process.kill();
    assert_eq!(blog.rows().await, ["1 one 1.00 11"]);
    let _next = Node::serve(&blog.config("write = \"behind\""));
    eventually("the flush", || async { blog.rows().await == ["1 one 1.00 21"] }).await;
}

#[tokio::test]
async fn set_aside_writes_are_listed_retried_and_dropped() {
    let blog = Blog::new().await;
    let config = blog.config("write = \"behind\"");
    let node = Node::synced(&config);
    for id in 2..=4 {
        let slug = if id == 3 { "three" } else { "one" };
        assert_eq!(
            node.request(&format!("PUT /v1/rows/post/{id}"), &[], &format!(r#"{{"slug":"{slug}"}}"#)).status,
            204
        );
    }
    assert_eq!(node.request("POST /v1/flush", &[], "").status, 204);
    assert_eq!(node.cache_stats("post")["writes"]["queue"]["set_aside"], 2);

    let queue = |arguments: &[&str], code: i32, part: &str| {
        let (status, output) = run(&[&["queue"], arguments].concat(), &config);
        assert_has(&output, part);
        assert_eq!(status, code, "{output}");
    };
    queue(&["list"], 0, r#"post:4 put {"slug":"one"}: the database refused the write: Duplicate"#);
    queue(&["drop", "post", "2"], 2, "no write 2");
    blog.database.run("DELETE FROM post WHERE id = 1").await;
    queue(&["retry", "post", "--all"], 1, "2 retried, 1 set aside since");
    queue(&["drop", "post", "5"], 0, "1 dropped");
    queue(&["list", "post"], 0, "post: 0 queued, 0 set aside");
    assert_eq!(blog.rows().await, ["2 one 1.00", "3 three 1.00"]);
}

#[tokio::test]
async fn a_write_that_fails_in_an_unknown_way_can_be_set_aside() {
    let blog = Blog::new().await;
    let trigger = "CREATE TRIGGER picky BEFORE INSERT ON post FOR EACH ROW BEGIN \
        IF NEW.id = 2 THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1411, MESSAGE_TEXT = 'a bad date'; END IF; \
        IF NEW.id = 3 THEN SIGNAL SQLSTATE '21000' SET MYSQL_ERRNO = 1242, MESSAGE_TEXT = 'two rows'; END IF; \
        IF NEW.id = 4 THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 30001, MESSAGE_TEXT = 'a riddle'; END IF; END";
    blog.database.run(trigger).await;
    let config = blog.config("write = \"behind\"");
    let node = Node::synced(&config);
    for id in 2..=5 {
        assert_eq!(
            node.request(&format!("PUT /v1/rows/post/{id}"), &[], &format!(r#"{{"slug":"s{id}"}}"#)).status,
            204
        );
    }
    eventually("the known refusals", || async {
        let queue = &node.cache_stats("post")["writes"]["queue"];
        queue["set_aside"] == 2 && queue["queued"] == 2
    })
    .await;
    let (status, output) = run(&["queue", "unblock", "post"], &config);
    assert!(
        status == 0 && output.contains("0 queued, 3 set aside") && output.contains("a riddle"),
        "{output}"
    );
    assert_eq!(blog.rows().await, ["1 one 1.00", "5 s5 1.00"]);
}

#[tokio::test]
async fn start_up_refuses_settings_that_cannot_hold() {
    let blog = Blog { redis: Redis::start(), ..Blog::new().await };
    let cases = [
        ("write = \"behind\"", "`appendonly no`"),
        ("", "add write"),
        ("write = \"through\"\nmax_batch = 10", "are for the queue"),
        ("write = \"through\"\nkey = \"views\"\nmany = true", "not a list"),
    ];
    for (settings, part) in cases {
        let (status, output) =
            run(&[&["serve"], &crate::node::ANY_PORTS[..]].concat(), &blog.config(settings));
        assert_has(&output, part);
        assert_eq!(status, 2);
    }
    let node = Node::synced(&blog.config("write = \"behind\"\ndurability = \"memory\""));
    assert_eq!(node.wire().ask("HINCRBY post:1 views 1"), ":1");
}
