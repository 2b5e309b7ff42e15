//! Serves MySQL rows to any Redis or HTTP client, through memory and Redis.
//!
//! ```no_run
//! use forebay_server::{Config, Server};
//!
//! # async fn example() -> Result<(), forebay::Error> {
//! let server = Server::open(Config::load("forebay.toml".as_ref())?).await?;
//! println!("listening on {}", server.resp_address());
//! server.run(async { tokio::signal::ctrl_c().await.unwrap() }).await
//! # }
//! ```

mod access;
mod budget;
mod commands;
mod config;
mod http;
mod listener;
mod monitor;
mod resp;
mod server;
mod service;

pub use commands::run;
pub use config::Config;
#[cfg(any(test, fuzzing))]
pub use resp::fuzz;
pub use server::Server;
