//! MySQL and MariaDB: servers, databases on them, and replicas.

mod database;
mod install;
mod replica;
mod server;
mod statements;

pub use database::Database;
pub use install::Flavor;
pub use replica::Replica;
pub use server::MySql;
pub use statements::StatementLog;
