//! Runs that take too long for every change: `cargo test --workspace --test server -- --ignored --nocapture`.

mod failover;
mod sakila;
mod soak;
mod writes;
