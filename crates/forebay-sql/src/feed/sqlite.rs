//! Notices writes to a SQLite file by any other connection. SQLite does not say what changed, so every watch clears.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use forebay::{Batch, Change, Error, Feed, Tail, Watched};
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tokio::sync::watch;

use crate::driver::Sqlite;

const PAUSE: Duration = Duration::from_millis(4);

/// A counter means nothing to another connection, so a position says only that someone has followed before.
const POSITION: &[u8] = b"[1]";

pub(super) struct SqliteFeed {
    id: String,
    path: PathBuf,
}

impl SqliteFeed {
    pub(super) fn new(sqlite: &Sqlite) -> Self {
        Self { id: format!("sqlite:{}", sqlite.path().display()), path: sqlite.path().to_owned() }
    }
}

#[async_trait]
impl Feed for SqliteFeed {
    fn id(&self) -> &str {
        &self.id
    }

    async fn open(&self, watches: &[Watched], from: Option<&[u8]>) -> Result<Box<dyn Tail>, Error> {
        let path = self.path.clone();
        let (counter, version) = blocking(move || Counter::open(path)).await?;
        let version = from.is_none().then_some(version);
        Ok(Box::new(SqliteTail { counter: Some(counter), version, watches: watches.len(), answered: 0 }))
    }
}

struct SqliteTail {
    /// Away while it is being read on another thread.
    counter: Option<Counter>,
    version: Option<i64>,
    watches: usize,
    answered: u64,
}

#[async_trait]
impl Tail for SqliteTail {
    async fn next(&mut self, asks: &mut watch::Receiver<u64>) -> Result<Batch, Error> {
        loop {
            let ask = *asks.borrow_and_update();
            let must_read = ask > self.answered || self.version.is_none();
            let mut counter = self.counter.take().ok_or_else(|| Error::origin("the feed was cancelled"))?;
            let (version, counter) = blocking(move || Ok((counter.read(must_read)?, counter))).await?;
            self.counter = Some(counter);
            if version.is_some() && (must_read || version != self.version) {
                let cleared = if version == self.version { 0 } else { self.watches };
                (self.version, self.answered) = (version, ask);
                let changes = (0..cleared).map(|watch| (watch, Change::All)).collect();
                return Ok(Batch { changes, position: POSITION.to_vec(), answers: ask });
            }
            super::pause(asks, PAUSE).await;
        }
    }
}

struct Counter {
    connection: Connection,
    /// The file, unless it has a write-ahead log. Without one, reading takes a lock that fails a writer who does not
    /// wait, so the counter is read only when the file has been written lately, or someone asks.
    file: Option<PathBuf>,
    /// When the file was last written, as seen at the last three reads. File times are coarser than [`PAUSE`].
    written: [Option<SystemTime>; 3],
}

impl Counter {
    fn open(path: PathBuf) -> Result<(Self, i64), Error> {
        let connection =
            Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(failed)?;
        let mode: String =
            connection.pragma_query_value(None, "journal_mode", |row| row.get(0)).map_err(failed)?;
        let version = data_version(&connection).map_err(failed)?;
        connection.busy_timeout(Duration::ZERO).map_err(failed)?;
        let file = (mode != "wal").then_some(path);
        Ok((Self { connection, file, written: [None; 3] }, version))
    }

    /// `None` if there was no need to read, or a writer has the file.
    fn read(&mut self, must_read: bool) -> Result<Option<i64>, Error> {
        let written =
            self.file.as_ref().and_then(|file| file.metadata().and_then(|data| data.modified()).ok());
        if !must_read && written.is_some() && self.written == [written; 3] {
            return Ok(None);
        }
        match data_version(&self.connection) {
            Ok(version) => {
                self.written = [self.written[1], self.written[2], written];
                Ok(Some(version))
            }
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(None),
            Err(error) => Err(failed(error)),
        }
    }
}

fn data_version(connection: &Connection) -> rusqlite::Result<i64> {
    connection.pragma_query_value(None, "data_version", |row| row.get(0))
}

fn failed(error: rusqlite::Error) -> Error {
    Error::origin(format!("cannot follow the database: {error}"))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::origin)?
}
