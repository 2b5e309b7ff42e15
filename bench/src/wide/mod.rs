//! Every other feature, through each interface that has it, on inputs that nothing was tuned to.
//!
//! Each input is run at two sizes, the second ten times the first, by a new process on an empty Redis.

mod inputs;
mod jobs;
mod library;
mod remote;

use anyhow::{Result, ensure};
use forebay_testkit::{Cluster, MySql, Proxy, Redis};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::inputs::{Input, Setting};
use self::jobs::{Interface, JOBS, Pace, Report};
pub use self::library::{LIBRARY, play};
use crate::harness::{Plan, short};

pub async fn run(plan: &Plan) -> Result<()> {
    setrlimit(
        Resource::Nofile,
        Rlimit { current: getrlimit(Resource::Nofile).maximum, ..getrlimit(Resource::Nofile) },
    )?;
    compare(plan, &Input::WIDE, &Interface::ALL).await
}

pub async fn huge(plan: &Plan) -> Result<()> {
    compare(plan, &[Input::Huge], &[Interface::Library]).await
}

async fn compare(plan: &Plan, inputs: &[Input], interfaces: &[Interface]) -> Result<()> {
    let mysql = MySql::with_args(&["--innodb-buffer-pool-size=2G", "--loose-innodb-redo-log-capacity=1G"]);
    let mut tables: Vec<_> = interfaces.iter().map(|&interface| (interface, Vec::new())).collect();
    for &input in inputs {
        let wanted = |interface: Interface| {
            interface.takes(input) && format!("{}: {}", interface.title(), input.title()).contains(&plan.only)
        };
        let mut chosen = Vec::from_iter(tables.iter_mut().filter(|(interface, _)| wanted(*interface)));
        let interfaces = Vec::from_iter(chosen.iter().map(|(interface, _)| *interface));
        if interfaces.is_empty() {
            continue;
        }
        let small = at_size(plan, &mysql, (input, 1), &interfaces).await?;
        let large = at_size(plan, &mysql, (input, 10), &interfaces).await?;
        for ((_, columns), reports) in chosen.iter_mut().zip(small.into_iter().zip(large)) {
            columns.push((input, <[Report; 2]>::from(reports)));
        }
    }
    tables.iter().filter(|(_, columns)| !columns.is_empty()).for_each(|table| print(table.0, &table.1));
    let mut reports = tables.iter().flat_map(|(_, columns)| columns).flat_map(|(_, reports)| reports);
    ensure!(
        reports.all(|report| report.seconds.values().all(Option::is_some)),
        "a job failed: the cause is above"
    );
    Ok(())
}

async fn at_size(
    plan: &Plan,
    mysql: &MySql,
    (input, scale): (Input, u64),
    interfaces: &[Interface],
) -> Result<Vec<Report>> {
    let (database, redis, cluster) =
        (mysql.database(), Redis::start(), (input == Input::Cluster).then(Cluster::start));
    let mut setting =
        Setting::new(plan, input, scale, cluster.as_ref().map_or(redis.url(), Cluster::url), database.url());
    setting.create(&database).await?;
    let proxies = (input == Input::Delay).then(|| [redis.port(), database.port()].map(Proxy::start));
    if let Some(proxies) = &proxies {
        proxies.iter().for_each(|proxy| proxy.delay(inputs::DELAY));
        (setting.redis, setting.database) =
            (redis.url_at(proxies[0].port()), database.url_at(proxies[1].port()));
    }
    let mut reports = Vec::new();
    for &interface in interfaces {
        eprintln!("{}: {}, {} keys", interface.title(), input.title(), setting.keys);
        cluster.iter().flat_map(Cluster::nodes).chain([&redis]).for_each(|node| node.run(&["FLUSHALL"]));
        reports.push(match interface {
            Interface::Library => library::in_own_process(&setting).await?,
            _ => jobs::run(interface, &setting).await?,
        });
    }
    Ok(reports)
}

fn print(interface: Interface, columns: &[(Input, [Report; 2])]) {
    let row = |name: &str, cell: &dyn Fn(&Input, &[Report; 2]) -> String| {
        let cells = Vec::from_iter(columns.iter().map(|(input, reports)| cell(input, reports)));
        if cells.iter().any(|cell| !cell.is_empty()) {
            println!("| {name} | {} |", cells.join(" | "));
        }
    };
    println!("\n### {}\n", interface.title());
    println!(
        "Items a second at the larger size. In brackets, an item's time over that at a tenth of the size.\n"
    );
    row("", &|input, _| input.title().to_owned());
    println!("|---|{}", "--:|".repeat(columns.len()));
    for job in &JOBS {
        row(job.name, &|_, reports| match reports.each_ref().map(|report| report.seconds.get(job.name)) {
            [Some(Some(small)), Some(Some(large))] if matches!(job.pace, Pace::Alone(_)) => {
                format!("{} ms ({:.1})", short(large * 1e3), large / small)
            }
            [Some(Some(small)), Some(Some(large))] => {
                format!("{} ({:.1})", short(1.0 / large), large / small)
            }
            [None, None] => String::new(),
            _ => "failed".to_owned(),
        });
    }
    row("Peak MB at each size", &|_, [small, large]| format!("{:.0}, {:.0}", small.peak, large.peak));
}
