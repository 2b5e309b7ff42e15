//! Each alert, started and cleared by a real fault, as the webhook and the log tell of it.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use forebay_testkit::{Certificates, Database, Proxy, Redis, eventually_blocking};
use mysql_async::prelude::Queryable;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::clients::assert_has;
use crate::node::{ANY_PORTS, Node, forebay};

const SECRET_PATH: &str = "/T0KEN73519";

/// A node of one table, a webhook that fails its first call, and a proxy before each server.
struct Watched {
    node: Node,
    events: Arc<Mutex<Vec<Value>>>,
    database: Database,
    to_database: Proxy,
    redis: Redis,
    to_redis: Proxy,
}

impl Watched {
    /// `settings` follow `[cache.item]`.
    async fn start(alerts: &str, settings: &str) -> Self {
        let (database, redis) = (Database::create(), Redis::start());
        let table = "CREATE TABLE item (id INT PRIMARY KEY, name VARCHAR(9) UNIQUE, views INT)";
        database.run(&format!("{table}; INSERT INTO item VALUES (1, 'one', 0), (2, 'two', 0)")).await;
        let (to_database, to_redis) = (Proxy::start(database.port()), Proxy::start(redis.port()));
        let events = Arc::default();
        let config = format!(
            "database = {:?}\nredis = {:?}\nredis_timeout = '10s'\norigin.timeout = '30s'\n\
             [alerts]\nwebhook = {:?}\ninterval = '100ms'\nwindow = '2s'\n{alerts}\n[cache.item]\n{settings}",
            database.url_at(to_database.port()),
            redis.url_at(to_redis.port()),
            webhook(Arc::clone(&events)).await,
        );
        let node = Node::start(forebay(&["serve"]).args(ANY_PORTS).env("NO_PROXY", "127.0.0.1"), &config);
        node.sync();
        Self { node, events, database, to_database, redis, to_redis }
    }

    /// Repeats `meanwhile` until the webhook's latest word on the alert is `status`, and returns its message.
    #[track_caller]
    fn until(&self, name: &str, status: &str, mut meanwhile: impl FnMut()) -> String {
        let latest = || self.events.lock().iter().rfind(|event| event["name"] == name).cloned();
        eventually_blocking(&format!("{name} {status}"), || {
            meanwhile();
            latest().is_some_and(|event| event["status"] == status)
        });
        let log = self.node.process.log();
        assert!(
            log.lines().any(|line| line.contains(&format!("alert {status}")) && line.contains(name)),
            "{log}"
        );
        assert!(!log.contains(SECRET_PATH), "{log}");
        latest().unwrap()["message"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn fires(&self, name: &str) -> String {
        self.until(name, "firing", || ())
    }

    #[track_caller]
    fn clears(&self, name: &str) {
        self.until(name, "resolved", || ());
    }
}

async fn webhook(events: Arc<Mutex<Vec<Value>>>) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}{SECRET_PATH}", listener.local_addr().unwrap());
    let receive = async move |Json(event): Json<Value>| {
        let mut events = events.lock();
        let is_first = events.is_empty();
        events.push(if is_first { Value::Null } else { event });
        if is_first { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
    };
    let router = axum::Router::new().route(SECRET_PATH, axum::routing::post(receive));
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_that_is_full_crowded_or_gone() {
    let it = Watched::start("max_redis_keys = 50", "").await;
    it.redis.run(&["SETRANGE", "ballast", "20000000", "x"]);
    let used: u64 = it.redis.info("used_memory").unwrap().parse().unwrap();
    it.redis.run(&["CONFIG", "SET", "maxmemory", &(used * 10 / 9).to_string()]);
    assert_has(&it.fires("RedisMemoryHigh"), "% of maxmemory");
    assert_has(
        &it.node.get("/metrics").body,
        "forebay_alert_firing{name=\"RedisMemoryHigh\",subject=\"127.0.0.1:",
    );
    it.redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
    it.clears("RedisMemoryHigh");

    let keys: Vec<_> = (0..60).map(|key| key.to_string()).collect();
    keys.iter().for_each(|key| it.redis.run(&["SET", key, ""]));
    it.fires("RedisTooManyKeys");
    it.to_redis.cut();
    it.fires("RedisUnreachable");
    assert_has(&it.node.get("/metrics").body, "forebay_alert_firing{name=\"RedisTooManyKeys\"");
    it.to_redis.heal();
    it.clears("RedisUnreachable");
    keys.iter().for_each(|key| it.redis.run(&["DEL", key]));
    it.clears("RedisTooManyKeys");
    assert_eq!(it.events.lock().iter().filter(|event| event["name"] == "RedisTooManyKeys").count(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_with_no_maxmemory_is_measured_against_its_machine() {
    let it = Watched::start("max_redis_memory = 0.0", "").await;
    assert_has(&it.fires("RedisMemoryHigh"), "its machine's memory");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_out_of_reach_and_the_lag_that_follows() {
    let it = Watched::start("max_lag = '1s'", "").await;
    it.to_database.cut();
    it.fires("DatabaseUnreachable");
    it.fires("FollowerLag");
    assert_has(&it.node.get("/metrics").body, "forebay_database_up 0");
    it.to_database.heal();
    it.clears("DatabaseUnreachable");
    it.clears("FollowerLag");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_falling_hit_rate_and_failing_loads() {
    let it = Watched::start("", "").await;
    let (mut wire, mut next) = (it.node.wire(), 1000);
    let mut read_new_keys = || {
        next += 200;
        wire.ask(&format!("MGET{}", (next - 200..next).map(|id| format!(" item:{id}")).collect::<String>()));
    };
    assert_has(&it.until("HitRateLow", "firing", &mut read_new_keys), "answered 0%");
    it.until("HitRateLow", "resolved", || {
        drop(it.node.wire().ask(&format!("MGET{}", " item:1".repeat(200))))
    });

    it.database.run("RENAME TABLE item TO gone").await;
    it.until("LoadsFailing", "firing", &mut read_new_keys);
    it.database.run("RENAME TABLE gone TO item").await;
    it.until("LoadsFailing", "resolved", &mut read_new_keys);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_only_the_audit_finds() {
    let it = Watched::start("", "audit_every = '200ms'").await;
    let mut views = 0;
    // Another test's statement may clear the cache before the audit looks, so the change is made again.
    it.until("AuditDifference", "firing", || {
        it.node.wire().ask("GET item:1");
        views += 1;
        let sql = format!("SET sql_log_bin = 0; UPDATE item SET views = {views}");
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(it.database.run(&sql)));
    });
    it.clears("AuditDifference");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_that_grows_and_a_write_that_is_set_aside() {
    let it = Watched::start("max_queue_age = '500ms'", "write = 'behind'\ndurability = 'memory'").await;
    let mut blocker = it.database.connect().await;
    blocker.query_drop("BEGIN; SELECT id FROM item WHERE id = 2 FOR UPDATE").await.unwrap();
    assert_eq!(it.node.request("DELETE /v1/rows/item/2", &[], "").status, 204);
    it.fires("QueueGrowing");
    it.to_database.cut();
    it.fires("QueueFailing");
    blocker.query_drop("ROLLBACK").await.unwrap();
    it.to_database.heal();
    it.clears("QueueGrowing");
    it.clears("QueueFailing");

    assert_eq!(it.node.request("PUT /v1/rows/item/3", &[], r#"{"name":"three"}"#).status, 204);
    it.node.request("POST /v1/flush", &[], "");
    assert_eq!(it.node.request("PATCH /v1/rows/item/3", &[], r#"{"name":"one"}"#).status, 204);
    assert_has(&it.fires("WriteSetAside"), "refused 1 ");
    let dropped =
        forebay(&["queue", "drop", "item", "--all"]).current_dir(it.node.process.directory()).output();
    assert!(dropped.as_ref().unwrap().status.success(), "{dropped:?}");
    it.clears("WriteSetAside");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_evict_rule_that_fails_or_cannot_know_its_keys() {
    let theirs = Redis::start();
    let link = Proxy::start(theirs.port());
    let rule = format!(
        "[[evict]]\ntable = 'item'\nkeys = ['item:{{name}}']\nredis = {:?}",
        theirs.url_at(link.port())
    );
    let it = Watched::start("", &rule).await;
    link.cut();
    it.database.run("UPDATE item SET name = 'uno' WHERE id = 1").await;
    it.fires("EvictionFailing");
    link.heal();
    it.clears("EvictionFailing");
    it.node.sync();

    it.database.run("TRUNCATE item").await;
    // It resolves by itself, perhaps before this thread looks.
    let is_it = |event: &Value| event["name"] == "EvictionSkipped" && event["status"] == "firing";
    let fired = || it.events.lock().iter().find(|event| is_it(event)).cloned();
    eventually_blocking("EvictionSkipped firing", || fired().is_some());
    assert_has(fired().unwrap()["message"].as_str().unwrap(), "item:{name}");
    assert_has(&it.node.process.log(), "alert firing: rows of");
    it.clears("EvictionSkipped");
}

/// Takes calls over TLS until one gets through, and returns that request.
fn receive_over_tls(listener: &TcpListener, certificates: &Certificates) -> String {
    #[allow(deprecated, reason = "the server uses ring too")]
    let builder = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let chain = vec![CertificateDer::from_pem_file(certificates.certificate()).unwrap()];
    let key = PrivateKeyDer::from_pem_file(certificates.key()).unwrap();
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(builder.with_single_cert(chain, key).unwrap());
    loop {
        let session = ServerConnection::new(Arc::clone(&config)).unwrap();
        let (stream, mut request) = (StreamOwned::new(session, listener.accept().unwrap().0), Vec::new());
        if BufReader::new(stream).read_until(b'}', &mut request).is_ok() && request.ends_with(b"}") {
            return String::from_utf8(request).unwrap();
        }
    }
}

#[tokio::test]
async fn an_https_webhook_is_called_only_if_its_certificate_is_trusted() {
    let (database, own, strange) = (Database::create(), Certificates::generate(), Certificates::generate());
    database.run("CREATE TABLE item (id INT PRIMARY KEY)").await;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (authorities, hook) = ([strange.ca(), own.ca()], listener.local_addr().unwrap());
    let own = Arc::new(own);
    let receiver = std::thread::spawn({
        let own = Arc::clone(&own);
        move || receive_over_tls(&listener, &own)
    });
    let no_redis = Proxy::start(database.port());
    no_redis.cut();
    let config = format!(
        "database = {:?}\nredis = 'redis://127.0.0.1:{}'\n[alerts]\nwebhook = 'https://{hook}{SECRET_PATH}'\n\
         interval = '100ms'\n[cache.item]",
        database.url(),
        no_redis.port(),
    );
    let trusting = |authority| {
        let mut serve = forebay(&["serve"]);
        serve.args(ANY_PORTS).env("NO_PROXY", "127.0.0.1").env("SSL_CERT_FILE", authority);
        Node::start(serve.env_remove("SSL_CERT_DIR"), &config)
    };
    let wary = trusting(&authorities[0]);
    eventually_blocking("the call to fail", || wary.process.log().contains("the webhook failed"));
    assert!(!receiver.is_finished() && !wary.process.log().contains(SECRET_PATH));
    drop(wary);
    let _node = trusting(&authorities[1]);
    eventually_blocking("the call", || receiver.is_finished());
    let request = receiver.join().unwrap();
    assert!(request.starts_with(&format!("POST {SECRET_PATH} ")) && request.contains("firing"), "{request}");
}
