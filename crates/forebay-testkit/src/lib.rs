//! Throwaway servers and a fault proxy for the tests of Forebay.
//!
//! Every server listens on a loopback port of its own, and ends with its handle or with the test process,
//! however that ends. Starting one blocks until it answers. Whatever goes wrong is a panic that says why.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `FOREBAY_TEST_REDIS_SERVER` | The `redis-server` or `valkey-server` program |
//! | `FOREBAY_TEST_MYSQLD` | The `mariadbd` or `mysqld` program |
//! | `FOREBAY_TEST_MYSQL_ARGS` | More arguments for it, separated by spaces |

mod certificates;
mod gate;
mod mutate;
mod mysql;
mod port;
mod process;
mod program;
mod proxy;
mod redis;
mod wait;

pub use crate::certificates::Certificates;
pub use crate::gate::Gate;
pub use crate::mutate::check_mutations;
pub use crate::mysql::{Database, Flavor, MySql, Replica, StatementLog};
pub use crate::port::free_port;
pub use crate::process::Process;
pub use crate::proxy::Proxy;
pub use crate::redis::{Cluster, Redis, Sentinel};
pub use crate::wait::{eventually, eventually_blocking};
