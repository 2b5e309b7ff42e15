//! Tokens, and what keeps web pages out.

use crate::clients::assert_has;
use crate::node::{ANY_PORTS, Node, forebay, run};
use crate::shop::{ITEM, Tiny};

const TOKENS: &str = "token = 'full-73519'\nread_token = 'read-73519'";

#[test]
fn the_redis_port_gives_each_token_its_rights() {
    let tiny = Tiny::new();
    let node = tiny.node(TOKENS);
    let mut wire = node.wire();
    for (command, expected) in [
        ("GET item:1", "-NOAUTH"),
        ("INFO", "-NOAUTH"),
        ("FLUSHALL", "-NOAUTH"),
        ("HELLO 3", "-NOAUTH"),
        ("AUTH full-7351", "-WRONGPASS"),
        ("AUTH full-735190", "-WRONGPASS"),
        ("AUTH ''", "-WRONGPASS"),
        ("HELLO 3 AUTH full-73519 wrong", "-WRONGPASS"),
        ("GET item:1", "-NOAUTH"),
        ("AUTH read-73519", "+OK"),
        ("GET item:1", ITEM),
        ("FB.SYNC", "+OK"),
        ("DEL item:1", "-NOPERM"),
        ("FB.CLEAR item", "-NOPERM"),
        ("SET item:1 {}", "-NOPERM"),
        ("HELLO 3 AUTH default full-73519", "{server"),
        ("DEL item:1", ":1"),
    ] {
        let reply = wire.ask(command);
        assert!(reply.starts_with(expected) && !reply.contains("7351"), "{command}: {reply}");
    }
    assert!(!node.process.log().contains("-73519"));
}

#[test]
fn http_gives_each_token_its_rights() {
    let tiny = Tiny::new();
    let node = tiny.node(TOKENS);
    for (line, statuses) in [
        ("GET /healthz", [200, 200, 200, 200]),
        ("GET /v1/rows/item/1", [401, 401, 200, 200]),
        ("GET /v1/stats", [401, 401, 200, 200]),
        ("GET /elsewhere", [401, 401, 404, 404]),
        ("POST /v1/sync", [401, 401, 204, 204]),
        ("DELETE /v1/caches/item", [401, 401, 403, 204]),
    ] {
        let credentials = [
            "Accept: */*",
            "Authorization: Bearer full",
            "Authorization: bearer read-73519",
            "Authorization: Bearer full-73519",
        ];
        assert_eq!(credentials.map(|header| node.request(line, &[header], "").status), statuses, "{line}");
    }
    assert_eq!(node.get("/v1/stats").header("WWW-Authenticate"), Some("Bearer"));
    assert_eq!(node.get("/readyz").status, 200);
    let by_name = ["Host: cache.internal", "Authorization: Bearer read-73519"];
    assert_eq!(node.request("GET /v1/rows/item/1", &by_name, "").body, ITEM);
}

#[test]
fn going_beyond_loopback_needs_a_token() {
    let tiny = Tiny::new();
    for (resp, http) in [("0.0.0.0:0", "127.0.0.1:0"), ("127.0.0.1:0", "[::]:0")] {
        let (code, output) = run(&["serve"], &tiny.config(&format!("resp = {resp:?}\nhttp = {http:?}")));
        assert_eq!(code, 2);
        assert_has(&output, "is beyond loopback, and needs a token");
    }
    let node = Node::start(forebay(&["serve"]).args(ANY_PORTS).env("FOREBAY_TOKEN", "t"), &tiny.config(""));
    assert_has(&node.wire().ask("PING"), "-NOAUTH");
}

#[test]
fn a_web_page_gets_nothing_over_http() {
    let tiny = Tiny::new();
    let node = tiny.node("");
    node.sync();
    let own_origin = format!("Origin: http://{}", node.http);
    let allowed: [&[&str]; 5] = [
        &[],
        &["Host: LocalHost:8380"],
        &["Host: [::1]:8380"],
        &["Sec-Fetch-Site: none"],
        &["Sec-Fetch-Site: same-origin", &own_origin],
    ];
    for headers in allowed {
        assert_eq!(node.request("GET /v1/rows/item/1", headers, "").body, ITEM, "{headers:?}");
    }
    let statements = node.statements("item");
    let refused: [&[&str]; 9] = [
        &["Host: page.example"],
        &["Host: page.example:8380", "Origin: http://page.example:8380", "Sec-Fetch-Site: same-origin"],
        &["Host: 127.0.0.1.page.example"],
        &["Host: 0.0.0.0:8380"],
        &["Origin: https://page.example"],
        &["Origin: null"],
        &["Origin: http://127.0.0.1:1"],
        &["Sec-Fetch-Site: cross-site"],
        &["Sec-Fetch-Site: same-site"],
    ];
    for headers in refused {
        for line in
            ["GET /v1/rows/item/1", "DELETE /v1/caches/item", "OPTIONS /v1/caches/item", "GET /healthz"]
        {
            let response = node.request(line, headers, "");
            assert_eq!(
                (response.status, response.header("Access-Control-Allow-Origin")),
                (403, None),
                "{headers:?}"
            );
        }
    }
    assert_eq!(node.get("/v1/rows/item/1").body, ITEM);
    assert_eq!(node.statements("item"), statements, "the cache was cleared");
}

#[test]
fn a_web_page_runs_nothing_on_the_redis_port() {
    let tiny = Tiny::new();
    let node = tiny.node("");
    for opening in
        ["POST / HTTP/1.1\r\nHost: a\r\n\r\n", "GET /'a HTTP/1.1\r\n", "\x16\x03\x01\x02\r\n", "\0\x03\r\n"]
    {
        let mut wire = node.wire();
        wire.send(format!("{opening}PING\r\nFB.CLEAR item\r\n"));
        let replies = wire.rest();
        assert!(replies.starts_with("-ERR Protocol error") && replies.lines().count() == 1, "{replies}");
    }
}
