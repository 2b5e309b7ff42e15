//! Metrics, the OpenAPI description, the dashboard's files, and logs.

use std::collections::BTreeSet;

use forebay_testkit::eventually_blocking;
use serde_json::Value;

use crate::clients::assert_has;
use crate::docs::repository_file;
use crate::node::{ANY_PORTS, Node, forebay, run};
use crate::shop::{Shop, Tiny};

/// A node with everything that has metrics, and an alert that fires. Its namespace needs escaping in a label.
pub(crate) fn node_with_every_metric(shop: &Shop) -> Node {
    let settings = "namespace = 'a\"b\\c'\nalerts = { interval = '100ms', max_redis_keys = 1 }";
    let rule = "[[evict]]\ntable = 'brand'\nkeys = ['brand::{id}']\n";
    let config = shop.config_at(shop.database.port(), settings);
    let node = Node::synced(&format!(
        "{config}write = 'behind'\ndurability = 'memory'\n{rule}{}",
        rule.replace("::", ":")
    ));
    eventually_blocking("an alert", || node.get("/metrics").body.contains("alert_firing"));
    node
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_:".contains(letter));
    words.filter(|word| word.starts_with("forebay_")).map(|word| word.trim_end_matches("_bucket")).collect()
}

fn sample(metrics: &str, series: &str) -> f64 {
    let line = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    line.unwrap_or_else(|| panic!("no {series} in: {metrics}")).parse().unwrap()
}

#[test]
fn metrics_count_reads_by_where_they_were_answered() {
    let tiny = Tiny::new();
    let node = tiny.node("follow = 'none'");
    let mut wire = node.wire();
    for key in [1, 1, 1, 7, 7] {
        wire.ask(&format!("GET item:{key}"));
    }
    let metrics = node.get("/metrics").body;
    for (series, expected) in [
        (r#"forebay_reads_total{cache="item",source="memory"}"#, 3.0),
        (r#"forebay_reads_total{cache="item",source="database"}"#, 2.0),
        (r#"forebay_missing_loads_total{cache="item"}"#, 1.0),
        (r#"forebay_statements_total{cache="item",kind="read"}"#, 2.0),
        (r#"forebay_statement_duration_seconds_count{cache="item",kind="read"}"#, 2.0),
        ("forebay_memory_entries", 2.0),
        ("forebay_database_up", 1.0),
    ] {
        assert_eq!(sample(&metrics, series), expected, "{series}");
    }
}

#[tokio::test]
async fn the_rules_and_the_manual_name_the_metrics_that_exist() {
    let shop = Shop::new().await;
    let metrics = node_with_every_metric(&shop).get("/metrics").body;
    let types: String =
        metrics.lines().filter(|line| line.starts_with("# TYPE")).collect::<Vec<_>>().join("\n");
    let (rules, manual) =
        (repository_file("packaging/prometheus/rules.yml"), repository_file("docs/monitoring.md"));
    let (served, used) = (metric_names(&types), metric_names(&rules));
    assert!(used.len() > 10 && used.is_subset(&served), "{:?}", used.difference(&served));
    assert_eq!(metric_names(&manual), served);
    assert_eq!(
        sample(&metrics, &format!("forebay_redis_up{{address=\"127.0.0.1:{}\"}}", shop.redis.port())),
        1.0
    );
}

#[test]
fn each_alert_has_a_rule_a_row_in_the_manual_and_a_test() {
    let after = |path: &str, marker: &str| -> BTreeSet<String> {
        let name = |rest: &str| {
            rest.trim_start().trim_start_matches('"').chars().take_while(char::is_ascii_alphabetic).collect()
        };
        repository_file(path).split(marker).skip(1).map(name).collect()
    };
    let raised = after("crates/forebay-server/src/monitor/rules.rs", "found.add(");
    let mut shipped = after("packaging/prometheus/rules.yml", "- alert: Forebay");
    assert!(shipped.remove("Down"));
    assert_eq!(raised, shipped);
    for name in raised {
        assert_has(&repository_file("docs/monitoring.md"), &format!("| `{name}` |"));
        assert_has(include_str!("alerts.rs"), &format!("\"{name}\""));
    }
}

#[test]
fn openapi_has_the_methods_and_the_access_of_each_route() {
    let tiny = Tiny::new();
    let (node, token) = (tiny.node("token = 't'"), ["Authorization: Bearer t"]);
    let document = node.request("GET /openapi.json", &token, "").json();
    for (template, item) in document["paths"].as_object().unwrap() {
        let path = template.replace("{cache}", "item").replace(['{', '}'], "");
        let refusal = node.request(&format!("TRACE {path}"), &token, "");
        let routed: BTreeSet<_> =
            refusal.header("Allow").unwrap().split(',').filter(|method| *method != "HEAD").collect();
        let methods = item.as_object().unwrap().keys().filter(|key| *key != "parameters");
        let methods: BTreeSet<_> = methods.map(|method| method.to_uppercase()).collect();
        assert_eq!(routed, methods.iter().map(String::as_str).collect(), "{template}");
        for method in methods {
            let is_free = item[method.to_lowercase()]["security"] == serde_json::json!([]);
            assert_eq!(
                node.request(&format!("{method} {path}"), &[], "").status != 401,
                is_free,
                "{method} {template}"
            );
        }
    }
    for rest in document.to_string().split("\"$ref\":\"#").skip(1) {
        assert!(document.pointer(rest.split('"').next().unwrap()).is_some(), "{rest:.60}");
    }
}

#[test]
fn a_link_from_another_site_opens_the_dashboard_and_gets_no_figures() {
    let tiny = Tiny::new();
    let (node, link) = (tiny.node(""), ["Sec-Fetch-Site: cross-site"]);
    let page = node.request("GET /", &link, "");
    assert_has(page.header("Content-Security-Policy").unwrap(), "frame-ancestors 'none'");
    node.request("GET /v1/status", &link, "").assert_error(403, "another origin");
}

#[test]
fn logs_can_be_json() {
    let tiny = Tiny::new();
    let node =
        Node::start(forebay(&["serve"]).args(ANY_PORTS).env("FOREBAY_LOG_FORMAT", "json"), &tiny.config(""));
    eventually_blocking("readiness", || node.process.log().contains("\"ready\""));
    let log = node.process.log();
    let lines = log.lines().filter(|line| !line.starts_with("Listening"));
    let lines: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "ready" && line["level"] == "INFO"), "{log}");
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let (code, script) = run(&["completions", shell], "");
        assert!(code == 0 && script.contains("doctor") && script.contains("redis"), "{shell}: {script}");
    }
}
