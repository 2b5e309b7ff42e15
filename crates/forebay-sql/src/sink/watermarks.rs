//! Reads and moves the watermarks, which say how far each queue has been applied.

use forebay::{Advance, Error, ErrorKind};

use crate::Database;
use crate::driver::{Failure, Transaction};
use crate::schema::WATERMARK_TABLE;
use crate::value::Value;

pub(super) async fn create(database: &Database) -> Result<(), Error> {
    match read(database, "").await {
        Err(cause) if cause.kind() == ErrorKind::Config => {}
        found => return found.map(drop),
    }
    let engine = if database.driver().is_sqlite() { "" } else { " ENGINE = InnoDB" };
    let sql = format!(
        "CREATE TABLE IF NOT EXISTS {WATERMARK_TABLE} (queue CHAR(16) PRIMARY KEY, watermark BIGINT NOT NULL){engine}"
    );
    let mut transaction = database.driver().begin().await?;
    let created = transaction.run(&sql, Vec::new()).await;
    transaction.end(created).await.map(drop).map_err(|cause| {
        Error::config(format!(
            "write-behind needs a table of its own: run `{sql}`, and grant SELECT, INSERT and UPDATE on it: {}",
            Error::from(cause)
        ))
    })
}

pub(super) async fn read(database: &Database, queue: &str) -> Result<u64, Error> {
    let sql = format!("SELECT watermark FROM {WATERMARK_TABLE} WHERE queue = ?");
    Ok(database.select(&sql, vec![queue.into()]).await?.rows().next().map_or(0, |row| row[0].count()))
}

/// Compares and sets. As the first statement of a flush, it also makes rival flushers take turns.
pub(super) async fn advance(
    transaction: &mut Transaction<'_>,
    advance: Advance<'_>,
) -> Result<bool, Failure> {
    let mut values = vec![Value::UInt(advance.to), advance.queue.into()];
    let sql = if advance.from == 0 {
        format!("INSERT INTO {WATERMARK_TABLE} (watermark, queue) VALUES (?, ?)")
    } else {
        values.push(Value::UInt(advance.from));
        format!("UPDATE {WATERMARK_TABLE} SET watermark = ? WHERE queue = ? AND watermark = ?")
    };
    match transaction.run(&sql, values).await {
        Ok(done) => Ok(done.matched == 1),
        Err(Failure::Duplicate(_)) => Ok(false),
        // No write is to be set aside for this table's fault.
        Err(Failure::Other(cause)) => {
            Err(Error::origin(format!("{WATERMARK_TABLE} cannot be written: {cause}")).into())
        }
        Err(deadlock) => Err(deadlock),
    }
}
