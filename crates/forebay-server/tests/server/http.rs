//! The HTTP routes for rows.

use crate::shop::{KETTLE, LAMP, Shop};

#[tokio::test]
async fn serves_rows_lists_and_queries_and_says_from_where() {
    let shop = Shop::new().await;
    let node = shop.node();
    for (path, expected) in [
        ("product/1", KETTLE),
        ("product?key=2&key=9&key=1&key=2", &format!("[{LAMP},null,{KETTLE},{LAMP}]")),
        ("product?key=8", "[null]"),
        ("brand/Weir%2FSide%20&%20Co", r#"{"id":1,"name":"Weir/Side & Co"}"#),
        (
            "brand?key=penstock&key=Weir/Side+%26+Co",
            r#"[{"id":2,"name":"Penstock"},{"id":1,"name":"Weir/Side & Co"}]"#,
        ),
        ("stock/eu%253Awest:1", r#"{"shop":"eu:west","product_id":1,"count":18446744073709551615}"#),
        ("of_brand/9", "[]"),
        ("totals", r#"[{"products":3}]"#),
    ] {
        let [cold, warm] = [(); 2].map(|()| node.get(&format!("/v1/rows/{path}")));
        assert_eq!((cold.status, cold.body.as_str(), cold.source()), (200, expected, "database"), "{path}");
        assert_eq!((warm.status, warm.body.as_str()), (200, expected), "{path}");
        assert_ne!(warm.source(), "database", "{path}");
        assert_eq!(warm.header("Content-Type"), Some("application/json"));
    }
    let missing = node.get("/v1/rows/cheap/1");
    missing.assert_error(404, "no row");
    assert_eq!(missing.source(), "database");
    let head = node.request("HEAD /v1/rows/product/1", &[], "");
    assert_eq!((head.status, head.body.as_str()), (200, ""));
}

#[tokio::test]
async fn a_large_row_comes_with_its_length() {
    let shop = Shop::new().await;
    let create = "CREATE TABLE page (id INT PRIMARY KEY, body MEDIUMTEXT)";
    shop.database.run(&format!("{create}; INSERT INTO page VALUES (1, REPEAT('x', 1000000))")).await;
    let config = format!("database = {:?}\norigin.timeout = \"60s\"\n[cache.page]", shop.database.url());
    let node = crate::node::Node::synced(&config);
    for response in [(); 2].map(|()| node.get("/v1/rows/page/1")) {
        assert_eq!((response.header("Content-Length"), response.body.len()), (Some("1000018"), 1_000_018));
    }
}

#[tokio::test]
async fn an_etag_holds_until_the_row_changes_and_no_cache_sees_that_at_once() {
    let shop = Shop::new().await;
    let node = shop.node();
    for (round, path) in ["/v1/rows/product/2", "/v1/rows/product?key=1&key=2"].into_iter().enumerate() {
        let tag = node.get(path).header("ETag").unwrap().to_owned();
        let headers = [&format!("If-None-Match: \"other\", W/{tag}"), "Cache-Control: max-age=0, No-Cache"];
        let same = node.request(&format!("GET {path}"), &headers, "");
        assert_eq!((same.status, same.body.as_str(), same.header("ETag")), (304, "", Some(tag.as_str())));
        shop.database.run(&format!("UPDATE product SET name = 'round {round}' WHERE id = 2")).await;
        let changed = node.request(&format!("GET {path}"), &headers, "");
        assert_eq!(changed.status, 200);
        assert!(changed.body.contains(&format!("round {round}")) && changed.header("ETag") != Some(&tag));
    }
}

#[tokio::test]
async fn invalidates_a_key_or_a_whole_cache() {
    let shop = Shop::new().await;
    let node = shop.node();
    let sources =
        || ["1", "2"].map(|key| node.get(&format!("/v1/rows/product/{key}")).source() == "database");
    assert_eq!(sources(), [true, true]);
    assert_eq!(node.request("DELETE /v1/caches/product/2", &[], "").status, 204);
    assert_eq!(sources(), [false, true]);
    assert_eq!(node.request("DELETE /v1/caches/product", &[], "").status, 204);
    assert_eq!(sources(), [true, true]);
    assert_eq!(node.request("POST /v1/flush", &[], "").status, 204);
}

#[tokio::test]
async fn every_error_is_json_and_none_looks_like_a_missing_row() {
    let shop = Shop::new().await;
    let node = shop.node();
    for (line, status, part) in [
        ("GET /v1/rows/film/1", 400, "unknown cache"),
        ("GET /v1/rows/product/1abc", 400, "1abc"),
        ("GET /v1/rows/product?key=1&key=x", 400, "\"x\""),
        ("GET /v1/rows/product", 400, "a key is needed"),
        ("GET /v1/rows/product?keys=1,2", 400, "?key=1&key=2"),
        ("GET /v1/rows/brand/%ff", 400, "UTF-8"),
        ("GET /v1/rows/brand?key=%ff", 400, "UTF-8"),
        ("GET /v1/rows/totals/1", 400, "no keys"),
        ("DELETE /v1/caches/film", 400, "unknown cache"),
        ("DELETE /v1/caches/product/x", 400, "\"x\""),
        ("PUT /v1/rows/product/1", 403, "read-only"),
        ("PATCH /v1/rows/product/1", 403, "read-only"),
        ("DELETE /v1/rows/product/1", 403, "read-only"),
        ("POST /v1/rows/product/1/increment", 403, "read-only"),
        ("GET /v1/rows/brand/Weir/Side", 400, "%2F"),
        ("GET /v2/nothing", 404, "no route"),
        ("DELETE /v1/caches/product/", 404, "no route"),
        ("GET /v1/sync", 405, "GET"),
        ("DELETE /v1/visitors/home", 405, "DELETE"),
    ] {
        let response = node.request(line, &[], "");
        response.assert_error(status, part);
        assert_eq!(response.header("Forebay-Source"), None);
    }
}
