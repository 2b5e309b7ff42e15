//! Replays of a sale: 2,000 readers on two nodes, while entries expire together or servers fail.

mod chart;
mod replay;
mod shops;

use std::time::Duration;

use anyhow::Result;

use self::replay::{Event, Record, Script};
use self::shops::Design;
use crate::harness::{Plan, short};

const RECIPES: [Design; 2] = [Design::Plain, Design::Careful];

pub async fn expiry(plan: &Plan) -> Result<()> {
    let script = Script { seconds: 40, ttl: Duration::from_secs(30), writes: false, events: &[] };
    let ours = [Design::Forebay, Design::ForebayWithoutJitter, Design::ForebayWithLogicalExpiry];
    compare(plan, "Mass expiry: every item was loaded at 0 s with a TTL of 30 s", "expiry", &script, &ours)
        .await
}

pub async fn outages(plan: &Plan) -> Result<()> {
    let events = &[
        (5, Event::FlushAll),
        (10, Event::KillRedis),
        (40, Event::RestartRedis),
        (50, Event::KillMySql),
        (80, Event::RestartMySql),
    ];
    let script = Script { seconds: 95, ttl: Duration::from_secs(3600), writes: true, events };
    compare(
        plan,
        "FLUSHALL at 5 s, Redis down from 10 to 40 s, MySQL down from 50 to 80 s",
        "outages",
        &script,
        &[Design::Forebay],
    )
    .await
}

async fn compare(plan: &Plan, title: &str, file: &str, script: &Script, ours: &[Design]) -> Result<()> {
    println!("\n### {title}\n");
    println!(
        "| | Reads | Waited for a load | Statements a second, median | Peak | Worst p99, ms | Errors | Shed | Marked stale | Stalest unmarked, ms |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    let mut records: Vec<(&str, Record)> = Vec::new();
    for &design in RECIPES.iter().chain(ours).filter(|design| design.name().contains(&plan.only)) {
        let record = replay::run(design, script).await?;
        let [_, median, peak] = crate::harness::spread(record.statements.iter().copied());
        let worst = record.p99.iter().copied().fold(0.0, f64::max);
        let Record { reads, loaded, errors, shed, stale, stalest, .. } = record;
        let errors = record.first_error.map_or("0".into(), |second| format!("{errors}, from {second} s"));
        println!(
            "| {} | {} | {:.3}% | {median} | {peak} | {worst:.2} | {errors} | {shed} | {stale} | {stalest:.0} |",
            design.name(),
            short(reads as f64),
            loaded as f64 * 100.0 / reads as f64,
        );
        records.push((design.name(), record));
    }
    if !plan.only.is_empty() {
        return Ok(());
    }
    chart::draw(&format!("{}/../docs/{file}.svg", env!("CARGO_MANIFEST_DIR")), title, &records)
}
