//! Runs Forebay beside its peers on throwaway servers, and prints medians, spread and ratios.

mod cold;
mod harness;
mod memory;
mod products;
mod shared;

use clap::{Parser, ValueEnum};

/// Every contender gets the allocator that the server has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// A hit in memory
    Memory,
    /// A hit in Redis
    Redis,
    /// A miss in both
    Cold,
}

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// The scenarios to run; all of them by default
    scenarios: Vec<Scenario>,
    #[command(flatten)]
    plan: harness::Plan,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { scenarios, plan } = Arguments::parse();
    for scenario in if scenarios.is_empty() { Scenario::value_variants() } else { &scenarios } {
        match scenario {
            Scenario::Memory => memory::run(&plan).await?,
            Scenario::Redis => shared::run(&plan).await?,
            Scenario::Cold => cold::run(&plan).await?,
        }
    }
    Ok(())
}
