//! Clients that send too much, too slowly, or never read.

use forebay_testkit::{Redis, eventually_blocking};

use crate::clients::{Response, Wire, assert_has, frame};
use crate::node::Node;
use crate::shop::{ITEM, Tiny};

#[test]
fn an_oversized_or_malformed_request_is_refused_when_announced() {
    let tiny = Tiny::new();
    let node = tiny.node("token = 't'");
    for (input, expected) in [
        ("*17\r\n".to_owned(), "at most 15 arguments (limits are lower before AUTH)"),
        ("*2\r\n$4\r\nAUTH\r\n$5000\r\n".to_owned(), "at most 4096 bytes"),
        ("AUTH t\r\n*100002\r\n".to_owned(), "at most 100000 arguments"),
        ("AUTH t\r\n*1\r\n$17000000\r\n".to_owned(), "at most 16777216 bytes"),
        (format!("AUTH t\r\n{}", "a".repeat(70_000)), "at most 65536 bytes"),
        ("*1\r\n".repeat(50_000), "array of bulk strings"),
    ] {
        let mut wire = node.wire();
        wire.send(input);
        assert_has(&wire.rest(), expected);
    }
    let mut wire = node.wire();
    let large = "a".repeat(100_000);
    wire.send(frame(&["AUTH", "t"]) + &frame(&["ECHO", &large]));
    assert_eq!([wire.reply(), wire.reply()], ["+OK", &large]);
}

/// Goes just past each limit on one request, of a node with Redis whose `item` is written behind.
pub(crate) fn exceed_each_limit(node: &Node) {
    let refused = |reply: &str, expected: &str| {
        assert_has(reply, expected);
        assert!(reply.len() < 1000, "{} bytes to say {expected:?}", reply.len());
    };
    let (key, row) = ("1".repeat(3073), format!(r#"{{"name":"{}"}}"#, "a".repeat(1 << 20)));
    for (input, expected) in [
        ("*100002\r\n".to_owned(), "at most 100000 arguments"),
        ("*1\r\n$16777217\r\n".to_owned(), "at most 16777216 bytes"),
        ("a".repeat(65_537), "at most 65536 bytes"),
        (format!("GET item:{key}\r\n"), "3072"),
        (format!("MGET item:1 item:{key}\r\n"), "3072"),
        (format!("DEL item:{key}\r\n"), "3072"),
        (format!("SET item:{key} {{}}\r\n"), "3072"),
        (frame(&["GET", &row]), "unknown cache"),
        (frame(&["HGET", "item:1", &row]), "no column"),
        (frame(&["HSET", "item:1", &row, "1"]), "column"),
        (frame(&["SET", "item:1", &row]), "MiB"),
        (frame(&["SET", "item:1", &format!(r#"{{"name":{}"#, "[".repeat(50_000))]), "JSON"),
        (format!("HMGET item:1{}\r\n", " id".repeat(4097)), "wrong number of arguments"),
        (format!("HSET item:1{}\r\n", " id 1".repeat(4097)), "wrong number of arguments"),
        (format!("CLIENT SETNAME {}\r\n", &key[..1025]), "at most 1024 bytes"),
    ] {
        let mut wire = node.wire();
        wire.send(input);
        refused(&wire.reply(), expected);
    }
    for (line, body, expected) in [
        (format!("GET /v1/rows/item/{key}"), "", "3072"),
        (format!("GET /v1/rows/item?key=1&key={key}"), "", "3072"),
        ("PUT /v1/rows/item/1".to_owned(), row.as_str(), "MiB"),
        ("GET /v1/leaderboards/sales?top=10001".to_owned(), "", "at most 10000"),
        ("GET /v1/leaderboards/sales/ada?around=5000".to_owned(), "", "at most 10000"),
        (format!("GET /v1/leaderboards/{key}"), "", "3072"),
        (format!("PUT /v1/leaderboards/sales/{key}"), r#"{"score":1}"#, "3072"),
        ("PUT /v1/leaderboards/sales/ada".to_owned(), r#"{"score":9007199254740993}"#, "out of range"),
        ("POST /v1/visitors/home".to_owned(), &format!(r#"{{"visitors":["{key}"]}}"#), "3072"),
        ("POST /v1/visitors/home".to_owned(), &format!(r#"{{"{}":1}}"#, "a".repeat(50_000)), "unknown field"),
        ("GET /v1/visitors/home?from=2000-01-01".to_owned(), "", "retention"),
    ] {
        let response = node.request(&line, &[], body);
        assert_eq!(response.status, 400, "{expected}");
        refused(&response.body, expected);
    }
    node.request("POST /v1/visitors/home", &["Content-Length: 16777217"], "").assert_error(413, "16 MiB");
    let long = "a".repeat(65_536);
    assert_eq!(node.request("GET /healthz", &[&format!("Cookie: {long}")], "").status, 431);
    assert!([414, 431].contains(&node.get(&format!("/{long}")).status));
}

#[test]
fn a_request_past_any_limit_gets_a_short_refusal() {
    let (tiny, redis) = (Tiny::new(), Redis::start());
    let config = tiny.config(&format!("redis = {:?}\nredis_timeout = '60s'", redis.url()));
    let node = Node::synced(&format!("{config}write = 'behind'\ndurability = 'memory'"));
    exceed_each_limit(&node);
    let mut wire = Wire::connect(node.http);
    wire.send("POST /v1/visitors/home HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2000000\r\n");
    wire.send(vec![b' '; (16 << 20) + 1]);
    Response::parse(&wire.rest()).assert_error(413, "16 MiB");
    assert_eq!(node.wire().ask("GET item:1"), ITEM);
}

#[test]
fn a_client_that_stalls_is_dropped_and_one_that_idles_is_not() {
    let tiny = Tiny::new();
    let (open, guarded) =
        (tiny.node("client_timeout = '3s'"), tiny.node("client_timeout = '3s'\ntoken = 't'"));
    let (mut idle, mut half_sent, mut stranger) = (open.wire(), open.wire(), guarded.wire());
    let (mut half_head, mut half_body) = (Wire::connect(open.http), Wire::connect(open.http));
    half_sent.send("*2\r\n$3\r\nGET\r\n");
    half_head.send("GET /healthz HTTP/1.1\r\n");
    half_body.send("POST /v1/visitors/home HTTP/1.1\r\nContent-Length: 10\r\n\r\n{");
    assert_has(&half_sent.rest(), "client_timeout");
    assert_has(&stranger.rest(), "client_timeout");
    assert!(!half_head.rest().contains("200 OK"));
    Response::parse(&half_body.rest()).assert_error(408, "client_timeout");
    assert_eq!(idle.ask("PING"), "+PONG");
}

#[test]
fn a_client_that_never_reads_is_dropped_having_cost_little() {
    let tiny = Tiny::new();
    let node = tiny.node("client_timeout = '3s'");
    let mut wire = node.wire();
    wire.ask("GET item:2");
    wire.send("GET item:2\r\n".repeat(5000));
    eventually_blocking("the server to close the connection", || wire.try_send("\r\n").is_err());
    let reads = node.cache_stats("item")["reads"]["memory"].as_u64().unwrap();
    assert!(reads < 100, "{reads} replies of a megabyte were made for a client that read none");
}

#[test]
fn a_client_may_send_a_long_pipeline_before_it_reads() {
    let tiny = Tiny::new();
    let node = tiny.node("");
    let (mut wire, text) = (node.wire(), "a".repeat(4000));
    wire.send(frame(&["ECHO", &text]).repeat(8000));
    assert!((0..8000).all(|_| wire.reply() == text));
}

#[test]
fn a_long_batch_is_served_in_order_up_to_a_limit() {
    let tiny = Tiny::new();
    let node = tiny.node("");
    let mut wire = node.wire();
    let large = wire.ask("GET item:2");
    assert!(large.len() > 1_000_000);
    assert!(wire.ask("MGET item:2 item:1 item:9 item:2") == format!("[{large}, {ITEM}, $-1, {large}]"));
    assert_has(&wire.ask(&format!("MGET {}", "item:2 ".repeat(200))), "would pass 128 MiB");
    node.get(&format!("/v1/rows/item?{}", "key=2&".repeat(200))).assert_error(400, "would pass 128 MiB");
    let keys = (3..3000).chain([1]).map(|id| format!("item:{id}"));
    wire.send(frame(&["MGET".to_owned()].into_iter().chain(keys).collect::<Vec<_>>()));
    assert_eq!(wire.reply(), format!("[{}{ITEM}]", "$-1, ".repeat(2997)));
}

#[test]
fn clients_past_the_limit_are_told_so_until_a_slot_is_free() {
    let tiny = Tiny::new();
    let node = tiny.node("max_connections = 1\nclient_timeout = '5m'");
    let first = (node.wire(), Wire::connect(node.http));
    assert_has(&node.wire().ask("PING"), "max number of clients");
    let refused = node.get("/healthz");
    refused.assert_error(503, "max_connections");
    assert_eq!(refused.header("Retry-After"), Some("1"));
    drop(first);
    eventually_blocking("a slot", || {
        node.wire().ask("PING") == "+PONG" && node.get("/healthz").status == 200
    });
}
