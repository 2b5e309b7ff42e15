//! Lists and queries in a cache that follows the database: after any change and a `sync` they equal the SQL.

use fastrand::Rng;
use forebay::{Cache, Forebay, Tier};
use forebay_sql::{Database, Json, RowsBuilder};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::fixture::{Fixture, numbers, patient};
use crate::queries::{CLAIMS, TABLES};

/// Rows as a client of MySQL prints them.
type Printed = Vec<Vec<Option<String>>>;

/// A cache, and plain SQL for what it should hold, whose first column is the key.
struct Checked {
    cache: Cache<u32, Json>,
    sql: String,
    from_memory: usize,
}

impl Checked {
    async fn new(forebay: &Forebay, name: &str, rows: RowsBuilder<Json>, sql: &str) -> Self {
        let cache = forebay.cache(name).source(rows.await.unwrap()).build().unwrap();
        Self { cache, sql: sql.to_owned(), from_memory: 0 }
    }

    /// In the SQL, `{keys}` stands for the list of keys.
    async fn check(&mut self, conn: &mut Conn, keys: &[u32], after: &str) {
        let list: Vec<_> = keys.iter().map(u32::to_string).collect();
        let print = |row: mysql_async::Row| row.unwrap().into_iter().map(mysql_async::from_value).collect();
        let all: Printed = conn.query_map(self.sql.replace("{keys}", &list.join(",")), print).await.unwrap();
        for (key, answer) in list.iter().zip(self.cache.read_many(keys).await.unwrap()) {
            let expected: Printed = all.iter().filter(|row| row[0].as_ref() == Some(key)).cloned().collect();
            assert_eq!(
                printed(answer.value.as_deref()),
                expected,
                "key {key} of {}, after {after}",
                self.sql
            );
            self.from_memory += usize::from(answer.from == Tier::Memory);
        }
    }
}

fn printed(json: Option<&Json>) -> Printed {
    use serde_json::Value;
    let rows = match json.map(|json| serde_json::from_slice(json.as_ref()).unwrap()) {
        None => Vec::new(),
        Some(Value::Array(rows)) => rows,
        Some(row) => vec![row],
    };
    let print = |(name, value): (&String, &Value)| match value {
        Value::Null => None,
        Value::String(text) if name.ends_with("_date") => Some(text.replace('T', " ")),
        Value::String(text) => Some(text.clone()),
        number => Some(number.to_string()),
    };
    rows.iter().map(|row| row.as_object().unwrap().iter().map(print).collect()).collect()
}

#[tokio::test]
async fn a_change_invalidates_only_the_lists_that_it_touches() {
    let shop = Fixture::mysql(
        "CREATE TABLE orders (id INT PRIMARY KEY, member INT, total INT, paid INT, placed INT, note INT);
         INSERT INTO orders VALUES (1, 1, 0, 1, 0, 0), (2, 2, 0, 1, 0, 0), (3, 3, 0, 1, 0, 0)",
    )
    .await;
    let forebay = patient("shop").connect().await.unwrap();
    let rows =
        shop.table("orders").key(["member"]).many().columns(["total"]).filter("paid = 1").order_by("placed");
    let cache: Cache<u32, Json> = forebay.cache("orders").source(rows.await.unwrap()).build().unwrap();
    forebay.sync().await.unwrap();
    cache.get_many(&[1, 2, 3]).await.unwrap();
    for (change, reloaded) in [
        ("UPDATE orders SET note = 1", vec![]),
        ("UPDATE orders SET total = 1 WHERE id = 1", vec![1]),
        ("UPDATE orders SET placed = 1 WHERE id = 2", vec![2]),
        ("UPDATE orders SET paid = 0 WHERE id = 3", vec![3]),
        ("UPDATE orders SET member = 3 WHERE id = 1", vec![1, 3]),
        ("INSERT INTO orders VALUES (4, 1, 0, 1, 0, 0)", vec![1]),
        ("DELETE FROM orders WHERE id = 2", vec![2]),
    ] {
        shop.run(change).await;
        forebay.sync().await.unwrap();
        let answers = (1..).zip(cache.read_many(&[1, 2, 3]).await.unwrap());
        let loaded: Vec<u32> =
            answers.filter(|(_, answer)| answer.from == Tier::Database).map(|(key, _)| key).collect();
        assert_eq!(loaded, reloaded, "{change}");
    }
}

#[tokio::test]
async fn no_claim_of_depends_makes_a_query_stale_whether_true_or_false() {
    let fixture = Fixture::mysql(TABLES).await;
    let forebay = patient("shop").connect().await.unwrap();
    let mut caches = Vec::new();
    for (at, (select, right, wrong)) in CLAIMS.iter().enumerate() {
        let claims = right
            .split_whitespace()
            .chain(wrong.split_whitespace())
            .map(|claim| claim.split_once('.').unwrap());
        let rows = claims.fold(fixture.query(select).key(["k"]).many(), |rows, (table, column)| {
            rows.depends(table, [column])
        });
        let sql = format!("SELECT * FROM ({select}) AS plain ORDER BY 1, 2");
        caches.push(Checked::new(&forebay, &format!("q{at}"), rows, &sql).await);
    }
    let (mut random, mut conn) = (Rng::with_seed(4), fixture.server().unwrap().connect().await);
    for _ in 0..60 {
        let (table, column) = (["a", "b"][random.usize(..2)], ["id", "p", "v"][random.usize(..3)]);
        let [id, p, v] = [(); 3].map(|()| random.u32(1..6));
        let change = match random.u8(..5) {
            0 => format!("DELETE FROM {table} WHERE id = {id}"),
            1 | 2 => format!("REPLACE INTO {table} VALUES ({id}, {p}, {v})"),
            _ => format!("UPDATE IGNORE {table} SET {column} = {v} WHERE id = {id}"),
        };
        conn.query_drop(&change).await.unwrap();
        forebay.sync().await.unwrap();
        for cache in &mut caches {
            cache.check(&mut conn, &[1, 2, 3, 4, 5], &change).await;
        }
    }
    assert!(caches.iter().map(|cache| cache.from_memory).sum::<usize>() > 3000);
}

/// Changes fall on this many customers and films, so that all of those can be checked after each.
const BUSY: u32 = 10;

const FILM_PAGE: &str = "SELECT f.film_id, f.title, f.rental_rate, l.name AS language, \
    GROUP_CONCAT(a.first_name, ' ', a.last_name ORDER BY a.actor_id) AS actors \
    FROM film f JOIN language l ON l.language_id = f.language_id \
    LEFT JOIN film_actor fa ON fa.film_id = f.film_id LEFT JOIN actor a ON a.actor_id = fa.actor_id";

fn change_to_sakila(random: &mut Rng, step: u32) -> String {
    let [a, b] = [(); 2].map(|()| random.u32(1..=BUSY));
    let (actor, language) = (random.u32(1..=20), random.u32(1..=3));
    let when = format!("'2020-01-01' + INTERVAL {step} SECOND");
    let end = ["ASC", "DESC"][random.usize(..2)];
    let rental = format!("WHERE customer_id = {a} ORDER BY rental_id {end} LIMIT 1");
    let role = format!("WHERE film_id = {a} ORDER BY actor_id {end} LIMIT 1");
    match random.u8(..14) {
        0 | 1 => format!(
            "INSERT IGNORE INTO rental (rental_date, inventory_id, customer_id, staff_id) VALUES ({when}, {}, {a}, 1)",
            step % 4000 + 1
        ),
        2 => format!("UPDATE rental SET return_date = {when} {rental}"),
        3 => format!("UPDATE IGNORE rental SET customer_id = {b} {rental}"),
        4 | 5 => format!("DELETE FROM rental {rental}"),
        6 => format!("UPDATE film SET title = 'T{step}', rental_rate = {b}.99 WHERE film_id = {a}"),
        7 => format!("UPDATE film SET language_id = {language} WHERE film_id = {a}"),
        8 | 9 => format!("INSERT IGNORE INTO film_actor (actor_id, film_id) VALUES ({actor}, {a})"),
        10 => format!("UPDATE IGNORE film_actor SET film_id = {b} {role}"),
        11 => format!("DELETE FROM film_actor {role}"),
        12 => format!("UPDATE actor SET last_name = 'N{step}' WHERE actor_id = {actor}"),
        _ => format!("UPDATE language SET name = 'L{step}' WHERE language_id = {language}"),
    }
}

/// Checks the busy keys after each change, and the keys up to `all` before the first and after the last.
async fn rentals_and_films_stay_fresh(url: &str, conn: &mut Conn, steps: u32, all: u32) {
    let redis = forebay_testkit::Redis::start();
    let forebay = patient("sakila").redis(redis.url()).connect().await.unwrap();
    let database = Database::connect(url).await.unwrap();
    let columns = ["customer_id", "rental_id", "inventory_id", "return_date"];
    let rentals =
        database.table("rental").key(["customer_id"]).many().columns(columns).order_by("rental_id DESC");
    let rentals_sql =
        format!("SELECT {} FROM rental WHERE customer_id IN ({{keys}}) ORDER BY 2 DESC", columns.join(","));
    let groups = "GROUP BY f.film_id, f.title, f.rental_rate, l.name";
    let films = database.query(&format!("{FILM_PAGE} {groups}")).key(["film_id"]);
    let films = films.depends("film", ["film_id"]).depends("film_actor", ["film_id"]);
    let mut caches = [
        Checked::new(&forebay, "rentals", rentals, &rentals_sql).await,
        Checked::new(
            &forebay,
            "films",
            films,
            &format!("{FILM_PAGE} WHERE f.film_id IN ({{keys}}) {groups}"),
        )
        .await,
    ];
    let mut random = Rng::with_seed(1);
    let mut changed = 0;
    for step in 0..=steps {
        let change = if step == 0 { "DO 0".to_owned() } else { change_to_sakila(&mut random, step) };
        conn.query_drop(&change).await.unwrap();
        changed += u32::from(conn.affected_rows() > 0);
        forebay.sync().await.unwrap();
        let keys: Vec<_> = (1..=if step % steps == 0 { all } else { BUSY }).collect();
        for cache in &mut caches {
            cache.check(conn, &keys, &change).await;
        }
    }
    let kept = caches.map(|cache| cache.from_memory as f64 / f64::from(steps * BUSY + 2 * all));
    println!(
        "{changed} of {steps} statements changed a row; share read from memory, of rentals and films: {kept:.3?}"
    );
    assert!(changed > steps / 2 && kept[0] > 0.8 && kept[1] > 0.6);
    forebay.close().await;
}

#[tokio::test]
async fn rentals_and_films_equal_the_sql_after_every_change() {
    let db = forebay_testkit::Database::create();
    db.run(&format!(
        "CREATE TABLE language (language_id INT PRIMARY KEY, name CHAR(20));
         CREATE TABLE actor (actor_id INT PRIMARY KEY, first_name VARCHAR(45), last_name VARCHAR(45));
         CREATE TABLE film (film_id INT PRIMARY KEY, title VARCHAR(99), rental_rate DECIMAL(4, 2), language_id INT);
         CREATE TABLE film_actor (actor_id INT, film_id INT, PRIMARY KEY (actor_id, film_id), KEY (film_id));
         CREATE TABLE rental (rental_id INT AUTO_INCREMENT PRIMARY KEY, rental_date DATETIME, inventory_id INT,
            customer_id INT, return_date DATETIME, staff_id INT, KEY (customer_id));
         INSERT INTO language SELECT n, n FROM {0}; INSERT INTO actor SELECT n, 'A', n FROM {0};
         INSERT INTO film SELECT n, n, 0.99, 1 FROM {0} WHERE n < 20; INSERT INTO film_actor SELECT n, n % 20 FROM {0};
         INSERT INTO rental (inventory_id, customer_id) SELECT n, n % 20 FROM {0}",
        numbers(2)
    ))
    .await;
    rentals_and_films_stay_fresh(&db.url(), &mut db.connect().await, 200, 25).await;
}

mod long {
    use super::*;

    /// Runs a script as the `mysql` client would.
    async fn source(conn: &mut Conn, script: &[u8]) {
        let (mut delimiter, mut statement) = (b";".as_slice(), Vec::new());
        for line in script.split_inclusive(|&byte| byte == b'\n') {
            if let Some(new) = line.strip_prefix(b"DELIMITER ") {
                delimiter = new.trim_ascii();
            } else if let Some(last) =
                line.trim_ascii_end().strip_suffix(delimiter).filter(|_| !line.starts_with(b"--"))
            {
                statement.extend(last);
                conn.query_drop(std::mem::take(&mut statement)).await.unwrap();
            } else {
                statement.extend(line);
            }
        }
    }

    #[tokio::test]
    #[ignore = "long: 10,000 changes to Sakila, whose scripts are in the folder FOREBAY_TEST_SAKILA"]
    async fn sakila_equals_the_sql_after_each_of_10_000_changes() {
        let folder =
            std::env::var("FOREBAY_TEST_SAKILA").expect("set FOREBAY_TEST_SAKILA to Sakila's folder");
        let server = forebay_testkit::MySql::start();
        for script in ["sakila-mv-schema.sql", "sakila-mv-data.sql"] {
            source(&mut server.connect().await, &std::fs::read(format!("{folder}/{script}")).unwrap()).await;
        }
        let url = format!("mysql://root@127.0.0.1:{}/sakila", server.port());
        let database = Database::connect(&url).await.unwrap();
        for view in database.tables().await.unwrap().iter().filter(|table| table.view.is_some()) {
            let rows = database.query::<Json>(&format!("SELECT * FROM {}", view.name)).await.unwrap();
            assert!(rows.followed_tables().await.unwrap().len() > 3, "{}", view.name);
        }
        let mut conn = server.connect().await;
        conn.query_drop("USE sakila").await.unwrap();
        rentals_and_films_stay_fresh(&url, &mut conn, 10_000, 1000).await;
    }
}
