//! MySQL, MariaDB and SQLite as sources and change feeds for Forebay.

mod database;
mod driver;
mod naming;
mod schema;
mod value;

pub use database::{Database, DatabaseBuilder, Follow};
pub use schema::{Column, ColumnType, TableInfo, UniqueKey};
pub use value::Json;
