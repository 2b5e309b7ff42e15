//! The demo, followed as a newcomer would: by pasting the commands that it prints.

use std::path::Path;
use std::process::Command;

use forebay_testkit::eventually_blocking;

use crate::clients::assert_has;
use crate::node::{ANY_PORTS, Node, forebay};

#[test]
fn the_printed_tour_works_and_the_cache_follows_another_process() {
    let node =
        Node::start(forebay(&["demo"]).args(ANY_PORTS).env("FOREBAY_DATABASE", "sqlite:not-this.db"), "");
    eventually_blocking("the tour", || node.process.log().contains("Ctrl-C"));
    let tour = node.process.log();
    let paste = |part: &str| {
        let line = tour.lines().find(|line| line.starts_with("  ") && line.contains(part)).unwrap();
        let output = Command::new("sh").args(["-c", line]).env("no_proxy", "*").output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    assert_has(&paste("/product/42"), "forebay-source: database");
    eventually_blocking("a hit", || paste("/product/42").contains("forebay-source: memory"));
    assert_has(&paste("/reviews/42"), r#""product_id":42"#);
    assert_has(&paste("/product_page/42"), r#""brand":"#);
    assert_eq!(paste("demo sql"), "Rows changed: 1\n");
    eventually_blocking("the new price", || paste("/product_page/42").contains(r#""price":9.99"#));
    assert_has(&node.wire().ask("GET product:42"), r#""price":9.99"#);

    let config = tour.split_once("config is in ").unwrap().1.split_once(". Ctrl-C").unwrap().0;
    assert!(Path::new(config).exists());
    node.process.terminate();
    assert!(node.process.wait().success());
    assert!(!Path::new(config).parent().unwrap().exists());
}
