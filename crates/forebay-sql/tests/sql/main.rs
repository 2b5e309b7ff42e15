//! Tests against real MySQL, MariaDB and SQLite.

mod connect;
mod evict;
mod feed;
mod fixture;
mod fresh;
mod keys;
mod lists;
mod naming;
mod queries;
mod schema;
mod values;
