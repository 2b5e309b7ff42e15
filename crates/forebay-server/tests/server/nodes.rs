//! Two nodes that share a Redis.

use forebay_testkit::eventually_blocking;

use crate::shop::{KETTLE, Shop};

#[tokio::test]
async fn what_one_node_loads_the_other_finds_and_can_invalidate() {
    let shop = Shop::new().await;
    let (first, second) = (shop.node(), shop.node());
    let (loaded, shared) = (first.get("/v1/rows/product/1"), second.get("/v1/rows/product/1"));
    assert_eq!((loaded.source(), shared.source(), shared.body.as_str()), ("database", "redis", KETTLE));
    assert_eq!(loaded.header("ETag"), shared.header("ETag"));
    shop.database.run("SET sql_log_bin = 0; UPDATE product SET name = 'new' WHERE id = 1").await;
    assert_eq!(second.wire().ask("DEL product:1"), ":1");
    eventually_blocking("the other node", || first.wire().ask("HGET product:1 name") == "new");
}

#[tokio::test]
async fn a_pipelined_sync_shows_a_plain_sql_write_in_every_kind_of_cache() {
    let shop = Shop::new().await;
    let nodes = [shop.node(), shop.node()];
    for (sql, key, expected) in [
        ("UPDATE product SET price = 1 WHERE id = 1", "cheap:1", r#"{"id":1,"price":"1.00"}"#),
        ("INSERT INTO product (id, brand_id) VALUES (4, 1)", "of_brand:1", r#"[{"id":4},{"id":2}]"#),
        ("UPDATE product SET brand_id = 2 WHERE id = 1", "page:1", r#"{"id":1,"brand":"Penstock"}"#),
        ("UPDATE brand SET name = 'Sluice' WHERE id = 2", "page:3", r#"{"id":3,"brand":"Sluice"}"#),
        ("DELETE FROM brand WHERE id = 2", "brand:SLUICE", "$-1"),
        ("TRUNCATE product", "totals", r#"[{"products":0}]"#),
    ] {
        let mut wires = nodes.each_ref().map(|node| node.wire());
        wires.iter_mut().for_each(|wire| assert_ne!(wire.ask(&format!("GET {key}")), expected));
        shop.database.run(sql).await;
        for wire in &mut wires {
            wire.send(format!("FB.SYNC\r\nGET {key}\r\n"));
            assert_eq!([wire.reply(), wire.reply()], ["+OK", expected], "{sql}");
        }
    }
}
