//! The inputs. Each differs in one way from the first: rows of 50 bytes with integer keys, read by 64 tasks.

use std::time::Duration;

use anyhow::Result;
use forebay_testkit::Database;
use mysql_async::prelude::Queryable;
use serde::{Deserialize, Serialize};

use crate::harness::Plan;

/// What the proxies add, each way.
pub const DELAY: Duration = Duration::from_millis(1);
pub const QUERY: &str =
    "SELECT t0.id, t0.n, t0.body, numbers.i FROM t0 JOIN numbers ON numbers.i = t0.id % 100";
/// A list has this many rows, and shows the last half of them.
pub const LIST_ROWS: u64 = 10;
/// The rows of the table `numbers`, from which the others are made.
const NUMBERS: u64 = 10_000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Input {
    Small,
    Large,
    Text,
    Composite,
    List,
    Query,
    Caches,
    Connections,
    Cluster,
    Delay,
    Huge,
}

impl Input {
    pub const WIDE: [Self; 10] = {
        use Input::*;
        [Small, Large, Text, Composite, List, Query, Caches, Connections, Cluster, Delay]
    };

    pub fn title(self) -> &'static str {
        match self {
            Self::Small => "50 bytes",
            Self::Large => "1 MB",
            Self::Text => "Text keys",
            Self::Composite => "Composite keys",
            Self::List => "Lists",
            Self::Query => "A join",
            Self::Caches => "200 caches",
            Self::Connections => "5,000 clients",
            Self::Cluster => "Cluster",
            Self::Delay => "1 ms away",
            Self::Huge => "10M rows",
        }
    }

    /// The columns before `n` and `body`, and their values in the row numbered `i`.
    fn columns(self) -> (&'static str, String) {
        match self {
            Self::Text => ("id VARCHAR(64) PRIMARY KEY", "CONCAT(IF(i % 2, 'Müller', 'Miller'), i)".into()),
            Self::Composite => {
                ("shop CHAR(8), id BIGINT, PRIMARY KEY (shop, id)", "CONCAT('eu', i % 7), i".into())
            }
            Self::List => {
                ("id BIGINT PRIMARY KEY, owner BIGINT, KEY (owner, id)", format!("i, i DIV {LIST_ROWS}"))
            }
            _ => ("id BIGINT PRIMARY KEY", "i".into()),
        }
    }
}

/// An input at one size. The cache `t0` has the table `t0`, and so on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setting {
    pub input: Input,
    pub keys: u64,
    pub caches: u64,
    pub tasks: usize,
    pub redis: String,
    pub database: String,
}

impl Setting {
    pub fn new(plan: &Plan, input: Input, scale: u64, redis: String, database: String) -> Self {
        let keys = match input {
            Input::Large => 10,
            Input::Huge => 1_000_000,
            _ => 1000,
        };
        let keys = plan.size(keys) * scale;
        let caches = if input == Input::Caches { plan.size(20) * scale } else { 1 };
        let tasks = if input == Input::Connections { plan.size(500) * scale } else { 64 };
        Self { input, keys, caches, tasks: tasks as usize, redis, database }
    }

    /// The cache and the spelling of the key numbered `i`.
    pub fn key(&self, i: u64) -> (u64, String) {
        let (cache, i) = (i % self.caches, i / self.caches);
        let spelling = match self.input {
            Input::Text => format!("{}{i}", if i % 2 == 1 { "müller" } else { "miller" }),
            Input::Composite => format!("eu{}:{i}", i % 7),
            _ => i.to_string(),
        };
        (cache, spelling)
    }

    /// Up to 100 keys of one cache. The pages numbered below `pages()` have each key once.
    pub fn page(&self, page: u64) -> (u64, Vec<String>) {
        let numbers = (page..self.keys).step_by(self.pages() as usize);
        (page % self.caches, numbers.map(|i| self.key(i).1).collect())
    }

    pub fn pages(&self) -> u64 {
        self.keys.div_ceil(100).next_multiple_of(self.caches)
    }

    fn body_bytes(&self) -> usize {
        if self.input == Input::Large { 1_000_000 } else { 23 }
    }

    /// A row to put, as JSON.
    pub fn row(&self) -> String {
        format!(r#"{{"n":0,"body":"{}"}}"#, "y".repeat(self.body_bytes()))
    }

    pub async fn create(&self, database: &Database) -> Result<()> {
        let mut connection = database.connect().await;
        let numbers = Vec::from_iter((0..NUMBERS).map(|i| format!("({i})"))).join(",");
        let first = "SET NAMES utf8mb4; SET sql_log_bin = 0; CREATE TABLE numbers (i BIGINT PRIMARY KEY)";
        connection.query_drop(format!("{first}; INSERT INTO numbers VALUES {numbers}")).await?;
        let rows = self.keys / self.caches * if self.input == Input::List { LIST_ROWS } else { 1 };
        let ((columns, values), bytes) = (self.input.columns(), self.body_bytes());
        let body = if self.input == Input::Large { "MEDIUMTEXT" } else { "VARCHAR(40)" };
        for table in 0..self.caches {
            connection
                .query_drop(format!("CREATE TABLE t{table} ({columns}, n BIGINT, body {body})"))
                .await?;
            for first in (0..rows).step_by(NUMBERS as usize) {
                let numbers = format!("SELECT i + {first} AS i FROM numbers WHERE i < {}", rows - first);
                let select = format!("SELECT {values}, 0, REPEAT('x', {bytes}) FROM ({numbers}) AS s");
                connection.query_drop(format!("INSERT INTO t{table} {select}")).await?;
            }
        }
        Ok(())
    }
}
