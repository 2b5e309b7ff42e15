//! A pool of SQLite connections, used on the runtime's blocking threads.

mod transaction;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use forebay::Error;
use parking_lot::Mutex;
use rusqlite::types::{Value as Stored, ValueRef};
use rusqlite::{Connection, OpenFlags};
use tokio::sync::Semaphore;

pub(super) use self::transaction::Transaction;
use super::ResultSet;
use crate::column::{Column, ColumnType};
use crate::value::Value;

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const PREPARED_STATEMENTS: usize = 64;
/// How many steps of SQLite's machine pass between checks that the caller still waits.
const STEPS_BETWEEN_CHECKS: i32 = 10_000;

pub(crate) struct Sqlite {
    path: PathBuf,
    name: String,
    permits: Arc<Semaphore>,
    idle: Arc<Mutex<Vec<Connection>>>,
}

/// Tells a blocking job, when dropped, that its caller has gone.
#[derive(Default)]
struct Caller(Arc<AtomicBool>);

impl Drop for Caller {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Sqlite {
    pub(super) async fn new(path: &str, max_connections: usize) -> Result<Self, Error> {
        let path = std::fs::canonicalize(path)
            .map_err(|cause| Error::config(format!("cannot open the SQLite file {path:?}: {cause}")))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let sqlite =
            Self { path, name, permits: Arc::new(Semaphore::new(max_connections)), idle: Arc::default() };
        sqlite.select("SELECT count(*) FROM sqlite_schema", Vec::new()).await?;
        Ok(sqlite)
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) async fn select(&self, sql: &str, params: Vec<Value>) -> Result<ResultSet, Error> {
        let sql = sql.to_owned();
        self.run(move |connection| {
            let mut statement = connection.prepare_cached(&sql)?;
            let mut rows = statement.query(rusqlite::params_from_iter(params.into_iter().map(param)))?;
            let (mut described, mut values) = (Vec::new(), Vec::new());
            while let Some(row) = rows.next()? {
                // Only after the first step is the statement sure to follow the present schema.
                if described.is_empty() {
                    described = columns(row.as_ref());
                }
                for (index, column) in described.iter().enumerate() {
                    values.push(value(row.get_ref(index)?, column));
                }
            }
            Ok(ResultSet { names: described.into_iter().map(|column| column.name).collect(), values })
        })
        .await
    }

    pub(super) async fn describe(&self, sql: &str) -> Result<Vec<Column>, Error> {
        let sql = sql.to_owned();
        self.run(move |connection| {
            // Preparing does not notice that another connection changed the schema. Reading does.
            connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
            Ok(columns(&connection.prepare(&sql)?))
        })
        .await
    }

    /// Runs `job` on a blocking thread, and interrupts it if this future is dropped.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.permits.clone().acquire_owned().await.map_err(Error::origin)?;
        let caller = Caller::default();
        let (gone, idle, path) = (caller.0.clone(), self.idle.clone(), self.path.clone());
        let outcome = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let reused = idle.lock().pop();
            let mut connection = reused.map_or_else(|| open(&path), Ok)?;
            connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(move || gone.load(Ordering::Relaxed)))?;
            let outcome = job(&mut connection);
            idle.lock().push(connection);
            outcome
        });
        outcome.await.map_err(Error::origin)?.map_err(failure)
    }
}

fn failure(cause: rusqlite::Error) -> Error {
    match cause.sqlite_error_code() {
        None | Some(rusqlite::ErrorCode::Unknown | rusqlite::ErrorCode::NotADatabase) => {
            Error::config(format!("SQLite: {cause}"))
        }
        Some(_) => Error::origin(format!("SQLite failed: {cause}")),
    }
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(PREPARED_STATEMENTS);
    Ok(connection)
}

fn columns(statement: &rusqlite::Statement<'_>) -> Vec<Column> {
    statement
        .columns()
        .map(|column| Column::declared(column.name(), column.decl_type().unwrap_or("")))
        .collect()
}

fn param(value: Value) -> Stored {
    match value {
        Value::Null | Value::NotUtf8 => Stored::Null,
        Value::Int(number) => Stored::Integer(number),
        Value::UInt(number) => i64::try_from(number).map_or(Stored::Real(number as f64), Stored::Integer),
        Value::Float(number) => Stored::Real(number.into()),
        Value::Double(number) => Stored::Real(number),
        Value::Text(text) | Value::Json(text) => Stored::Text(text),
        Value::Bytes(bytes) => Stored::Blob(bytes),
    }
}

/// SQLite has no decimals or times of its own. A column that is declared as one is rendered as MySQL's would be.
fn value(value: ValueRef<'_>, column: &Column) -> Value {
    match (value, column.kind) {
        (ValueRef::Null, _) => Value::Null,
        (ValueRef::Integer(number), ColumnType::Decimal) => decimal(number.to_string(), column.scale),
        (ValueRef::Real(number), ColumnType::Decimal) if number.is_finite() => {
            decimal(number.to_string(), column.scale)
        }
        (ValueRef::Integer(number), _) => Value::Int(number),
        (ValueRef::Real(number), _) => Value::Double(number),
        (ValueRef::Blob(bytes), _) => Value::Bytes(bytes.to_vec()),
        (ValueRef::Text(bytes), kind) => {
            std::str::from_utf8(bytes).map_or(Value::NotUtf8, |text| Value::Text(moment(text, kind)))
        }
    }
}

fn decimal(mut text: String, scale: u32) -> Value {
    let has = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    if has == 0 && scale > 0 {
        text.push('.');
    }
    text.extend(std::iter::repeat_n('0', (scale as usize).saturating_sub(has)));
    Value::Text(text)
}

fn moment(text: &str, kind: ColumnType) -> String {
    let plain =
        |time: &str| time.len() >= 8 && time.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.'));
    let zone = match kind {
        ColumnType::DateTime => "",
        ColumnType::Timestamp => "Z",
        _ => return text.to_owned(),
    };
    match text.split_once([' ', 'T']) {
        Some((date, time)) if date.len() == 10 && plain(time) => format!("{date}T{time}{zone}"),
        _ => text.to_owned(),
    }
}
