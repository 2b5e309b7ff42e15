//! Write-through to a table.

use forebay::{Cache, Document, Error, ErrorKind, Tier, Write};
use forebay_sql::{Database, Json, RowsBuilder};
use forebay_testkit::{Redis, eventually};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::fixture::{Fixture, patient};

const POSTS: &str = "CREATE TABLE post (
        id INT PRIMARY KEY, slug VARCHAR(8) UNIQUE, title VARCHAR(20) NOT NULL DEFAULT 'untitled', views BIGINT,
        secret VARCHAR(8) DEFAULT 's', hidden INT NOT NULL DEFAULT 0);
    INSERT INTO post (id, slug, hidden) VALUES (1, 'one', 0), (2, 'two', 1)";

pub(crate) type Posts = Cache<String, Json>;

pub(crate) fn document(json: &str) -> Document {
    Document::new(serde_json::from_str::<&RawValue>(json).unwrap()).unwrap()
}

pub(crate) async fn get(cache: &Posts, key: &str) -> String {
    cache.get(key).await.unwrap().map_or("missing".into(), |row| row.to_string())
}

async fn put(cache: &Posts, key: &str, json: &str) -> Result<(), Error> {
    cache.write(key, Write::Put(document(json))).await.map(drop)
}

async fn writable(rows: RowsBuilder<Json>, counters: &[&str]) -> Posts {
    let rows = rows.unfollowed().await.unwrap();
    let forebay = patient("blog").connect().await.unwrap();
    forebay.cache("post").write_through(rows.sink(counters).await.unwrap()).source(rows).build().unwrap()
}

#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, Error>, kind: ErrorKind, part: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(part), "{error:?}");
}

#[tokio::test]
async fn each_kind_of_write_leaves_what_the_database_stored() {
    for fixture in Fixture::both(POSTS).await {
        let posts = writable(fixture.table("post").columns(["id", "title", "views"]), &["views"]).await;
        put(&posts, "0", "{}").await.unwrap();
        assert_eq!(posts.read("0").await.unwrap().from, Tier::Memory);
        assert_eq!(get(&posts, "0").await, r#"{"id":0,"title":"untitled","views":null}"#);

        put(&posts, "0", r#"{"ID":"00","title":"'; DROP TABLE post"}"#).await.unwrap();
        put(&posts, "0", "{}").await.unwrap();
        assert_eq!(
            posts.increment("0", "views", i64::MAX - 1).await.unwrap(),
            Some(i128::from(i64::MAX) - 1)
        );
        assert_eq!(posts.increment("0", "views", 0).await.unwrap(), Some(i128::from(i64::MAX) - 1));
        assert_fails(posts.increment("0", "views", 2).await, ErrorKind::Refused, "refused");
        assert_eq!(
            get(&posts, "0").await,
            r#"{"id":0,"title":"'; DROP TABLE post","views":9223372036854775806}"#
        );

        posts.update("0", &json!({ "title": "new", "views": null })).await.unwrap();
        assert_eq!(get(&posts, "0").await, r#"{"id":0,"title":"new","views":null}"#);
        for deleted in [true, false] {
            assert_eq!(posts.write("0", Write::Delete).await.unwrap().deleted, Some(deleted));
        }
        assert_eq!(get(&posts, "0").await, "missing");
        assert_fails(posts.update("0", &json!({ "views": 1 })).await, ErrorKind::Refused, "no row");
        assert_fails(posts.increment("0", "views", 1).await, ErrorKind::Refused, "no row");
    }
}

#[tokio::test]
async fn a_bad_write_changes_nothing_and_says_why() {
    for fixture in Fixture::both(POSTS).await {
        let rows = fixture.table("post").columns(["id", "slug", "title", "views"]).filter("hidden = 0");
        let posts = writable(rows, &["views"]).await;
        let everything =
            async || fixture.database.keys("SELECT id, slug, title, secret FROM post").await.unwrap();
        let before = everything().await;
        let cases = [
            ("3", r#"{"slug":"one","title":"thief"}"#, ErrorKind::Refused, "slug"),
            ("2", r#"{"title":"outside"}"#, ErrorKind::Refused, "`where`"),
            ("1", r#"{"title":null}"#, ErrorKind::Refused, "cannot be null"),
            ("1", r#"{"id":3}"#, ErrorKind::Invalid, "make them agree"),
            ("1", r#"{"secret":"x"}"#, ErrorKind::Invalid, "no column \"secret\""),
            ("1", r#"{"title`=1,`slug":"x"}"#, ErrorKind::Invalid, "no column"),
            ("1", r#"{"title":"a","TITLE":"b"}"#, ErrorKind::Invalid, "twice"),
            ("1", r#"{"views":1.5}"#, ErrorKind::Invalid, "whole number"),
            ("1", "[]", ErrorKind::Invalid, "JSON object"),
            ("1x", "{}", ErrorKind::Invalid, "whole decimal number"),
        ];
        for (key, row, kind, part) in cases {
            assert_fails(put(&posts, key, row).await, kind, part);
        }
        assert_fails(posts.increment("1", "id", 1).await, ErrorKind::Invalid, "not a counter");
        assert_fails(posts.update("2", &json!({ "title": "outside" })).await, ErrorKind::Refused, "no row");
        posts.delete("2").await.unwrap();
        assert_eq!(everything().await, before);

        let list = fixture.table("post").key(["hidden"]).many().unfollowed().await.unwrap();
        assert_fails(list.sink(&[]).await, ErrorKind::Config, "single rows");
        let rows = fixture.table("post").unfollowed().await.unwrap();
        assert_fails(rows.sink(&["title"]).await, ErrorKind::Config, "must hold integers");
    }
}

#[tokio::test]
async fn a_row_of_every_type_can_be_put_back_as_it_was_read() {
    let fixture = Fixture::mysql(
        "CREATE TABLE kinds (
            name VARCHAR(9), raw BINARY(2), big BIGINT UNSIGNED, money DECIMAL(30, 2), ratio DOUBLE, flags BIT(9),
            day DATE, moment DATETIME(3), stamp TIMESTAMP NULL, span TIME, size ENUM('S', 'XL'), tags SET('a', 'b'),
            photo BLOB, doc JSON, twice INT AS (flags * 2) VIRTUAL, PRIMARY KEY (name, raw)) CHARSET utf8mb4;
         INSERT INTO kinds VALUES ('Zoë:1', 0xff00, 18446744073709551615, 1234567890123456789012345678.91, 1e-7, 257,
            '2006-02-15', '2006-02-15 05:03:42.120', '2006-02-15 05:03:42', '-100:00:01', 'XL', 'a,b', 0xfffe,
            '{\"a\": [1, \"x\"]}', DEFAULT)",
    );
    let (fixture, key) = (fixture.await, "ZOË%3A1:ff00");
    let kinds = writable(fixture.table("kinds"), &[]).await;
    let row = get(&kinds, key).await;
    kinds.delete(key).await.unwrap();
    put(&kinds, key, &row).await.unwrap();
    assert_eq!(get(&kinds, key).await, row);

    let exact = r#"{"money":1234567890123456789012345678.92,"stamp":"2006-02-15T13:03:42+08:00"}"#;
    put(&kinds, key, exact).await.unwrap();
    assert_eq!(get(&kinds, key).await, row.replace(".91", ".92"));
    for bad in
        [r#"{"size":"M"}"#, r#"{"tags":"c"}"#, r#"{"flags":512}"#, r#"{"big":-1}"#, r#"{"span":"soon"}"#]
    {
        assert_fails(put(&kinds, key, bad).await, ErrorKind::Refused, "refused");
    }
}

#[tokio::test]
async fn a_value_of_the_users_type_is_written_as_it_is_loaded() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Token {
        id: u32,
        text: String,
        bytes: Vec<u8>,
        valid: bool,
    }
    let setup = "CREATE TABLE token (id INT PRIMARY KEY, text VARBINARY(9), bytes BLOB, valid BOOL)";
    for fixture in Fixture::both(setup).await {
        let rows = fixture.database.table::<Token>("token").unfollowed().await.unwrap();
        let forebay = patient("blog").connect().await.unwrap();
        let tokens: Cache<u32, Token> =
            forebay.cache("token").write_through(rows.sink(&[]).await.unwrap()).source(rows).build().unwrap();
        let token = Token { id: 1, text: "abcd".into(), bytes: vec![0, 255], valid: true };
        tokens.put(&1, &token).await.unwrap();
        assert_eq!(tokens.get(&1).await.unwrap().as_deref(), Some(&token));
    }
}

/// No feed helps here: the writes alone must leave the tiers right.
#[tokio::test(flavor = "multi_thread")]
async fn concurrent_writes_to_one_key_from_two_nodes_leave_both_tiers_equal_to_the_database() {
    let (fixture, redis) = (Fixture::mysql(POSTS).await, Redis::start());
    let node = async || {
        let database = Database::connect(&fixture.server().unwrap().url()).await.unwrap();
        let rows = database.table::<Json>("post").unfollowed().await.unwrap();
        let forebay = patient("blog").redis(redis.url()).connect().await.unwrap();
        let sink = rows.sink(&["views"]).await.unwrap();
        let posts: Posts = forebay.cache("post").write_through(sink).source(rows).build().unwrap();
        (forebay, posts)
    };
    let nodes = [node().await, node().await];
    let truth = fixture.table("post").unfollowed().await.unwrap();
    for round in 0..25 {
        let key = (10 + round).to_string();
        let writer = |number: usize| {
            let (posts, key) = (nodes[number % 2].1.clone(), key.clone());
            tokio::spawn(async move {
                put(&posts, &key, &format!(r#"{{"title":"by {number}"}}"#)).await.unwrap();
                posts.get(&key).await.unwrap();
                posts.increment(&key, "views", 1).await.unwrap().unwrap()
            })
        };
        let mut sums = try_join_all((0..8).map(writer)).await.unwrap();
        sums.sort_unstable();
        assert_eq!(sums, Vec::from_iter(1..=8));
        let stored = crate::fixture::load(&truth, &[&key]).await.remove(0);
        for (forebay, posts) in &nodes {
            eventually("a sync", || async { forebay.sync().await.is_ok() }).await;
            assert_eq!(get(posts, &key).await, stored);
        }
    }
    let audit = nodes[0].1.audit(drop).await.unwrap();
    assert_eq!((audit.checked, audit.differed.len()), (25, 0));
}
