//! Runs Forebay beside its peers on throwaway servers, and prints medians, spread and ratios.

mod cold;
mod follower;
mod harness;
mod memory;
mod penetration;
mod products;
mod shared;
mod storm;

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
    /// The follower catching up on the binlog
    CatchUp,
    /// From a commit to a fresh read on another node
    Freshness,
    /// Mass expiry under 2,000 readers
    Expiry,
    /// FLUSHALL, Redis down and MySQL down under 2,000 readers
    Outages,
    /// A million keys that do not exist
    Penetration,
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
            Scenario::CatchUp => follower::catch_up(&plan).await?,
            Scenario::Freshness => follower::freshness().await?,
            Scenario::Expiry => storm::expiry().await?,
            Scenario::Outages => storm::outages().await?,
            Scenario::Penetration => penetration::run().await?,
        }
    }
    Ok(())
}
