//! `serve`, `audit` and `warm` from the command line.

use std::net::TcpListener;

use forebay_testkit::free_port;

use crate::clients::assert_has;
use crate::node::{ANY_PORTS, Node, forebay, run};
use crate::shop::{ITEM, KETTLE, Shop, Tiny};

#[tokio::test]
async fn serves_tables_with_no_config_file() {
    let shop = Shop::new().await;
    let mut command =
        forebay(&["serve", "--table", "product", "--table", "stock", "--redis", &shop.redis.url()]);
    let node = Node::start(command.args(ANY_PORTS).env("FOREBAY_DATABASE", shop.database.url()), "not TOML");
    assert_eq!(node.wire().ask("MGET product:1 stock:a:1"), format!("[{KETTLE}, $-1]"));
    assert_eq!(node.get("/v1/stats").json()["has_redis"], true);
}

#[test]
fn a_flag_wins_over_the_environment_and_the_file() {
    let tiny = Tiny::new();
    let mut command = forebay(&["serve", "--database", &tiny.url()]);
    command.args(ANY_PORTS).env("FOREBAY_DATABASE", "sqlite:none.db");
    let node = Node::start(&command, "database = 'sqlite:nor.db'\n[cache.item]");
    assert_eq!(node.wire().ask("GET item:1"), ITEM);
}

#[tokio::test]
async fn a_failed_start_names_the_cause_and_no_password() {
    let shop = Shop::new().await;
    let at = |port| format!("database = 'mysql://root:pw73519@127.0.0.1:{port}/shop'\n[cache.product]");
    let good = format!("database = {:?}\n", shop.database.url());
    let serve = [&["serve"], &ANY_PORTS[..]].concat();
    for (arguments, config, expected) in [
        (&serve[..], at(free_port()), "forebay.toml, line 1: "),
        (&serve, at(shop.database.port()), "denied"),
        (&serve, format!("{good}redis = 'redos://:pw73519@127.0.0.1'\n[cache.product]"), "redis://"),
        (&serve, format!("{good}\n[cache.film]"), "line 3: cache \"film\""),
        (&serve, format!("{good}[cache.product]\ncolumns = 'colour'"), "colour"),
        (&serve, format!("{good}[cache.now]\nquery = 'SELECT id, NOW() AS at FROM product'"), "NOW"),
        (&["serve", "--config", "other.toml"], String::new(), "cannot read other.toml"),
        (&["serve", "mysql://app:pw73519@127.0.0.1/shop"], String::new(), "unexpected argument"),
        (&["audit"], format!("{good}[cache.product]"), "set `redis`"),
        (&["warm", "film"], shop.config(), "unknown cache"),
    ] {
        let (code, output) = run(arguments, &config);
        assert!(code == 2 && !output.contains("pw73519"), "{code}: {output}");
        assert_has(&output, expected);
    }
}

#[test]
fn a_busy_port_is_named_with_the_flag_that_changes_it() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let (code, output) = run(&["demo", "--resp", "127.0.0.1:0", "--http", &address], "");
    assert_eq!(code, 2);
    assert_has(&output, &format!("cannot listen on {address}: the port is in use"));
    assert_has(&output, "another address with --http");
}

#[test]
fn prints_its_version() {
    assert_eq!(run(&["--version"], ""), (0, format!("forebay {}\n", env!("CARGO_PKG_VERSION"))));
}

#[tokio::test]
async fn audit_finds_and_repairs_a_change_that_the_binlog_lacks() {
    let shop = Shop::new().await;
    let node = shop.node();
    assert_eq!(node.wire().ask("EXISTS product:1 product:2 product:3 product:4"), ":3");
    let (code, output) = run(&["audit"], &shop.config());
    assert_eq!(code, 0, "{output}");
    assert_has(&output, "product: 4 checked, 0 differed");

    shop.database.run("SET sql_log_bin = 0; UPDATE product SET name = 'new' WHERE id = 2; INSERT INTO product (id) VALUES (4)").await;
    node.sync();
    assert_eq!(node.wire().ask("HGET product:2 name"), "Lampe à huile");
    let (code, output) = run(&["audit"], &shop.config());
    assert_eq!(code, 1, "{output}");
    for line in ["repaired product:2\n", "repaired product:4\n", "product: 4 checked, 2 differed"] {
        assert_has(&output, line);
    }
    node.sync();
    assert_eq!([node.wire().ask("HGET product:2 name"), node.wire().ask("EXISTS product:4")], ["new", ":1"]);
    assert_eq!(run(&["audit", "product"], &shop.config()).0, 0);
}

#[tokio::test]
async fn warm_fills_redis_for_a_node_that_starts_later() {
    let shop = Shop::new().await;
    shop.add_products(2000).await;
    for (cache, line) in [("product", "product: 2003 keys loaded"), ("totals", "totals: 1 keys loaded")] {
        let (code, output) = run(&["warm", cache], &shop.config());
        assert_eq!(code, 0, "{output}");
        assert_has(&output, line);
    }
    let node = shop.node();
    for path in ["product?key=1&key=1500&key=2999", "totals"] {
        assert_eq!(node.get(&format!("/v1/rows/{path}")).source(), "redis");
    }
}
