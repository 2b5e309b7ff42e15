//! A transaction on one of the pool's connections, which goes to a blocking thread for each statement.

use forebay::Error;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, ffi, params_from_iter};
use tokio::sync::OwnedSemaphorePermit;

use super::{Sqlite, failure, open, param};
use crate::driver::outcome::{Done, Failure, refused};
use crate::value::Value;

pub(crate) struct Transaction<'a> {
    sqlite: &'a Sqlite,
    held: Option<Box<(Connection, OwnedSemaphorePermit)>>,
}

impl Sqlite {
    pub(in crate::driver) async fn begin(&self) -> Result<Transaction<'_>, Error> {
        let permit = self.permits.clone().acquire_owned().await.map_err(Error::origin)?;
        let (idle, path) = (self.idle.lock().pop(), self.path.clone());
        let begun = tokio::task::spawn_blocking(move || {
            let mut connection = idle.map_or_else(|| open(&path), Ok)?;
            connection.progress_handler(0, None::<fn() -> bool>)?;
            connection.execute_batch("PRAGMA foreign_keys = ON; BEGIN IMMEDIATE")?;
            Ok((connection, permit))
        });
        let held = begun.await.map_err(Error::origin)?.map_err(failure)?;
        Ok(Transaction { sqlite: self, held: Some(Box::new(held)) })
    }
}

impl Transaction<'_> {
    pub(in crate::driver) async fn run(&mut self, sql: &str, params: Vec<Value>) -> Result<Done, Failure> {
        let held = self.held.take().ok_or_else(|| Error::origin("the transaction was cut short"))?;
        let sql = sql.to_owned();
        let ran = tokio::task::spawn_blocking(move || (run(&held.0, &sql, params), held));
        let (done, held) = ran.await.map_err(Error::origin)?;
        self.held = Some(held);
        done.map_err(|cause| match cause.sqlite_error_code() {
            _ if is_duplicate(&cause) => Failure::Duplicate(refused(cause)),
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
                refused(cause).into()
            }
            _ => failure(cause).into(),
        })
    }

    pub(in crate::driver) fn release(self) {
        self.sqlite.idle.lock().extend(self.held.map(|held| held.0));
    }
}

fn is_duplicate(cause: &rusqlite::Error) -> bool {
    let codes = [ffi::SQLITE_CONSTRAINT_PRIMARYKEY, ffi::SQLITE_CONSTRAINT_UNIQUE];
    cause.sqlite_error().is_some_and(|error| codes.contains(&error.extended_code.get()))
}

fn run(connection: &Connection, sql: &str, params: Vec<Value>) -> rusqlite::Result<Done> {
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query(params_from_iter(params.into_iter().map(param)))?;
    let number = match rows.next()?.map(|row| row.get_ref(0)).transpose()? {
        Some(ValueRef::Integer(number)) => Some(number.into()),
        _ => None,
    };
    Ok(Done { matched: connection.changes(), number })
}
