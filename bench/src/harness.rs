//! Runs contenders in turn, round after round, so that a slow moment of the machine falls on all of them alike.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use rand::SeedableRng;
use rand::distr::Distribution;
use tokio::task::JoinSet;

#[derive(clap::Args)]
pub struct Plan {
    /// Measured rounds, after one to warm up
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    #[arg(default_value_if("quick", "true", "1"))]
    rounds: u16,
    /// Runs only the contenders and comparisons whose "title: name" contains this, for profiling
    #[arg(long, default_value = "")]
    pub only: String,
    /// One round on little data, to see that the scenarios work. Its figures mean nothing
    #[arg(long)]
    pub quick: bool,
}

impl Plan {
    /// How much to do, where a full run does `full`.
    pub fn size(&self, full: u64) -> u64 {
        if self.quick { full.div_ceil(100) } else { full }
    }
}

/// One round of one contender.
pub struct Sample {
    /// Operations a second. More is better.
    pub rate: f64,
    /// Other figures, each with its unit.
    pub notes: Vec<(f64, &'static str)>,
}

impl Sample {
    pub fn note(mut self, value: f64, unit: &'static str) -> Self {
        self.notes.push((value, unit));
        self
    }
}

type Round<'a> = Box<dyn Fn() -> LocalBoxFuture<'a, Result<Sample>> + 'a>;

/// A table of contenders. Ratios are those of the first to each of the others.
pub struct Comparison<'a> {
    title: String,
    contenders: Vec<(&'a str, Round<'a>)>,
}

impl<'a> Comparison<'a> {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), contenders: Vec::new() }
    }

    pub fn with<F: Future<Output = Result<Sample>> + 'a>(
        mut self,
        name: &'a str,
        round: impl Fn() -> F + 'a,
    ) -> Self {
        self.contenders.push((name, Box::new(move || round().boxed_local())));
        self
    }

    pub async fn run(mut self, plan: &Plan) -> Result<()> {
        self.contenders.retain(|(name, _)| format!("{}: {name}", self.title).contains(&plan.only));
        let mut samples: Vec<Vec<Sample>> = self.contenders.iter().map(|_| Vec::new()).collect();
        for round in 0..=plan.rounds {
            for ((_, run), samples) in self.contenders.iter().zip(&mut samples) {
                samples.extend(Some(run().await?).filter(|_| round > 0));
            }
        }
        let rates = |samples: &[Sample]| spread(samples.iter().map(|sample| sample.rate));
        let Some([_, first, _]) = samples.first().map(|samples| rates(samples)) else { return Ok(()) };
        println!("\n### {}\n\n| | Median a second | Spread | Ratio | |\n|---|--:|--:|--:|---|", self.title);
        for ((name, _), samples) in self.contenders.iter().zip(&samples) {
            let [low, median, high] = rates(samples);
            let note = |(index, (_, unit))| {
                format!(
                    "{} {unit}",
                    short(spread(samples.iter().map(|sample: &Sample| sample.notes[index as usize].0))[1])
                )
            };
            let notes: Vec<String> = (0_u8..).zip(samples[0].notes.iter().copied()).map(note).collect();
            let (low, high, ratio) = (short(low), short(high), first / median);
            println!("| {name} | {} | {low} to {high} | {ratio:.2}x | {} |", short(median), notes.join(", "));
        }
        Ok(())
    }
}

/// The least, the median and the greatest.
pub fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [values[0], values[values.len() / 2], values[values.len() - 1]]
}

pub fn short(value: f64) -> String {
    match value {
        1e6.. => format!("{:.2}M", value / 1e6),
        1e4.. => format!("{:.1}k", value / 1e3),
        100.0.. => format!("{value:.0}"),
        _ => format!("{value:.2}"),
    }
}

/// Something to do for a key. It is a trait, not a closure, so that its future can borrow and still be spawned.
pub trait Operation<K>: Send + Sync + 'static {
    fn run(&self, key: &K) -> impl Future<Output = Result<()>> + Send;
}

/// Shares `keys` among `tasks` tasks, each of which does one at a time.
pub async fn drive<K: Send + Sync + 'static>(
    tasks: usize,
    keys: &Arc<[K]>,
    operation: &Arc<impl Operation<K>>,
) -> Result<Sample> {
    let (began, mut running) = (Instant::now(), JoinSet::new());
    for task in 0..tasks {
        let (keys, operation) = (Arc::clone(keys), Arc::clone(operation));
        running.spawn(async move {
            for key in &keys[keys.len() * task / tasks..keys.len() * (task + 1) / tasks] {
                operation.run(key).await?;
            }
            anyhow::Ok(())
        });
    }
    running.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(Sample { rate: keys.len() as f64 / began.elapsed().as_secs_f64(), notes: Vec::new() })
}

/// `count` draws from `0..keys` by Zipf's law with exponent 0.99. The hot keys are scattered.
pub fn zipf(keys: u64, count: usize) -> Vec<u64> {
    let (law, ids) = (rand_distr::Zipf::new(keys as f64, 0.99).expect("there are keys"), shuffled(keys));
    let ranks = law.sample_iter(rand::rngs::SmallRng::seed_from_u64(1));
    ranks.take(count).map(|rank| ids[rank as usize - 1]).collect()
}

/// Each of `0..keys` once.
pub fn shuffled(keys: u64) -> Vec<u64> {
    let mut ids: Vec<u64> = (0..keys).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    ids
}

/// The value below which `share` of `values` lie, or 0 if there are none.
pub fn percentile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(((values.len() as f64 - 1.0) * share).ceil() as usize).copied().unwrap_or(0.0)
}

/// The resident memory of a process, such as "self", in MB.
pub fn resident(process: impl Display) -> Result<f64> {
    megabytes(&process, "VmRSS:")
}

/// The most that it has been.
pub fn peak(process: impl Display) -> Result<f64> {
    megabytes(&process, "VmHWM:")
}

fn megabytes(process: &dyn Display, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
    Ok(kilobytes.unwrap_or_default().parse::<f64>()? / 1000.0)
}

/// User and system time, of all threads.
pub fn cpu_seconds(process: u32) -> Result<f64> {
    // Linux reports it in hundredths of a second on every architecture.
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = stat.rsplit_once(')').context("a process has no name")?.1.split_whitespace();
    Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_A_SECOND)
}
