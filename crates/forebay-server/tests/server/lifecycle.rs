//! Warming, readiness, outages and shutdown.

use std::net::TcpStream;

use forebay_server::{Config, Server};
use forebay_testkit::{Proxy, eventually_blocking};

use crate::clients::{Response, Wire, assert_has};
use crate::node::{ANY_PORTS, Node, run};
use crate::shop::{ITEM, KETTLE, LAMP, Shop, Tiny};

const WARM: &str = "warm = 'SELECT id FROM product WHERE id < 73519'";

fn wait_until_ready(node: &Node) {
    eventually_blocking("readiness", || node.get("/readyz").status == 200);
}

#[tokio::test]
async fn a_node_is_ready_once_it_is_warm() {
    let shop = Shop::new().await;
    let proxy = Proxy::start(shop.database.port());
    let gate = proxy.hold_request("id < 73519");
    let node = Node::serve(&(shop.config_at(proxy.port(), "warm_timeout = '5m'") + WARM));
    gate.reached().await;
    node.get("/readyz").assert_error(503, "warmed");
    assert_eq!((node.get("/healthz").status, node.get("/v1/rows/product/1").status), (200, 200));
    gate.open();
    wait_until_ready(&node);
    assert_ne!(node.get("/v1/rows/product/3").source(), "database");
}

#[tokio::test]
async fn slow_warming_holds_readiness_only_until_its_deadline() {
    let shop = Shop::new().await;
    let proxy = Proxy::start(shop.database.port());
    let gate = proxy.hold_request("id < 73519");
    let node = Node::serve(&(shop.config_at(proxy.port(), "warm_timeout = '100ms'") + WARM));
    wait_until_ready(&node);
    gate.open();
    eventually_blocking("warming to end", || node.process.log().contains("loaded the keys of `warm`"));
}

#[tokio::test]
async fn a_wrong_warm_query_stops_the_node() {
    let shop = Shop::new().await;
    let (code, output) =
        run(&[&["serve"], &ANY_PORTS[..]].concat(), &(shop.config() + "warm = 'SELECT colour FROM product'"));
    assert_eq!(code, 2);
    assert_has(&output, "cache \"product\": `warm`");
    assert_has(&output, "colour");
}

#[tokio::test]
async fn a_pinned_key_is_reloaded_with_no_reader() {
    let shop = Shop::new().await;
    let node = Node::synced(&(shop.config() + "pin = 'SELECT 2'"));
    wait_until_ready(&node);
    let before = node.statements("product");
    shop.database.run("UPDATE product SET name = 'new' WHERE id = 2").await;
    eventually_blocking("a reload", || node.statements("product") > before);
    node.sync();
    assert_eq!(node.get("/v1/rows/product/2").json()["name"], "new");
}

#[tokio::test]
async fn the_filter_denies_missing_keys_and_learns_new_ones() {
    let shop = Shop::new().await;
    let node = Node::synced(&(shop.config() + "bloom = true"));
    let mut key = 100;
    eventually_blocking("the filter", || {
        key += 1;
        node.get(&format!("/v1/rows/product/{key}")).source() == "filter"
    });
    shop.database.run(&format!("INSERT INTO product (id) VALUES ({key})")).await;
    node.sync();
    assert_eq!(node.get(&format!("/v1/rows/product/{key}")).json()["id"], key);
}

#[tokio::test]
async fn an_expired_row_is_served_while_it_is_reloaded() {
    let shop = Shop::new().await;
    let node = Node::synced(&(shop.config() + "ttl = '200ms'\nstale_while_revalidate = 'forever'"));
    assert_eq!(node.get("/v1/rows/product/1").source(), "database");
    eventually_blocking("a reload", || {
        let row = node.get("/v1/rows/product/1");
        assert_eq!(row.body, KETTLE);
        assert!(row.source() != "database" || node.cache_stats("product")["in_step"] == false);
        node.statements("product") > 1
    });
}

#[tokio::test]
async fn a_node_stays_ready_through_outages_and_marks_what_is_stale() {
    let shop = Shop::new().await;
    let proxy = Proxy::start(shop.database.port());
    let node = Node::synced(&shop.config_at(proxy.port(), "max_staleness = '1s'\nstale_if_error = '1h'"));
    assert_eq!(node.get("/v1/rows/product/1").body, KETTLE);
    proxy.cut();
    eventually_blocking("a stale row", || node.get("/v1/rows/product/1").source() == "stale");
    let failed = node.get("/v1/rows/product/2");
    assert_eq!((failed.status, failed.header("Retry-After")), (503, Some("1")));
    assert_has(&node.wire().ask("GET product:2"), "-UNAVAILABLE");
    assert_eq!(node.get("/readyz").status, 200);
    proxy.heal();
    shop.redis.kill();
    eventually_blocking("a row without Redis", || node.get("/v1/rows/product/2").body == LAMP);
    assert_eq!(node.get("/readyz").status, 200);
}

#[tokio::test]
async fn a_node_starts_and_warms_while_redis_is_down() {
    let shop = Shop::new().await;
    shop.redis.kill();
    let node = Node::serve(&(shop.config_at(shop.database.port(), "warm_timeout = '5m'") + WARM));
    wait_until_ready(&node);
    assert_ne!(node.get("/v1/rows/product/3").source(), "database");
    let (code, output) = run(&["audit"], &shop.config());
    assert_eq!(code, 2, "{output}");
    assert_has(&output, "Redis");
}

#[tokio::test]
async fn sigterm_lets_requests_under_way_finish() {
    let shop = Shop::new().await;
    // The proxy carries the shared server's binlog too, so the gates wait for words that no test logs.
    let rename = "SET sql_log_bin = 0; UPDATE product SET name = REPLACE(name, 'Kettle', 'Samovar'); \
                  UPDATE brand SET name = 'Tailrace' WHERE id = 2";
    shop.database.run(rename).await;
    let proxy = Proxy::start(shop.database.port());
    let node = Node::synced(&shop.config_at(proxy.port(), ""));
    let gates = [proxy.hold_reply("Samovar"), proxy.hold_reply("Tailrace")];
    let (mut idle, mut resp, mut http) = (node.wire(), node.wire(), Wire::connect(node.http));
    assert_eq!(idle.ask("PING"), "+PONG");
    resp.send("GET product:1\r\nPING\r\n");
    http.send("GET /v1/rows/page/3 HTTP/1.1\r\n\r\n");
    for gate in &gates {
        gate.reached().await;
    }
    node.process.terminate();
    assert_eq!(idle.rest(), "");
    assert!(TcpStream::connect(node.resp).is_err());
    gates.iter().for_each(|gate| gate.open());
    assert_eq!(
        [resp.reply(), resp.reply(), resp.rest()],
        [&KETTLE.replace("Kettle", "Samovar"), "+PONG", ""]
    );
    assert_eq!(Response::parse(&http.rest()).json()["brand"], "Tailrace");
    assert!(node.process.wait().success());
}

#[tokio::test]
async fn the_server_runs_inside_another_program_until_told_to_stop() {
    let tiny = Tiny::new();
    let config = tiny.config("resp = '127.0.0.1:0'\nhttp = 'localhost:0'");
    let server = Server::open(Config::parse(&config, "forebay.toml".as_ref()).unwrap()).await.unwrap();
    let address = server.resp_address();
    let client = tokio::task::spawn_blocking(move || Wire::connect(address).ask("GET item:1"));
    server.run(async { assert_eq!(client.await.unwrap(), ITEM) }).await.unwrap();
}
