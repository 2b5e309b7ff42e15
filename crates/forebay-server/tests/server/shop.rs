//! The databases that the tests serve.

use forebay_testkit::{Database, Redis};
use tempfile::TempDir;

use crate::node::Node;

pub(crate) const KETTLE: &str = r#"{"id":1,"name":"Kettle \"K\"","price":"19.90","note":null,"brand_id":1}"#;
pub(crate) const LAMP: &str = r#"{"id":2,"name":"Lampe à huile","price":"5.00","note":"oil","brand_id":1}"#;

const TABLES: &str = r#"
    CREATE TABLE brand (id INT PRIMARY KEY, name VARCHAR(40) UNIQUE) CHARSET utf8mb4;
    CREATE TABLE product (
        id INT PRIMARY KEY, name VARCHAR(40), price DECIMAL(8, 2), note TEXT, brand_id INT, KEY (brand_id)
    ) CHARSET utf8mb4;
    CREATE TABLE stock (shop VARCHAR(20), product_id INT, count BIGINT UNSIGNED, PRIMARY KEY (shop, product_id));
    INSERT INTO brand VALUES (1, 'Weir/Side & Co'), (2, 'Penstock');
    INSERT INTO product VALUES (1, 'Kettle "K"', 19.9, NULL, 1), (2, 'Lampe à huile', 5, 'oil', 1), (3, 'Tray', 7, '', 2);
    INSERT INTO stock VALUES ('eu:west', 1, 18446744073709551615)"#;

/// A cache of each kind. `product` is last, so that a test can append settings to it.
const CACHES: &str = r#"
[cache.stock]

[cache.brand]
key = "name"

[cache.cheap]
table = "product"
columns = ["id", "price"]
where = "price < 10"

[cache.of_brand]
table = "product"
columns = "id"
key = "brand_id"
many = true
order_by = "id DESC"
limit = 2

[cache.page]
query = "SELECT p.id, b.name AS brand FROM product p JOIN brand b ON b.id = p.brand_id"
key = "id"
depends = { product = "id" }

[cache.totals]
query = "SELECT COUNT(*) AS products FROM product"

[cache.product]
"#;

/// A shop in MySQL, with a Redis.
pub(crate) struct Shop {
    pub(crate) database: Database,
    pub(crate) redis: Redis,
}

impl Shop {
    pub(crate) async fn new() -> Self {
        let database = Database::create();
        database.run(TABLES).await;
        Self { database, redis: Redis::start() }
    }

    /// Adds the products from 1000 up to `1000 + count`.
    pub(crate) async fn add_products(&self, count: usize) {
        let rows: Vec<_> = (1000..1000 + count).map(|id| format!("({id})")).collect();
        self.database.run(&format!("INSERT INTO product (id) VALUES {}", rows.join(","))).await;
    }

    pub(crate) fn config(&self) -> String {
        self.config_at(self.database.port(), "")
    }

    /// The config with the database at `port`, and more `settings` at its top. Timeouts allow for a busy machine.
    pub(crate) fn config_at(&self, port: u16, settings: &str) -> String {
        let (database, redis) = (self.database.url_at(port), self.redis.url());
        format!(
            "database = {database:?}\nredis = {redis:?}\nredis_timeout = \"30s\"\norigin.timeout = \"60s\"\n{settings}\n{CACHES}"
        )
    }

    pub(crate) fn node(&self) -> Node {
        Node::synced(&self.config())
    }
}

/// One table in SQLite, for tests that need no more: `item:1` is small, and `item:2` is a megabyte.
pub(crate) struct Tiny(TempDir);

pub(crate) const ITEM: &str = r#"{"id":1,"name":"one"}"#;

impl Tiny {
    pub(crate) fn new() -> Self {
        let tiny = Self(TempDir::new().unwrap());
        let sql = "CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT);
                   INSERT INTO item VALUES (1, 'one'), (2, hex(zeroblob(500000)))";
        tiny.run(sql);
        tiny
    }

    pub(crate) fn run(&self, sql: &str) {
        rusqlite::Connection::open(self.0.path().join("tiny.db")).unwrap().execute_batch(sql).unwrap();
    }

    pub(crate) fn url(&self) -> String {
        format!("sqlite:{}", self.0.path().join("tiny.db").display())
    }

    pub(crate) fn config(&self, settings: &str) -> String {
        format!("database = {:?}\norigin.timeout = \"60s\"\n{settings}\n[cache.item]\n", self.url())
    }

    pub(crate) fn node(&self, settings: &str) -> Node {
        Node::serve(&self.config(settings))
    }
}
