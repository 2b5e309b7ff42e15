//! The dashboard, used as an operator would.

use serde_json::json;

use super::browser::Browser;
use crate::node::{ANY_PORTS, Node, forebay};
use crate::shop::Shop;

#[tokio::test]
#[ignore = "tools: needs chromedriver and Chromium"]
async fn the_demo_is_healthy_and_has_traffic_to_show() {
    let node = Node::start(forebay(&["demo"]).args(ANY_PORTS), "");
    let browser = Browser::open(&format!("http://{}/", node.http)).await;
    browser.shows("#notice", "light traffic").await;
    browser.shows("#health", "Healthy").await;
    browser.shows("#spared", "%").await;
    browser.shows("#chart polygon.memory", "").await;
    browser.shows("#caches button", "501").await;
    assert_eq!(browser.texts("#caches th span").await, ["product", "product_page", "reviews"]);
    browser.fill("#key", "42").await;
    browser.click("#read").await;
    browser.shows("#row", r#"{"id":42,"#).await;
    assert_eq!(browser.console().await, json!([]));

    // This is how docs/dashboard.png is made.
    if let Some(path) = std::env::var_os("FOREBAY_TEST_SCREENSHOT") {
        tokio::time::sleep(std::time::Duration::from_secs(60)).await;
        std::fs::write(path, browser.screenshot().await).unwrap();
    }
    node.process.kill();
    browser.shows("#health", "Node not answering").await;
}

#[tokio::test]
#[ignore = "tools: needs chromedriver and Chromium"]
async fn with_a_token_it_shows_markup_as_text_and_tells_of_an_outage() {
    const MARKUP: &str = "<img src=x onerror=f()>/?#&";
    let shop = Shop::new().await;
    shop.database.run(&format!("INSERT INTO brand VALUES (9, '{MARKUP}')")).await;
    let node =
        Node::serve(&shop.config_at(shop.database.port(), "token = 'tö ken'\nalerts.interval = '100ms'"));
    let browser = Browser::open(&format!("http://{}/", node.http)).await;
    browser.shows("#health", "Token needed").await;
    for (token, place, shown) in [("wrong", "#sign-in-hint", "refused"), ("tö ken", "#health", "Healthy")] {
        browser.fill("#token", token).await;
        browser.click("#sign-in button").await;
        browser.shows(place, shown).await;
    }
    browser.console().await;

    browser.fill("#key", MARKUP).await;
    for (button, outcome) in [("#read", "database"), ("#invalidate", "Invalidated"), ("#read", "database")] {
        browser.click(button).await;
        browser.shows("#outcome", outcome).await;
    }
    browser.shows("#row", MARKUP).await;
    let path = format!(
        "GET /v1/rows/brand/{}",
        percent_encoding::utf8_percent_encode(MARKUP, percent_encoding::NON_ALPHANUMERIC)
    );
    forebay_testkit::eventually("a hot key", || async {
        node.request(&path, &["Authorization: Bearer tö ken"], "");
        browser.texts("#caches button").await == [MARKUP]
    })
    .await;
    assert!(browser.texts("main img").await.is_empty());

    for (cache, key, row) in
        [("stock", "eu%3Awest:1", "18446744073709551615"), ("totals", "", r#"[{"products":3}]"#)]
    {
        browser.click(&format!("option[value={cache}]")).await;
        browser.fill("#key", key).await;
        browser.click("#read").await;
        browser.shows("#row", row).await;
    }
    assert_eq!(browser.console().await, json!([]));

    shop.redis.kill();
    browser.shows("#alerts", "RedisUnreachable").await;
    browser.shows("#health", "alert").await;
    shop.redis.restart();
    browser.shows("#health", "Healthy").await;
}
