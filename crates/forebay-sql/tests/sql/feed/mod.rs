//! Feeds, driven by hand as the core drives them, and then under whole caches.
//!
//! Tests on the shared server see each other's binlog. So one that may clear every watch, by writing in statement
//! format or with XA, has a server of its own.

mod barrier;
mod caches;
mod cascades;
mod checks;
mod keys;
mod long;
mod outbox;
mod recovery;
mod rows;
mod sqlite;
mod statements;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use forebay::{Batch, Change, Changes, Error, Name, Source, Tail, Watched};
use forebay_sql::{Database, Json, Resolve, RowsBuilder};
use forebay_testkit::Flavor;
use tokio::sync::watch;

const DEADLINE: Duration = Duration::from_secs(90);

/// What a watch was told: its names, or `None` for all.
type Told = Option<BTreeSet<Name>>;

/// Follows watches, whose targets are `w0`, `w1` and so on.
struct Follower {
    watches: Vec<Changes>,
    tail: Box<dyn Tail>,
    asks: (watch::Sender<u64>, watch::Receiver<u64>),
    position: Vec<u8>,
}

impl Follower {
    async fn new(watches: Vec<Changes>) -> Self {
        let mut follower = Self::open(watches, None).await;
        follower.sync().await;
        follower
    }

    async fn open(watches: Vec<Changes>, from: Option<&[u8]>) -> Self {
        let watched = |(index, changes): (usize, &Changes)| Watched {
            target: format!("w{index}"),
            watch: changes.watch.clone(),
        };
        let watched: Vec<_> = watches.iter().enumerate().map(watched).collect();
        let tail = watches[0].feed.open(&watched, from).await.unwrap();
        Self { watches, tail, asks: watch::channel(0), position: from.unwrap_or_default().to_vec() }
    }

    /// Follows tables by their column `id`.
    async fn of_tables(url: &str, tables: &[&str]) -> Self {
        let database = Database::connect(url).await.unwrap();
        let mut watches = Vec::new();
        for table in tables {
            watches.push(database.changes(table, ["id"]).await.unwrap());
        }
        Self::new(watches).await
    }

    /// Closes the feed, runs `meanwhile`, and opens the feed again at the last position.
    async fn restart(self, meanwhile: impl Future<Output = ()>) -> Self {
        drop(self.tail);
        meanwhile.await;
        Self::open(self.watches, Some(&self.position)).await
    }

    async fn next(&mut self) -> Result<Batch, Error> {
        let batch =
            tokio::time::timeout(DEADLINE, self.tail.next(&mut self.asks.1)).await.expect("a batch")?;
        self.position.clone_from(&batch.position);
        Ok(batch)
    }

    /// All that was committed since the last call.
    async fn sync(&mut self) -> Vec<Told> {
        self.asks.0.send_modify(|ask| *ask += 1);
        let mut told = vec![Some(BTreeSet::new()); self.watches.len()];
        loop {
            let batch = match self.next().await {
                // A busy machine has stalled the server. The core would open the feed again too.
                Err(fault) if fault.to_string().contains("silent") => {
                    let from = Some(&self.position[..]).filter(|position| !position.is_empty());
                    self.tail = Self::open(self.watches.clone(), from).await.tail;
                    continue;
                }
                batch => batch.unwrap(),
            };
            for (watch, change) in batch.changes {
                match change {
                    Change::Names(names) => {
                        told[watch].iter_mut().for_each(|told| told.extend(names.clone()))
                    }
                    Change::All => {
                        told[watch] = None;
                        self.watches[watch].watch.naming().inspect(|naming| naming.reset());
                    }
                }
            }
            if batch.answers == *self.asks.0.borrow() {
                return told;
            }
        }
    }

    /// Checks what each watch is told: `*` for all, or else keys separated by `;`.
    async fn expect(&mut self, why: &str, expected: &[&str]) {
        let told = self.sync().await;
        assert_eq!(told.len(), expected.len());
        for (index, (told, keys)) in told.into_iter().zip(expected).enumerate() {
            let spellings: Vec<_> = keys.split_terminator(';').collect();
            let names = match self.watches[index].watch.naming() {
                _ if *keys == "*" => None,
                Some(naming) if !spellings.is_empty() => {
                    Some(naming.ask(&spellings).await.unwrap().into_iter().map(Result::unwrap).collect())
                }
                _ => Some(spellings.iter().map(|key| Name::from_slice(key.as_bytes())).collect()),
            };
            let show =
                |told: Told| told.map(|all| all.iter().map(|name| name.escape_ascii().to_string()).collect());
            let (told, names): (Option<Vec<_>>, Option<Vec<_>>) = (show(told), show(names));
            assert_eq!(told, names, "watch {index} should be told {keys:?}, after: {why}");
        }
    }

    async fn after(&mut self, db: &forebay_testkit::Database, sql: &str, expected: &[&str]) {
        db.run(sql).await;
        self.expect(sql, expected).await;
    }
}

async fn changes_of(rows: RowsBuilder<Json>) -> Changes {
    Source::<String>::changes(&rows.await.unwrap()).unwrap()
}

/// Names a row by its values, joined by `|`.
struct Joined;

#[async_trait]
impl Resolve for Joined {
    fn id(&self) -> &str {
        "joined"
    }

    async fn resolve(&self, rows: &[Vec<Option<String>>]) -> Result<Change, Error> {
        let join = |row: &Vec<Option<String>>| {
            row.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        Ok(Change::Names(rows.iter().map(|row| Name::from_slice(join(row).as_bytes())).collect()))
    }
}

async fn values_of(database: &Database, tables: &str, columns: &[&str]) -> Changes {
    database.changed_rows(tables, columns.iter().copied(), Arc::new(Joined)).await.unwrap()
}

/// Makes a database with `sql` on the shared server.
async fn shared(sql: &str) -> (forebay_testkit::Database, Database) {
    prepared(forebay_testkit::Database::create(), sql).await
}

/// The same on a server of its own, with more arguments.
async fn private(args: &[&str], sql: &str) -> (forebay_testkit::Database, Database) {
    prepared(forebay_testkit::MySql::with_args(args).database(), sql).await
}

async fn prepared(db: forebay_testkit::Database, sql: &str) -> (forebay_testkit::Database, Database) {
    db.run(sql).await;
    let database = Database::connect(&db.url()).await.unwrap();
    (db, database)
}

fn is_mariadb() -> bool {
    forebay_testkit::MySql::installed_flavor() == Flavor::MariaDb
}

/// Two unrelated tables with one row each.
const A_AND_B: &str = "CREATE TABLE a (id INT PRIMARY KEY, n INT); CREATE TABLE b LIKE a; \
                       INSERT INTO a VALUES (1, 0); INSERT INTO b VALUES (1, 0)";

/// Doubles the rows of `table` that many times, starting from the one with id 1.
fn doubled(table: &str, times: u32) -> String {
    (0..times)
        .map(|time| format!("INSERT INTO {table} (id) SELECT id + {} FROM {table};", 1 << time))
        .collect()
}
