//! MySQL, MariaDB and SQLite as sources and change feeds for Forebay.

mod collation;
mod column;
mod database;
mod driver;
mod evict;
mod feed;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod naming;
mod query;
mod rows;
mod schema;
mod sink;
mod value;

pub use column::{Column, ColumnType};
pub use database::{Database, DatabaseBuilder, Follow};
pub use feed::{Finding, OutboxEntry, Resolve, Severity};
pub use rows::{MAX_LIST_ROWS, Rows, RowsBuilder};
pub use schema::{TableInfo, UniqueKey};
pub use sink::TableSink;
pub use value::Json;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct LibraryPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/writes.md")]
struct WritesPage;
