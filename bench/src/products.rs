//! The data of every scenario: products of about 285 bytes as JSON.

use anyhow::{Context, Result, ensure};
use forebay::{BoxError, Cache, CacheBuilder, Forebay, Key, Loaded, Source};
use forebay_testkit::{Database, Redis};
use mysql_async::prelude::Queryable;
use mysql_async::{Opts, OptsBuilder, Pool, PoolConstraints, PoolOpts};
use serde::{Deserialize, Serialize};

use crate::harness::Operation;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Product {
    pub id: u64,
    pub name: String,
    pub description: String,
    pub brand_id: u32,
    pub price: u64,
    pub stock: i64,
    pub picture: String,
}

impl Product {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            name: format!("Stainless steel kettle, model {id}"),
            description:
                "Boils 1.7 litres in three minutes, switches itself off, and keeps water warm for an hour."
                    .into(),
            brand_id: (id % 500) as u32,
            price: 1000 + id % 9000,
            stock: (id % 300) as i64,
            picture: format!("https://shop.example/pictures/products/{id}/front.jpg"),
        }
    }

    fn values(self) -> [mysql_async::Value; 7] {
        let Self { id, name, description, brand_id, price, stock, picture } = self;
        [
            id.into(),
            name.into(),
            description.into(),
            brand_id.into(),
            price.into(),
            stock.into(),
            picture.into(),
        ]
    }

    pub async fn restock(pool: &Pool, id: u64) -> Result<()> {
        let update = "UPDATE product SET stock = stock + 1 WHERE id = ?";
        Ok(pool.get_conn().await?.exec_drop(update, (id,)).await?)
    }

    /// One statement for one row, as hand-written caches load.
    pub async fn select(pool: &Pool, id: u64) -> Result<Option<Self>> {
        let row = pool.get_conn().await?.exec_first("SELECT * FROM product WHERE id = ?", (id,)).await?;
        Ok(row.map(|(id, name, description, brand_id, price, stock, picture)| Self {
            id,
            name,
            description,
            brand_id,
            price,
            stock,
            picture,
        }))
    }
}

/// Fills the table `product` with the ids `0..rows`.
pub async fn create(database: &Database, rows: u64) -> Result<()> {
    let columns = "id BIGINT UNSIGNED PRIMARY KEY, name VARCHAR(200) NOT NULL, description VARCHAR(500) NOT NULL, \
                   brand_id INT UNSIGNED NOT NULL, price BIGINT UNSIGNED NOT NULL, stock BIGINT NOT NULL, \
                   picture VARCHAR(200) NOT NULL";
    database.run(&format!("CREATE TABLE product ({columns})")).await;
    let mut connection = database.connect().await;
    for ids in Vec::from_iter(0..rows).chunks(2000) {
        let insert = format!("INSERT INTO product VALUES {}", vec!["(?,?,?,?,?,?,?)"; ids.len()].join(","));
        connection
            .exec_drop(insert, Vec::from_iter(ids.iter().flat_map(|&id| Product::new(id).values())))
            .await?;
    }
    Ok(())
}

/// As many connections as Forebay's default, kept open with their prepared statements.
pub fn pool(url: &str) -> Result<Pool> {
    pool_of(url, 16)
}

pub fn pool_of(url: &str, connections: usize) -> Result<Pool> {
    let pooling = PoolOpts::new()
        .with_constraints(PoolConstraints::new(connections, connections).context("no such pool")?)
        .with_reset_connection(false);
    Ok(Pool::new(OptsBuilder::from_opts(Opts::from_url(url)?).prefer_socket(false).pool_opts(pooling)))
}

/// How many `SELECT` statements the server has run, by its own count.
pub async fn selects(database: &Database) -> f64 {
    status(database, "Com_select").await
}

pub async fn status(database: &Database, counter: &str) -> f64 {
    database.query::<(String, f64)>(&format!("SHOW GLOBAL STATUS LIKE '{counter}'")).await[0].1
}

pub async fn process_id(database: &Database) -> Result<u32> {
    let file = database.query::<String>("SELECT @@pid_file").await.remove(0);
    Ok(std::fs::read_to_string(file)?.trim().parse()?)
}

/// A number from Redis's `INFO`.
pub fn info(redis: &Redis, field: &str) -> Result<f64> {
    Ok(redis.info(field).with_context(|| format!("Redis's INFO has no {field}"))?.parse()?)
}

/// Makes up a product for any key, where the database is not what is measured.
pub struct Generated;

impl<K: Key> Source<K> for Generated {
    type Value = Product;

    async fn load(&self, keys: &[K]) -> Result<Vec<Loaded<Product>>, BoxError> {
        Ok(keys.iter().map(|_| Loaded::Found(Product::new(123_456))).collect())
    }
}

impl<K: Key> Operation<K> for Cache<K, Product> {
    async fn run(&self, key: &K) -> Result<()> {
        ensure!(std::hint::black_box(self.get(key).await?).is_some(), "a product is missing");
        Ok(())
    }
}

/// A node with a cache of the table `product`, in step with the binlog.
pub async fn node(
    settings: forebay::Builder,
    database: &str,
    tune: impl FnOnce(CacheBuilder<u64, Product>) -> CacheBuilder<u64, Product>,
) -> Result<(Forebay, Cache<u64, Product>)> {
    let (forebay, database) = (settings.connect().await?, forebay_sql::Database::connect(database).await?);
    let cache = tune(forebay.cache("product").source(database.table::<Product>("product").await?)).build()?;
    forebay.sync().await?;
    Ok((forebay, cache))
}
