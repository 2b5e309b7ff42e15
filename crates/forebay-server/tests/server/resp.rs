//! The commands of the Redis protocol.

use std::collections::HashMap;

use redis::Commands;

use crate::clients::{assert_has, frame};
use crate::shop::{ITEM, KETTLE, LAMP, Shop, Tiny};

#[tokio::test]
async fn reads_give_the_same_reply_cold_and_from_memory() {
    let shop = Shop::new().await;
    let node = shop.node();
    let mut wire = node.wire();
    for (command, expected) in [
        ("GET product:1", KETTLE),
        ("get product:9", "$-1"),
        (
            "MGET product:2 cheap:1 product:1 cheap:2",
            &format!(r#"[{LAMP}, $-1, {KETTLE}, {{"id":2,"price":"5.00"}}]"#),
        ),
        ("EXISTS product:1 product:9 product:1 cheap:3", ":3"),
        ("HGET product:1 name", "Kettle \"K\""),
        ("HGET product:9 name", "$-1"),
        ("HGET stock:eu%3Awest:1 count", "18446744073709551615"),
        ("HMGET product:1 price note id", "[19.90, $-1, 1]"),
        ("HMGET product:9 price note", "[$-1, $-1]"),
        ("HGETALL product:1", "[id, 1, name, Kettle \"K\", price, 19.90, brand_id, 1]"),
        ("HGETALL product:9", "[]"),
        ("GET 'brand:weir/side & CO'", r#"{"id":1,"name":"Weir/Side & Co"}"#),
        ("GET of_brand:1", r#"[{"id":2},{"id":1}]"#),
        ("GET of_brand:9", "[]"),
        ("GET page:3", r#"{"id":3,"brand":"Penstock"}"#),
        ("GET totals", r#"[{"products":3}]"#),
    ] {
        assert_eq!(wire.ask("FB.CLEAR product"), "+OK");
        assert_eq!([wire.ask(command), wire.ask(command)], [expected; 2], "{command}");
    }
}

#[test]
fn each_key_of_a_long_reply_is_in_its_place_and_counted_once() {
    let tiny = Tiny::new();
    let node = tiny.node("");
    let mut wire = node.wire();
    let rows = ["item:1", "item:2", "item:3"].map(|key| (key, wire.ask(&format!("GET {key}"))));
    let (keys, rows): (Vec<_>, Vec<_>) =
        (0..100).map(|place| rows[if place == 50 { 1 } else { place % 2 * 2 }].clone()).unzip();
    assert!(wire.ask(&format!("MGET {}", keys.join(" "))) == format!("[{}]", rows.join(", ")));
    let reads = node.cache_stats("item")["reads"].take();
    assert_eq!(reads.as_object().unwrap().values().filter_map(|count| count.as_u64()).sum::<u64>(), 103);
}

#[tokio::test]
async fn a_bad_request_gets_one_error_and_the_connection_goes_on() {
    let shop = Shop::new().await;
    let node = shop.node();
    let mut wire = node.wire();
    for (command, expected) in [
        ("GET film:1", "-ERR unknown cache \"film\": this server has brand, cheap"),
        ("GET product", "product:KEY"),
        ("GET totals:1", "no keys"),
        ("GET product:1abc", "1abc"),
        (r#"GET "brand:\xff""#, "not UTF-8"),
        (r#"GET "product:1\r\n+OK""#, "-ERR"),
        (r#""a\r\n+OK""#, "-ERR unknown command"),
        (&format!("GET brand:{}", "a".repeat(4000)), "3072"),
        ("GET stock:eu:west:1", "%3A"),
        ("GET", "wrong number of arguments for 'get'"),
        ("MGET product:1 product:x product:2", "-ERR"),
        ("MGET product:1 film:1", "-ERR unknown cache"),
        ("HGET product:1 colour", "no column \"colour\": this cache has id, name"),
        ("HGET product:3 colour", "no column \"colour\""),
        ("HGETALL of_brand:1", "-WRONGTYPE"),
        ("DEL product:x", "-ERR"),
        ("FB.CLEAR film", "unknown cache"),
        ("SET product:1 {}", "read-only"),
        ("HSET product:1 name a", "read-only"),
        ("HINCRBY product:1 id 1", "read-only"),
        ("FB.DELETE product:1", "read-only"),
        ("FLUSHALL", "not a general Redis"),
        ("MULTI", "without a transaction"),
        ("CLIENT TRACKING on", "unknown subcommand"),
        ("SELECT 1", "only database 0"),
        ("HELLO 4", "-NOPROTO"),
        ("HELLO 3 AUTH a", "syntax"),
        ("AUTH secret", "has no token"),
    ] {
        let reply = wire.ask(command);
        assert!(reply.starts_with('-'), "{command}: {reply}");
        assert_has(&reply, expected);
        assert_eq!(wire.ask("GET product:1"), KETTLE, "after {command}");
    }
}

#[tokio::test]
async fn invalidations_are_barriers_in_a_pipeline() {
    let shop = Shop::new().await;
    let node = shop.node();
    let mut wire = node.wire();
    for (name, command, reply) in [
        ("a", "DEL product:2 cheap:2", ":2"),
        ("b", "UNLINK product:2", ":1"),
        ("c", "FB.CLEAR product", "+OK"),
    ] {
        let old = wire.ask("HGET product:2 name");
        shop.database
            .run(&format!("SET sql_log_bin = 0; UPDATE product SET name = '{name}' WHERE id = 2"))
            .await;
        wire.send(format!("HGET product:2 name\r\n{command}\r\nHGET product:2 name\r\nFB.FLUSH\r\n"));
        assert_eq!([wire.reply(), wire.reply(), wire.reply(), wire.reply()], [&old, reply, name, "+OK"]);
    }
    assert_eq!(shop.database.query::<u32>("SELECT COUNT(*) FROM product").await, [3]);
}

#[tokio::test]
async fn pipelined_misses_share_statements_and_keep_their_order() {
    let shop = Shop::new().await;
    shop.add_products(300).await;
    let node = shop.node();
    let mut wire = node.wire();
    assert_eq!(wire.ask("GET product:1"), KETTLE);
    let (mut requests, mut expected) = (String::new(), Vec::new());
    for id in 1000..1300 {
        requests += &format!("HGET product:{id} id\r\nGET product:1\r\n");
        expected.extend([id.to_string(), KETTLE.to_owned()]);
    }
    wire.send(requests + "MGET product:1 product:x\r\nGET product:8\r\nHELLO 3\r\nGET product:9\r\n");
    assert_eq!(expected.iter().map(|_| wire.reply()).collect::<Vec<_>>(), expected);
    assert_has(&wire.reply(), "-ERR");
    assert_eq!(wire.reply(), "$-1");
    assert_has(&wire.reply(), "proto, :3");
    assert_eq!(wire.reply(), "_");
    assert!(node.statements("product") < 100, "{}", node.cache_stats("product"));
}

#[test]
fn answers_the_handshakes_of_stock_clients() {
    let tiny = Tiny::new();
    let node = tiny.node("");
    let mut wire = node.wire();
    for (command, expected) in [
        ("PING", "+PONG"),
        ("PING hi", "hi"),
        ("ECHO ''", ""),
        ("SELECT 0", "+OK"),
        ("CLIENT SETINFO LIB-NAME jedis", "+OK"),
        ("CLIENT GETNAME", "$-1"),
        ("client setname shop", "+OK"),
        ("CLIENT GETNAME", "shop"),
        ("CLIENT ID", ":1"),
        ("COMMAND", "[]"),
        (
            "HELLO",
            "[server, forebay, version, 7.0.0, proto, :2, id, :1, mode, standalone, role, master, modules, []]",
        ),
        (
            "HELLO 3 SETNAME a",
            "{server, forebay, version, 7.0.0, proto, :3, id, :1, mode, standalone, role, master, modules, []}",
        ),
        ("COMMAND DOCS", "{}"),
        ("HGETALL item:1", "{id, 1, name, one}"),
        ("MGET item:9 item:1", &format!("[_, {ITEM}]")),
    ] {
        assert_eq!(wire.ask(command), expected, "{command}");
    }
    assert_has(&wire.ask("COMMAND LIST"), "fb.sync");
    assert_has(&wire.ask("INFO"), "\r\nloading:0\r\n");
    for byte in frame(&["GET", "item:1"]).bytes() {
        wire.send([byte]);
    }
    assert_eq!(wire.reply(), ITEM);
    wire.send("\r\nQUIT\r\nPING\r\n");
    assert_eq!(wire.rest(), "+OK\r\n");
}

#[test]
fn serves_a_stock_client_in_both_protocols() {
    let tiny = Tiny::new();
    let node = tiny.node("token = 'secret'");
    for protocol in ["resp2", "resp3"] {
        let url = format!("redis://:secret@{}/0?protocol={protocol}", node.resp);
        let mut client = redis::Client::open(url).unwrap().get_connection().unwrap();
        let rows: Vec<Option<String>> = client.mget(&["item:1", "item:9"]).unwrap();
        assert_eq!(rows, [Some(ITEM.to_owned()), None]);
        let columns: HashMap<String, String> = client.hgetall("item:1").unwrap();
        assert_eq!(columns["name"], "one");
    }
}
