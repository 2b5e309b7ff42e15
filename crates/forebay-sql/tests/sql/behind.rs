//! Write-behind to a table. Nothing is killed here, so Redis need not sync.

use std::time::Duration;

use forebay::{Durability, Error, ErrorKind, Forebay, Sink, Write};
use forebay_sql::{Json, RowsBuilder};
use forebay_testkit::{MySql, Redis, eventually};
use futures_util::future::try_join_all;
use serde_json::json;

use crate::fixture::{Fixture, load, patient};
use crate::through::{Posts, assert_fails, document, get};

const NEVER: Duration = Duration::from_secs(86_400);

fn posts_table(name: &str) -> String {
    format!(
        "CREATE TABLE {name} (
            id INT PRIMARY KEY, slug VARCHAR(8) UNIQUE, title VARCHAR(8) NOT NULL DEFAULT 'untitled',
            price DECIMAL(6, 2), views BIGINT, likes INT, hidden INT NOT NULL DEFAULT 0);"
    )
}

async fn node(
    redis: &Redis,
    rows: RowsBuilder<Json>,
    flush_every: Duration,
) -> Result<(Forebay, Posts), Error> {
    let rows = rows.unfollowed().await?;
    let forebay = patient("blog").redis(redis.url()).connect().await?;
    let sink = rows.sink(&["views", "likes"]).await?;
    let posts = forebay
        .cache("post")
        .source(rows)
        .write_behind(sink)
        .durability(Durability::Memory)
        .flush_every(flush_every)
        .build()
        .await?;
    Ok((forebay, posts))
}

fn random_write(random: &mut fastrand::Rng) -> Write {
    let fields = [
        json!({ "title": format!("t{}", random.u8(..)) }),
        json!({ "title": format!("t{}", random.u8(..)) }),
        json!({ "views": random.u8(..), "likes": null }),
        json!({ "slug": format!("s{}", random.u8(..3)), "title": "slugged" }),
        json!({ "price": random.u8(..) }),
        json!({ "hidden": u8::from(random.u8(..4) == 0) }),
    ];
    let fields = document(&random.choice(fields).unwrap().to_string());
    match random.u8(..10) {
        0..3 => Write::Put(fields),
        3..5 => Write::Update(fields),
        5 => Write::Delete,
        6 => Write::Increment(vec![("likes".into(), 1)]),
        _ => Write::Increment(vec![("views".into(), random.i64(-9..10))]),
    }
}

/// The model is a twin table, to which each write is made at once. Reads must match it at every step, and the
/// writes that it refuses must be exactly those that are set aside.
async fn check_against_a_twin(fixture: &Fixture, seed: u64) {
    fixture.run("DELETE FROM post; DELETE FROM twin").await;
    let (redis, mut random) = (Redis::start(), fastrand::Rng::with_seed(seed));
    let table =
        |name| if seed % 3 == 2 { fixture.table(name).filter("hidden = 0") } else { fixture.table(name) };
    let every = if seed.is_multiple_of(2) { NEVER } else { Duration::from_millis(5) };
    let nodes = [
        node(&redis, table("post"), every).await.unwrap(),
        node(&redis, table("post"), every).await.unwrap(),
    ];
    let twin = table("twin").unfollowed().await.unwrap();
    let twin_sink = twin.sink(&["views", "likes"]).await.unwrap();

    let mut refused = Vec::new();
    for step in 0..100 {
        let (key, write) = (random.u8(..5).to_string(), random_write(&mut random));
        if twin_sink.write(&key, &write).await.is_err() {
            refused.push((key.clone(), write.clone()));
        }
        nodes[random.usize(..2)].1.write(&key, write).await.unwrap();
        if random.u8(..5) == 0 {
            let ((forebay, posts), key) = (&nodes[random.usize(..2)], random.u8(..5).to_string());
            eventually("a sync", || async { forebay.sync().await.is_ok() }).await;
            assert_eq!(get(posts, &key).await, load(&twin, &[&key]).await[0], "seed {seed}, step {step}");
        }
    }
    nodes[0].1.flush().await.unwrap();
    let whole = async |name| load(&fixture.table(name).unfollowed().await.unwrap(), &[0, 1, 2, 3, 4]).await;
    assert_eq!(whole("post").await, whole("twin").await, "seed {seed}");

    let mut aside = Vec::new();
    while let page =
        nodes[1].1.set_aside(aside.last().map_or(0, |last: &forebay::SetAside| last.id)).await.unwrap()
        && !page.is_empty()
    {
        aside.extend(page);
    }
    assert_eq!(aside.into_iter().map(|it| (it.key, it.write)).collect::<Vec<_>>(), refused, "seed {seed}");
}

async fn check_seeds(seeds: std::ops::Range<u64>) {
    for fixture in Fixture::both(&(posts_table("post") + &posts_table("twin"))).await {
        for seed in seeds.clone() {
            check_against_a_twin(&fixture, seed).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_writes_from_two_nodes_leave_and_show_what_they_would_in_order() {
    check_seeds(0..4).await;
}

mod long {
    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "long: more seeds"]
    async fn random_writes_from_two_nodes() {
        super::check_seeds(4..40).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn hot_increments_share_one_statement_and_are_read_without_a_flush() {
    let mysql = MySql::start();
    let rows: Vec<_> = (0..100).map(|id| format!("({id})")).collect();
    let setup = format!("{} INSERT INTO post (id) VALUES {}", posts_table("post"), rows.join(","));
    let (fixture, redis) = (Fixture::on(mysql.database(), &setup).await, Redis::start());
    let (_forebay, posts) =
        node(&redis, fixture.table("post").columns(["title", "views", "likes"]), NEVER).await.unwrap();
    let log = mysql.log_statements().await;

    let keys: Vec<_> = (0..3000).map(|number| (number % 100).to_string()).collect();
    try_join_all(keys.iter().map(|key| posts.increment(key, "views", 1 << 53 | 1))).await.unwrap();
    posts.increment("7", "likes", 1).await.unwrap();
    let expected = format!(r#"{{"title":"untitled","views":{},"likes":1}}"#, 30 * (1_i64 << 53 | 1));
    assert_eq!((get(&posts, "7").await, log.count("UPDATE").await), (expected.clone(), 0));

    posts.flush().await.unwrap();
    assert_eq!((get(&posts, "7").await, log.count("UPDATE").await), (expected.clone(), 1));
    assert_eq!(get(&posts, "8").await, expected.replace(":1}", ":null}"));
}

/// Each kind of column whose values may share a statement, with awkward values.
const COLUMNS: [(&str, &str, [&str; 3]); 12] = [
    ("views", "BIGINT", ["-9223372036854775808", "9223372036854775807", "0"]),
    ("likes", "INT", ["1", "-1", "2147483647"]),
    ("big", "BIGINT UNSIGNED", ["9223372036854775807", "18446744073709551615", "1"]),
    ("price", "DECIMAL(40, 5)", ["\"12345678901234567890123456789012345.00001\"", "-0.000015", "1e3"]),
    ("ratio", "DOUBLE", ["0.1", "1e300", "-3"]),
    ("rough", "FLOAT", ["0.1", "16777217", "1e-30"]),
    ("code", "CHAR(4)", ["\"007\"", "\"a \"", "\"\""]),
    ("body", "TEXT", ["\"1e3\"", "\"😀 ?'\"", "\" x \""]),
    ("day", "DATE", ["\"1000-01-01\"", "\"9999-12-31\"", "\"2024-02-29\""]),
    ("seen", "DATETIME(3)", ["\"2006-02-15T05:03:42.1239\"", "\"2006-02-15\"", "\"1000-01-01T00:00:00\""]),
    (
        "stamp",
        "TIMESTAMP NULL",
        ["\"2006-02-15T05:03:42Z\"", "\"1970-01-01T00:00:01Z\"", "\"2030-01-01T00:00:00.7Z\""],
    ),
    ("size", "ENUM('2', '1', 'é') CHARACTER SET latin1", ["\"1\"", "\"2\"", "\"é\""]),
];

#[tokio::test(flavor = "multi_thread")]
async fn puts_and_updates_share_statements_and_store_what_each_would_alone() {
    let tables = |columns: &[(&str, &str, _)]| {
        let columns = String::from_iter(columns.iter().map(|(name, kind, _)| format!(", {name} {kind}")));
        format!(
            "CREATE TABLE post (id INT PRIMARY KEY{columns}); CREATE TABLE twin (id INT PRIMARY KEY{columns})"
        )
    };
    let (mysql, portable) = (MySql::start(), [COLUMNS[0], COLUMNS[1], COLUMNS[4], COLUMNS[6], COLUMNS[7]]);
    let fixtures = [
        (Fixture::on(mysql.database(), &tables(&COLUMNS)).await, &COLUMNS[..]),
        (Fixture::sqlite(&tables(&portable)).await, &portable[..]),
    ];
    let (log, mut random) = (mysql.log_statements().await, fastrand::Rng::with_seed(1));
    for (fixture, columns) in fixtures {
        let redis = Redis::start();
        let (_forebay, posts) = node(&redis, fixture.table("post"), NEVER).await.unwrap();
        let twin = fixture.table("twin").unfollowed().await.unwrap();
        let twin_sink = twin.sink(&[]).await.unwrap();
        let keys = Vec::from_iter((0..70).map(|id| id.to_string()));
        // New rows, then old and new, then updates.
        for (keys, kind) in
            [(&keys[10..50], Write::Put as fn(_) -> _), (&keys, Write::Put), (&keys, Write::Update)]
        {
            let mut writes = Vec::new();
            for key in keys {
                let cells = columns.iter().map(|(name, _, values)| {
                    format!("{name:?}:{}", values.get(random.usize(..4)).unwrap_or(&"null"))
                });
                let write = kind(document(&format!("{{{}}}", Vec::from_iter(cells).join(","))));
                twin_sink.write(key, &write).await.unwrap();
                writes.push((key, write));
            }
            let before = log.count("").await;
            assert!(posts.write_many(writes).await.iter().all(Result::is_ok));
            posts.flush().await.unwrap();
            assert!(log.count("").await - before < 30);
            let stored = fixture.table("post").unfollowed().await.unwrap();
            assert_eq!(load(&stored, keys).await, load(&twin, keys).await);
        }
    }
}

#[tokio::test]
async fn what_the_schema_shows_to_be_wrong_is_refused_before_it_is_queued() {
    let setup =
        posts_table("post") + "CREATE TABLE old (id INT PRIMARY KEY, views INT, likes INT) ENGINE = MyISAM";
    let (fixture, redis) = (Fixture::mysql(&setup).await, Redis::start());
    let (_forebay, posts) = node(&redis, fixture.table("post"), NEVER).await.unwrap();
    let cases = [
        ("1", r#"{"title":"far too long"}"#, "at most 8 characters"),
        ("1", r#"{"price":10000}"#, "at most 4 digits"),
        ("1", r#"{"likes":2147483648}"#, "to 2147483647"),
        ("2147483648", "{}", "to 2147483647"),
    ];
    for (key, row, part) in cases {
        assert_fails(posts.write(key, Write::Put(document(row))).await, ErrorKind::Refused, part);
    }
    assert_fails(posts.update("1", &json!({ "nope": 1 })).await, ErrorKind::Invalid, "no column");
    assert_eq!(redis.query::<Vec<String>>(&["KEYS", "*:q:*"]), [""; 0]);
    assert_fails(node(&redis, fixture.table("old"), NEVER).await, ErrorKind::Config, "MyISAM");
}

#[tokio::test]
async fn a_missing_table_delays_writes_and_a_dropped_column_sets_them_aside() {
    let setup = posts_table("post") + "INSERT INTO post (id) VALUES (1)";
    let (fixture, redis) = (Fixture::mysql(&setup).await, Redis::start());
    let (forebay, posts) = node(&redis, fixture.table("post"), NEVER).await.unwrap();
    posts.update("1", &json!({ "price": 1 })).await.unwrap();
    posts.increment("1", "views", 1).await.unwrap();
    fixture.run("ALTER TABLE post DROP price, RENAME away").await;

    let restore = async {
        let failures = || forebay.stats().caches.remove(0).writes.unwrap().origin.failures;
        eventually("a flush to fail", || async { failures() > 0 }).await;
        fixture.run("RENAME TABLE away TO post").await;
    };
    tokio::join!(posts.flush(), restore).0.unwrap();
    assert!(get(&posts, "1").await.contains(r#""views":1"#));
    let aside = posts.set_aside(0).await.unwrap();
    assert!(matches!(aside.as_slice(), [only] if only.reason.contains("no column \"price\"")), "{aside:?}");
}

#[tokio::test]
async fn a_put_is_not_merged_across_a_delete_that_cascades() {
    let setup = "CREATE TABLE post (id INT PRIMARY KEY, parent INT, views INT, likes INT,
        FOREIGN KEY (parent) REFERENCES post (id) ON DELETE CASCADE); INSERT INTO post (id) VALUES (1)";
    let (fixture, redis) = (Fixture::mysql(setup).await, Redis::start());
    let (_forebay, posts) =
        node(&redis, fixture.table("post").columns(["parent", "views", "likes"]), NEVER).await.unwrap();
    let child = || Write::Put(document(r#"{"parent":1}"#));
    for (key, write) in
        [("2", child()), ("1", Write::Delete), ("1", Write::Put(document("{}"))), ("2", child())]
    {
        posts.write(key, write).await.unwrap();
    }
    posts.flush().await.unwrap();
    assert_eq!(get(&posts, "2").await, r#"{"parent":1,"views":null,"likes":null}"#);
}

/// As version 0.1 leaves them when a flusher dies after it has committed the first of two writes.
#[tokio::test]
async fn a_queue_and_a_watermark_of_format_1_open() {
    let tables = format!(
        "{} INSERT INTO post (id, views) VALUES (1, 5);
         CREATE TABLE forebay_watermark_v1 (queue CHAR(16) PRIMARY KEY, watermark BIGINT NOT NULL);
         INSERT INTO forebay_watermark_v1 VALUES ('0123456789abcdef', 2)",
        posts_table("post")
    );
    let queue: [&[u8]; 3] = [
        b"HSET blog:fb1:q:{post}:state format 1 primary 5f3a id 0123456789abcdef replicated 0 tail 2 bytes 134",
        b"HSET blog:fb1:q:{post}:entries \
          000000000001 0000000000010123456789abcdef01a2d4e81b80\x01\0\x011\x92\xa11\x81\xa9increment\x91\x92\xa5views\x05 \
          000000000002 0000000000020123456789abcdef01a2d4e81b80\x01\0\x011\x92\xa11\x81\xa6update\xab{\"likes\":3}",
        b"ZADD blog:fb1:q:{post}:index 0 \0\x011000000000001 0 \0\x011000000000002",
    ];
    for fixture in Fixture::both(&tables).await {
        let redis = Redis::start();
        for command in queue {
            let words: Vec<_> = command.split(|byte| *byte == b' ').collect();
            redis::Cmd::new().arg(words).exec(&mut redis.connect()).unwrap();
        }
        let (forebay, _posts) = node(&redis, fixture.table("post"), NEVER).await.unwrap();
        forebay.flush().await.unwrap();
        let row = load(&fixture.table("post").unfollowed().await.unwrap(), &[1]).await.remove(0);
        assert!(row.contains(r#""views":5,"likes":3"#), "{row}");
    }
}
