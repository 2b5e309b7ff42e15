//! `client_memory`: what all clients together can make a node hold.

use forebay_testkit::eventually_blocking;

use crate::clients::{Response, Wire, assert_has, frame};
use crate::node::Node;
use crate::shop::{ITEM, Tiny};

const MIB: usize = 1 << 20;
const NO_ROOM: &str = "raise client_memory";

/// With these times only the budget ends a connection, and a row that was read stays in memory.
fn node(tiny: &Tiny, client_memory: &str) -> Node {
    let config = tiny
        .config(&format!("client_memory = '{client_memory}'\nclient_timeout = '1h'\nmax_staleness = '10m'"));
    Node::synced(&format!("{config}write = 'through'"))
}

fn until_held(node: &Node, holds: impl Fn(usize) -> bool) {
    eventually_blocking("what clients hold", || holds(node.metric("client_memory_bytes") as usize));
}

/// Half a request or an unread reply, in either protocol.
#[derive(Clone, Copy)]
pub(crate) enum Stall {
    Request,
    Rows,
    Columns,
    Body,
    Response,
}

impl Stall {
    pub(crate) const ALL: [Self; 5] = [Self::Request, Self::Rows, Self::Columns, Self::Body, Self::Response];

    /// A client that keeps about `megabytes` waiting. `item:2` must have one.
    pub(crate) fn begin(self, node: &Node, megabytes: usize) -> Wire {
        let part = || "a".repeat(megabytes * 1_000_000);
        let (address, request) = match self {
            Self::Request => (node.resp, format!("*2\r\n$4\r\nECHO\r\n$16000000\r\n{}", part())),
            Self::Rows => (node.resp, format!("MGET {}\r\n", "item:2 ".repeat(megabytes))),
            Self::Columns => (node.resp, format!("{}\r\n", columns(megabytes))),
            Self::Body => (
                node.http,
                format!("PUT /v1/rows/item/1 HTTP/1.1\r\nContent-Length: 16000000\r\n\r\n{}", part()),
            ),
            Self::Response => {
                (node.http, format!("GET /v1/rows/item?{} HTTP/1.1\r\n\r\n", "key=2&".repeat(megabytes)))
            }
        };
        let mut wire = Wire::connect(address);
        // It may be refused before all is sent.
        if wire.try_send(request).is_ok() && !matches!(self, Self::Request | Self::Body) {
            wire.wait_for_reply();
        }
        wire
    }
}

fn columns(megabytes: usize) -> String {
    format!("HMGET item:2 {}", "name ".repeat(megabytes))
}

#[test]
fn what_one_client_holds_is_refused_to_others_until_it_leaves() {
    let tiny = Tiny::new();
    let node = node(&tiny, "24MiB");
    let mut wire = node.wire();
    wire.ask("GET item:2");
    for stall in Stall::ALL {
        until_held(&node, |bytes| bytes == 0);
        let _staller = stall.begin(&node, 14);
        until_held(&node, |bytes| bytes > 13 * MIB);
        assert_has(&wire.ask(&columns(14)), "-OVERLOADED");
        assert_eq!(wire.ask("GET item:1"), ITEM);
    }
    until_held(&node, |bytes| bytes == 0);
    assert!(wire.ask(&columns(14)).len() > 14_000_000);
    until_held(&node, |bytes| bytes == 0);
}

#[test]
fn a_client_that_stalls_in_a_crowded_budget_is_dropped() {
    let tiny = Tiny::new();
    let check = |stall: Stall| {
        let node = node(&tiny, "16MiB");
        node.wire().ask("GET item:2");
        let mut staller = stall.begin(&node, 13);
        eventually_blocking("a refusal", || node.metric("client_memory_refusals_total") > 0.0);
        assert!(staller.rest().len() < 13_000_000);
        until_held(&node, |bytes| bytes == 0);
    };
    std::thread::scope(|scope| Stall::ALL.map(|stall| scope.spawn(move || check(stall))).map(drop));
}

#[test]
fn with_no_room_at_all_small_requests_work_and_large_ones_change_nothing() {
    let tiny = Tiny::new();
    let node = node(&tiny, "1B");
    let (mut wire, large) = (node.wire(), format!(r#"{{"name":"{}"}}"#, "a".repeat(200_000)));
    wire.send("GET item:1\r\n".repeat(5000));
    assert!((0..5000).all(|_| wire.reply() == ITEM));
    let missing: String = (3..2003).map(|id| format!("GET item:{id}\r\n")).collect();
    wire.send(missing);
    assert!((0..2000).all(|_| wire.reply() == "$-1"));

    // The first is refused as it is loaded, and the others as they are copied from memory.
    for command in ["GET item:2", "GET item:2", "HGETALL item:2", "MGET item:1 item:2"] {
        assert_has(&wire.ask(command), NO_ROOM);
    }
    wire.send(frame(&["SET", "item:1", &large]));
    assert_has(&wire.rest(), NO_ROOM);
    node.get("/v1/rows/item/2").assert_error(503, NO_ROOM);
    node.get("/v1/rows/item?key=2&key=2").assert_error(503, NO_ROOM);
    node.request("PUT /v1/rows/item/1", &[], &large).assert_error(503, NO_ROOM);
    assert_eq!(node.get("/v1/rows/item/1").body, ITEM);
}

#[test]
fn a_write_is_not_reported_as_failed_for_the_size_of_its_row() {
    let tiny = Tiny::new();
    tiny.run("ALTER TABLE item ADD stock INTEGER");
    let node = node(&tiny, "1B");
    assert_eq!(node.request("PATCH /v1/rows/item/2", &[], r#"{"stock":5}"#).status, 204);
}

#[test]
fn a_pipeline_of_large_rows_passes_through_a_budget_that_is_far_smaller() {
    let tiny = Tiny::new();
    // With no memory for entries, every read is a miss.
    let node = tiny.node("client_memory = '16MiB'\nmemory = '64KiB'");
    let mut wire = node.wire();
    let row = wire.ask("GET item:2");
    wire.send("GET item:2\r\n".repeat(30));
    assert!((0..30).all(|_| wire.reply() == row));
    let mut http = Wire::connect(node.http);
    http.send("GET /v1/rows/item/2 HTTP/1.1\r\nConnection: close\r\n\r\n");
    let response = Response::parse(&http.rest());
    assert!(response.header("Content-Length") == Some(&row.len().to_string()) && response.body == row);
}
