//! Runs Forebay beside its peers on throwaway servers, and prints medians, spread and ratios.

mod cold;
mod follower;
mod harness;
mod lock;
mod memory;
mod mix;
mod peers;
mod penetration;
mod products;
mod server;
mod shared;
mod storm;
#[cfg(feature = "peers")]
mod two_tier;
mod wide;
mod writes;

use std::process::ExitCode;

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
    /// A shop's mix of reads and writes on two nodes
    Mix,
    /// A lock, with and without contention
    Lock,
    /// Write-behind, with every server syncing to disk
    Writes,
    /// The server's GET and MGET
    Resp,
    /// The server's HTTP
    Http,
    /// The server's memory
    Size,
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
    /// Every other feature, through each interface, on ten inputs at two sizes
    Wide,
    /// The same jobs in the library, on a million rows and on ten million
    Huge,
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
async fn main() -> anyhow::Result<ExitCode> {
    if let Ok(role) = std::env::var(server::ROLE) {
        return if role == wide::LIBRARY { wide::play().await } else { server::play(&role).await };
    }
    let Arguments { scenarios, plan } = Arguments::parse();
    for scenario in if scenarios.is_empty() { Scenario::value_variants() } else { &scenarios } {
        match scenario {
            Scenario::Memory => memory::run(&plan).await?,
            Scenario::Redis => shared::run(&plan).await?,
            Scenario::Cold => cold::run(&plan).await?,
            Scenario::Mix => mix::run(&plan).await?,
            Scenario::Lock => lock::run(&plan).await?,
            Scenario::Writes => writes::run(&plan).await?,
            Scenario::Resp => server::resp(&plan).await?,
            Scenario::Http => server::http(&plan).await?,
            Scenario::Size => server::size(&plan).await?,
            Scenario::CatchUp => follower::catch_up(&plan).await?,
            Scenario::Freshness => follower::freshness().await?,
            Scenario::Expiry => storm::expiry(&plan).await?,
            Scenario::Outages => storm::outages(&plan).await?,
            Scenario::Penetration => penetration::run().await?,
            Scenario::Wide => wide::run(&plan).await?,
            Scenario::Huge => wide::huge(&plan).await?,
        }
    }
    Ok(ExitCode::SUCCESS)
}
