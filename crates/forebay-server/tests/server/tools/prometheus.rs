//! What Prometheus's own checker says of the metrics, the rules and the manual's scrape config.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::docs::{blocks, repository, repository_file};
use crate::monitoring::node_with_every_metric;
use crate::shop::Shop;

fn promtool(folder: &Path, arguments: &[&str], input: Stdio) {
    let output = Command::new("promtool").args(arguments).current_dir(folder).stdin(input).output();
    let output = output.expect("promtool is on PATH");
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
#[ignore = "tools: needs promtool"]
async fn promtool_accepts_the_metrics_the_rules_and_the_scrape_config() {
    let shop = Shop::new().await;
    let node = node_with_every_metric(&shop);
    let (folder, shipped) = (node.process.directory(), repository().join("packaging/prometheus"));
    fs::write(folder.join("metrics"), node.get("/metrics").body).unwrap();
    promtool(folder, &["check", "metrics"], File::open(folder.join("metrics")).unwrap().into());

    promtool(&shipped, &["test", "rules", "rules-test.yml"], Stdio::null());
    fs::copy(shipped.join("rules.yml"), folder.join("rules.yml")).unwrap();
    fs::write(folder.join("forebay-token"), "t").unwrap();
    fs::write(folder.join("prometheus.yml"), &blocks(&repository_file("docs/monitoring.md"), "yaml")[0])
        .unwrap();
    promtool(folder, &["check", "config", "prometheus.yml"], Stdio::null());
}
