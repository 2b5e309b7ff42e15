//! `init` and `doctor`.

use std::process::Command;

use forebay_testkit::{Database, MySql, Redis, free_port};
use tokio::net::{TcpListener, TcpStream};

use crate::clients::assert_has;
use crate::node::{ANY_PORTS, Node, forebay, run};
use crate::shop::{ITEM, Shop, Tiny};

/// The config and the notes.
fn init(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn doctor(config: &str, code: i32, parts: &[&str]) -> String {
    let (exit, report) = run(&["doctor"], config);
    assert_eq!(exit, code, "{report}");
    parts.iter().for_each(|part| assert_has(&report, part));
    report
}

async fn apply_fixes(report: &str, database: &Database, redis: &Redis) {
    for fix in report.lines().filter_map(|line| line.trim().strip_prefix("Fix: ")) {
        match fix.split(", and ").next().unwrap().split(", put ").next().unwrap() {
            command if command.starts_with("CONFIG") => redis.run(&command.split(' ').collect::<Vec<_>>()),
            statement => database.run(statement).await,
        }
    }
}

#[tokio::test]
async fn init_copes_with_odd_names_keys_and_passwords_saved_on_windows() {
    let database = Database::create();
    let tables = r#"
        CREATE TABLE `order` (id INT PRIMARY KEY, apiKey TEXT, `a "b"` INT);
        CREATE TABLE `a:b/c` (id INT PRIMARY KEY);
        CREATE TABLE a_b_c (id INT PRIMARY KEY, twin INT);
        CREATE TABLE `订单.明细 '1'` (id INT PRIMARY KEY);
        CREATE TABLE `x
[cache.evil]` (id INT);
        CREATE TABLE by_code (weight FLOAT PRIMARY KEY, code INT UNIQUE);
        CREATE TABLE floats (weight FLOAT PRIMARY KEY);
        CREATE TABLE resets (token CHAR(9) PRIMARY KEY);
        CREATE TABLE oauth_tokens (id CHAR(9) PRIMARY KEY);
        CREATE VIEW seen AS SELECT id FROM `order`;
        INSERT INTO `order` VALUES (1, 'hidden', 2); INSERT INTO by_code VALUES (0.5, 7);
        INSERT INTO `订单.明细 '1'` VALUES (3)"#;
    database.run(tables).await;
    let password = r#"p@ss:/?#"'\ &=$`[x]"#;
    let reading = format!("SELECT ON {}.*", database.name());
    let grants = [&reading, "REPLICATION SLAVE, REPLICATION CLIENT ON *.*", "SELECT ON performance_schema.*"];
    let escaped = database.user(password, &grants).await;
    let (login, place) = escaped.rsplit_once('@').unwrap();
    let url = format!("{}:{password}@{place}", login.rsplit_once(':').unwrap().0);

    let (config, notes) = init(&mut forebay(&["init", "--database", &url]));
    for left_out in
        ["[\"apiKey\"]", "\"floats\"", "\"resets\"", "\"oauth_tokens\"", "\"seen\"", "no unique key"]
    {
        assert_has(&notes, left_out);
        assert_has(&config, left_out);
    }
    let config = format!("\u{feff}{}", config.replace('\n', "\r\n"));
    assert!(!format!("{notes}{}", doctor(&config, 0, &["Faults: 0."])).contains("p@ss"));
    let node = Node::serve(&config);
    let caches = node.get("/v1/stats").json()["caches"].as_array().unwrap().len();
    assert_eq!(caches, 5, "{config}");
    let mut wire = node.wire();
    assert_eq!(wire.ask("GET order:1"), r#"{"id":1,"a \"b\"":2}"#);
    assert_eq!(wire.ask("GET by_code:7"), r#"{"weight":0.5,"code":7}"#);
    assert_eq!(wire.ask("GET 订单_明细__1_:3"), r#"{"id":3}"#);
}

#[test]
fn init_anchors_a_relative_sqlite_path() {
    let tiny = Tiny::new();
    let url = tiny.url();
    let folder = std::path::Path::new(&url["sqlite:".len()..]).parent().unwrap();
    let (config, _) = init(forebay(&["init", "--database", "sqlite:tiny.db"]).current_dir(folder));
    assert_eq!(Node::serve(&config).wire().ask("GET item:1"), ITEM);
    let unindexed = format!(
        "{config}[cache.by_name]\ntable = 'item'\nkey = 'name'\nmany = true\n[cache.by_id]\ntable = 'item'\nkey = 'id'"
    );
    doctor(
        &unindexed,
        0,
        &["on SQLite 3.", "Fix: CREATE INDEX `item_name` ON `item` (`name`)", "Warnings: 1."],
    );
}

#[tokio::test]
async fn doctor_finds_every_fault_in_one_run_and_its_fixes_work() {
    let (mysql, redis) =
        (MySql::with_args(&["--binlog-format=MIXED"]), Redis::with_args(&["--maxmemory", "99mb"]));
    let database = mysql.database();
    database.run("CREATE TABLE item (id INT PRIMARY KEY, shop INT)").await;
    let url = database
        .user("pw73519", &[&format!("SELECT ON {}.*", database.name()), "SELECT ON performance_schema.*"])
        .await;
    assert_has(
        &init(&mut forebay(&["init", "--database", &url])).0,
        "# Changes cannot be followed yet: binlog_format",
    );
    let config =
        format!("database = {url:?}\nredis = {:?}\n[cache.item]\nkey = 'shop'\nmany = true\n", redis.url());
    let report =
        doctor(&format!("{config}[cache.itme]"), 1, &["line 6: cache \"itme\"", "Faults: 3. Warnings: 2."]);
    assert!(!report.contains("pw73519"), "{report}");
    let (code, refusal) = run(&[&["serve"], &ANY_PORTS[..]].concat(), &config);
    assert_eq!(code, 2);
    assert_has(&refusal, "binlog_format is MIXED");

    apply_fixes(&report, &database, &redis).await;
    doctor(&config, 0, &["cache \"item\"; follows \"item\" by key", "Faults: 0. Warnings: 0."]);
}

#[tokio::test]
async fn doctor_checks_redis_for_a_queue_and_changes_no_data() {
    let shop = Shop::new().await;
    let tables = async || shop.database.query::<String>("SHOW TABLES").await;
    let before = tables().await;
    shop.redis.run(&["SET", "brand::1", "theirs"]);
    let config = format!("{}write = 'behind'\n", shop.config());
    let rule = "[[evict]]\ntable = 'brand'\nkeys = ['brand::{id}']\nscan = true";
    doctor(
        &format!("{config}{rule}"),
        1,
        &["Set `appendonly yes`", "has no maxmemory", "ok       evict rule", "Faults: 1."],
    );
    doctor(
        &format!("{config}durability = 'memory'\n{}", rule.replace("{id}", "{di}")),
        1,
        &["no column \"di\""],
    );
    assert_eq!(tables().await, before);
    assert_eq!(shop.redis.query::<String>(&["GET", "brand::1"]), "theirs");
    assert_has(&shop.node().process.log(), "has no maxmemory");
}

#[tokio::test]
async fn doctor_gives_the_grants_that_writes_need_and_leaves_no_key_in_an_applications_redis() {
    let (database, theirs) = (Database::create(), Redis::start());
    let redis = Redis::with_args(&["--maxmemory", "99mb", "--maxmemory-policy", "volatile-lru"]);
    database.run("CREATE TABLE item (id INT PRIMARY KEY, views INT)").await;
    let url = database.user("pw", &[&format!("SELECT ON {}.*", database.name())]).await;
    let cache = "[cache.item]\nwrite = 'behind'\ndurability = 'memory'";
    let config = format!("database = {url:?}\nredis = {:?}\nfollow = 'none'\n{cache}", redis.url());
    let report = doctor(&config, 1, &["lacks INSERT, UPDATE, DELETE on", "lacks CREATE, INSERT, UPDATE on"]);
    apply_fixes(&report, &database, &redis).await;
    doctor(&config, 0, &["Warnings: 0."]);
    let node = Node::serve(&config);
    assert_eq!(node.request("PUT /v1/rows/item/1", &[], r#"{"views":5}"#).status, 204);
    assert_eq!(node.request("POST /v1/flush", &[], "").status, 204);
    assert_eq!(database.query::<u32>("SELECT views FROM item").await, [5]);

    let rule = format!("[[evict]]\ntable = 'item'\nkeys = 'i:{{id}}'\nredis = {:?}", theirs.url());
    let config = format!("database = {:?}\n{rule}", database.url());
    doctor(&config, 0, &["ok       evict rule"]);
    assert_eq!(theirs.query::<u64>(&["DBSIZE"]), 0);
    theirs.kill();
    doctor(&config, 1, &["line 2: evict rule"]);
}

#[test]
fn doctor_names_a_bad_config_and_servers_that_are_down() {
    let tiny = Tiny::new();
    doctor("databse = 'x'", 1, &["line 1: unknown setting"]);
    doctor(&tiny.config("http = '0.0.0.0:8380'"), 1, &["needs a token"]);
    doctor(&tiny.config("alerts.webhook = 'hooks.example/T0KEN'"), 1, &["line 3: the webhook must be a URL"]);
    doctor(
        &format!("{}warm = 'SELECT di FROM item'", tiny.config("")),
        1,
        &["line 5: cache \"item\": `warm`"],
    );
    let down = format!(
        "database = 'mysql://a@127.0.0.1:{0}/b'\nredis = 'redis://127.0.0.1:{0}'\n[cache.c]",
        free_port()
    );
    doctor(&down, 1, &["line 1: cannot connect", "Fix: start Redis", "Faults: 2."]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_and_a_proxy_that_spreads_reads_are_faults() {
    let primary = MySql::start();
    let replica = primary.replica().await;
    let database = primary.database();
    database.run("CREATE TABLE item (id INT PRIMARY KEY)").await;
    replica.catch_up().await;
    replica.server().run("SET GLOBAL read_only = ON").await;
    let config = |port, more| format!("database = {:?}\n{more}\n[cache.item]", database.url_at(port));
    doctor(
        &config(replica.server().port(), ""),
        1,
        &["the server is a replica", "Fix: give the primary's address"],
    );

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, targets) = (listener.local_addr().unwrap().port(), [primary.port(), replica.server().port()]);
    tokio::spawn(async move {
        for target in targets.into_iter().cycle() {
            let mut client = listener.accept().await.unwrap().0;
            let mut server = TcpStream::connect(("127.0.0.1", target)).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    doctor(&config(port, "follow = 'none'"), 1, &["statements reach different servers"]);
    let (code, refusal) = run(&[&["serve"], &ANY_PORTS[..]].concat(), &config(port, "follow = 'none'"));
    assert_eq!(code, 2);
    assert_has(&refusal, "statements reach different servers");
}
