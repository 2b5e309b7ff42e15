//! The real server, in a process of its own. Rates are for each second of the servers' CPU time, because on a
//! small machine the client takes as much of the wall clock as they do.

mod child;
mod http;
mod load;

use anyhow::{Context, Result, ensure};
use forebay_testkit::{Database, MySql, Redis};

use crate::harness::{Comparison, Plan, resident, zipf};
use crate::products::{self, Product, info};
pub use child::{Child, ROLE, play};
pub use http::Http;
use load::Load;

const ROWS: u64 = 100_000;

async fn servers(rows: u64) -> Result<(Redis, Database)> {
    let (redis, database) = (Redis::start(), MySql::with_args(&["--innodb-buffer-pool-size=1G"]).database());
    products::create(&database, rows).await?;
    Ok((redis, database))
}

/// Reads the rows into the node's memory, and gives how many entries it then holds.
async fn fill(node: &Child, ids: std::ops::Range<u64>) -> Result<f64> {
    Load::mget(&Vec::from_iter(ids), 100)?.run(node.resp, 1).await?;
    let stats = Http::connect(node.http).await?.send("GET /v1/stats", "").await?;
    serde_json::from_str::<serde_json::Value>(&stats)?["memory_entries"]
        .as_f64()
        .context("the stats have no memory_entries")
}

pub async fn resp(plan: &Plan) -> Result<()> {
    let rows = plan.size(ROWS);
    let (redis, database) = servers(rows).await?;
    let node = Child::forebay(&redis, &database, "256MiB")?;
    ensure!(fill(&node, 0..rows).await? == rows as f64, "the rows are not all in memory");

    let plain = Redis::start();
    let mut rows_as_json = redis::pipe();
    for id in 0..rows {
        rows_as_json.set(format!("product:{id}"), serde_json::to_vec(&Product::new(id))?).ignore();
    }
    rows_as_json.exec(&mut plain.connect())?;
    let name = format!("Redis {}", plain.info("redis_version").context("Redis has no version")?);
    let plain_process = [info(&plain, "process_id")? as u32];

    let ids = zipf(rows, plan.size(160_000) as usize);
    let loads = [
        ("GET, unpipelined", Load::get(&ids, 1)?, 1),
        ("GET, 32 deep", Load::get(&ids, 32)?, 10),
        ("MGET of 100", Load::mget(&ids, 100)?, 20),
    ];
    for (title, load, times) in &loads {
        Comparison::new(format!("Server {title}: keys for each second of CPU"))
            .with("Forebay", || async { load.measure(node.resp, *times, &[node.id]).await })
            .with(&name, || load.measure(plain.port(), *times, &plain_process))
            .run(plan)
            .await?;
    }
    Ok(())
}

pub async fn http(plan: &Plan) -> Result<()> {
    let rows = plan.size(ROWS);
    let (redis, database) = servers(rows).await?;
    let node = Child::forebay(&redis, &database, "256MiB")?;
    ensure!(fill(&node, 0..rows).await? == rows as f64, "the rows are not all in memory");
    let (bare, direct) = (Child::axum(child::BARE, &database)?, Child::axum(child::MYSQL, &database)?);
    let mysql = products::process_id(&database).await?;

    let ids = zipf(rows, plan.size(100_000) as usize);
    let (load, fewer) = (Load::http(&ids, |id| id)?, Load::http(&ids[..ids.len() / 3], |id| id)?);
    let constant = Load::http(&ids, |_| child::BARE_ID)?;
    Comparison::new("HTTP GET: requests for each second of CPU")
        .with("Forebay", || async { load.measure(node.http, 1, &[node.id]).await })
        .with("Bare axum, a constant body", || async { constant.measure(bare.http, 1, &[bare.id]).await })
        .with("MySQL behind axum", || async { fewer.measure(direct.http, 1, &[direct.id, mysql]).await })
        .run(plan)
        .await
}

/// What the operating system says that the server takes, not what the server counts.
pub async fn size(plan: &Plan) -> Result<()> {
    let rows = plan.size(1_000_000);
    let (redis, database) = servers(rows).await?;

    // The first tenth also pays for buffers and connections.
    let node = Child::forebay(&redis, &database, "4GiB")?;
    let (first, before) = (fill(&node, 0..rows / 10).await?, resident(node.id)?);
    let (all, after) = (fill(&node, rows / 10..rows).await?, resident(node.id)?);
    ensure!(all == rows as f64, "the rows are not all in memory");
    let each = (after - before) * 1e6 / (all - first);
    let typical = Product::new(rows / 2);
    let content = (typical.id.to_string().len() + serde_json::to_vec(&typical)?.len()) as f64;
    println!(
        "\n### Memory for an entry\n\n| Entries | Bytes each | Key and value | Beyond them |\n|--:|--:|--:|--:|"
    );
    println!("| {rows} | {each:.0} | {content:.0} | {:.0} |", each - content);
    drop(node);

    println!("\n### The process after reading {rows} rows twice\n");
    println!("| Budget, MB | Entries | Most resident, MB | 1.25x the budget plus 50 MB |\n|--:|--:|--:|--:|");
    for budget in [plan.size(32), plan.size(200)] {
        let node = Child::forebay(&redis, &database, &format!("{budget}MB"))?;
        let (mut entries, mut most) = (0.0, 0.0);
        for tenth in (0..10).chain(0..10) {
            entries = fill(&node, rows * tenth / 10..rows * (tenth + 1) / 10).await?;
            most = resident(node.id)?.max(most);
        }
        println!("| {budget} | {entries} | {most:.0} | {:.0} |", budget as f64 * 1.25 + 50.0);
    }
    Ok(())
}
