//! A throwaway database of either kind, and short ways to load from it.

use std::time::Duration;

use forebay::{Builder, Error, ErrorKind, Forebay, Loaded, Source};
use forebay_sql::{Database, Json, Rows, RowsBuilder};
use forebay_testkit::Flavor;
use serde::de::DeserializeOwned;

/// So long that no test meets it by being slow.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Settings under which only what a test does on purpose makes anything time out.
pub(crate) fn patient(namespace: &str) -> Builder {
    Forebay::builder(namespace).redis_timeout(PATIENCE).timeout(PATIENCE).max_staleness(PATIENCE)
}

pub(crate) struct Fixture {
    pub(crate) database: Database,
    backend: Backend,
}

enum Backend {
    MySql(forebay_testkit::Database),
    Sqlite(tempfile::TempDir),
}

impl Fixture {
    pub(crate) async fn mysql(setup: &str) -> Self {
        Self::on(forebay_testkit::Database::create(), setup).await
    }

    pub(crate) async fn on(db: forebay_testkit::Database, setup: &str) -> Self {
        db.run(setup).await;
        Self { database: Database::connect(&db.url()).await.unwrap(), backend: Backend::MySql(db) }
    }

    pub(crate) async fn sqlite(setup: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("shop.db");
        rusqlite::Connection::open(&path).unwrap().execute_batch(setup).unwrap();
        let database = Database::connect(&format!("sqlite:{}", path.display())).await.unwrap();
        Self { database, backend: Backend::Sqlite(folder) }
    }

    /// The same tables in the test server and in SQLite.
    pub(crate) async fn both(setup: &str) -> [Self; 2] {
        [Self::mysql(setup).await, Self::sqlite(setup).await]
    }

    pub(crate) fn server(&self) -> Option<&forebay_testkit::Database> {
        match &self.backend {
            Backend::MySql(db) => Some(db),
            Backend::Sqlite(_) => None,
        }
    }

    pub(crate) fn is_mariadb(&self) -> bool {
        self.server().is_some_and(|db| db.flavor() == Flavor::MariaDb)
    }

    pub(crate) async fn run(&self, sql: &str) {
        match &self.backend {
            Backend::MySql(db) => db.run(sql).await,
            Backend::Sqlite(folder) => {
                rusqlite::Connection::open(folder.path().join("shop.db"))
                    .unwrap()
                    .execute_batch(sql)
                    .unwrap();
            }
        }
    }

    pub(crate) fn table(&self, name: &str) -> RowsBuilder<Json> {
        self.database.table(name)
    }

    pub(crate) fn query(&self, select: &str) -> RowsBuilder<Json> {
        self.database.query(select)
    }
}

pub(crate) async fn try_load<V: DeserializeOwned + Send + 'static>(
    rows: &Rows<V>,
    keys: &[impl ToString],
) -> Result<Vec<Loaded<V>>, Error> {
    let keys: Vec<String> = keys.iter().map(ToString::to_string).collect();
    Ok(rows.load(&keys).await?)
}

/// For each key its JSON, `missing`, `invalid`, or the message of any other failure.
pub(crate) async fn load(rows: &Rows<Json>, keys: &[impl ToString]) -> Vec<String> {
    let show = |loaded: Loaded<Json>| match loaded {
        Loaded::Found(json) => json.to_string(),
        Loaded::Missing => "missing".to_owned(),
        Loaded::Failed(cause) if cause.kind() == ErrorKind::Invalid => "invalid".to_owned(),
        Loaded::Failed(cause) => cause.to_string(),
    };
    try_load(rows, keys).await.unwrap().into_iter().map(show).collect()
}

/// As [`load`], with each row cut down to its column `id` and each list to those of its rows.
pub(crate) async fn ids(rows: &Rows<Json>, keys: &[impl ToString]) -> Vec<String> {
    let cut = |text: String| match serde_json::from_str(&text) {
        Ok(serde_json::Value::Array(rows)) => {
            rows.iter().map(|row| row["id"].to_string()).collect::<Vec<_>>().join(" ")
        }
        Ok(row) => row["id"].to_string(),
        Err(_) => text,
    };
    load(rows, keys).await.into_iter().map(cut).collect()
}

/// Checks that the source is refused at start-up, with a message that has each of `words`.
pub(crate) async fn refused(builder: RowsBuilder<Json>, words: &[&str]) {
    let error = builder.await.expect_err(&format!("refused for {words:?}"));
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} are not all in: {error}");
}

/// A query of the numbers from 0 to below `10^digits`, as the column `n`.
pub(crate) fn numbers(digits: u32) -> String {
    let ten: Vec<_> = (0..10).map(|digit| format!("SELECT {digit} AS d")).collect();
    let sum: Vec<_> = (0..digits).map(|place| format!("d{place}.d * {}", 10u32.pow(place))).collect();
    let from: Vec<_> =
        (0..digits).map(|place| format!("({}) AS d{place}", ten.join(" UNION ALL "))).collect();
    format!("(SELECT {} AS n FROM {}) AS numbers", sum.join(" + "), from.join(", "))
}
