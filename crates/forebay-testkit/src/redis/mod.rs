//! Redis: one server, Sentinel and Cluster.

mod cluster;
mod sentinel;
mod server;

pub use cluster::Cluster;
pub use sentinel::Sentinel;
pub use server::Redis;
