//! The testkit's own promises, on which the other tests rely.

mod mysql;
mod process;
mod proxy;
mod redis;
