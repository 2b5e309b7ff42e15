//! Tests against real MySQL, MariaDB and SQLite.

mod behind;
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
mod through;
mod values;
