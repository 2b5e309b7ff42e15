//! The three ways of caching that the replays compare. Each value is one node.

use std::time::Duration;

use anyhow::{Context, Result};
use forebay::{Cache, Forebay, Tier};
use mysql_async::Pool;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{AsyncCommands, ExistenceCheck, SetExpiry, SetOptions};

use crate::products::{self, Product};

#[derive(Clone, Copy, PartialEq)]
pub enum Design {
    /// Cache-aside with one TTL.
    Plain,
    /// Cache-aside with jitter, a mutex with a second look, and cached nulls.
    Careful,
    Forebay,
    ForebayWithoutJitter,
    ForebayWithLogicalExpiry,
}

impl Design {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "Plain recipe",
            Self::Careful => "Careful recipe",
            Self::Forebay => "Forebay",
            Self::ForebayWithoutJitter => "Forebay, jitter off",
            Self::ForebayWithLogicalExpiry => "Forebay, logical expiry",
        }
    }
}

pub enum Shop {
    Recipe(Recipe),
    Forebay(Cache<u64, Product>),
}

impl Shop {
    pub async fn open(design: Design, redis: &str, database: &str, ttl: Duration) -> Result<Self> {
        if let Design::Plain | Design::Careful = design {
            // Without retries a dead Redis fails at once, and the recipe falls back on the database.
            let config = ConnectionManagerConfig::new().set_number_of_retries(0);
            let redis = ConnectionManager::new_with_config(redis::Client::open(redis)?, config).await?;
            let careful = design == Design::Careful;
            return Ok(Self::Recipe(Recipe { redis, pool: products::pool(database)?, ttl, careful }));
        }
        let node = products::node(Forebay::builder("bench").redis(redis), database, |cache| match design {
            Design::ForebayWithoutJitter => cache.ttl(ttl).jitter(0.0),
            Design::ForebayWithLogicalExpiry => cache.ttl(ttl).stale_while_revalidate(Duration::MAX),
            _ => cache.ttl(ttl),
        });
        Ok(Self::Forebay(node.await?.1))
    }

    /// An item's stock, and where it came from. A recipe's reader that waited for the mutex waited for the database.
    pub async fn stock(&self, id: u64) -> Result<(i64, Tier)> {
        let (stock, from) = match self {
            Self::Recipe(recipe) => {
                recipe.read(id).await.map(|(product, from)| (product.map(|product| product.stock), from))?
            }
            Self::Forebay(cache) => cache
                .read(&id)
                .await
                .map(|answer| (answer.value.map(|product| product.stock), answer.from))?,
        };
        Ok((stock.context("an item is missing")?, from))
    }

    /// What the application does after a write. With Forebay that is nothing.
    pub async fn written(&self, id: u64) {
        if let Self::Recipe(recipe) = self {
            let _ = recipe.redis.clone().del::<_, ()>(format!("product:{id}")).await;
        }
    }
}

pub struct Recipe {
    redis: ConnectionManager,
    pool: Pool,
    ttl: Duration,
    careful: bool,
}

impl Recipe {
    async fn read(&self, id: u64) -> Result<(Option<Product>, Tier)> {
        let (mut redis, key, lock) =
            (self.redis.clone(), format!("product:{id}"), format!("lock:product:{id}"));
        let mutex =
            || SetOptions::default().conditional_set(ExistenceCheck::NX).with_expiration(SetExpiry::EX(10));
        let mut from = Tier::Redis;
        loop {
            if let Some(product) = self.cached(&key).await {
                return Ok((product, from));
            }
            from = Tier::Database;
            if !self.careful {
                return Ok((self.load(id, &key).await?, from));
            }
            if redis.set_options(&lock, 1, mutex()).await.unwrap_or(true) {
                let product = match self.cached(&key).await {
                    Some(product) => Ok(product),
                    None => self.load(id, &key).await,
                };
                let _ = redis.del::<_, ()>(&lock).await;
                return Ok((product?, from));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn cached(&self, key: &str) -> Option<Option<Product>> {
        serde_json::from_slice(&self.redis.clone().get::<_, Option<Vec<u8>>>(key).await.ok()??).ok()
    }

    async fn load(&self, id: u64, key: &str) -> Result<Option<Product>> {
        let product = Product::select(&self.pool, id).await?;
        if self.careful || product.is_some() {
            let ttl = self.ttl.mul_f64(if self.careful { 1.0 - 0.1 * fastrand::f64() } else { 1.0 });
            let _ = self
                .redis
                .clone()
                .pset_ex::<_, _, ()>(key, serde_json::to_vec(&product)?, ttl.as_millis() as u64)
                .await;
        }
        Ok(product)
    }
}
