//! The torture run: clients use three real nodes while everything around them fails, and a checker holds what the
//! clients saw against the guarantees. `docs/torture.md` describes it.

mod check;
mod clients;
mod faults;
mod history;
mod report;
mod wire;
mod world;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, fs, panic, thread};

use clap::{Parser, ValueEnum};
use fastrand::Rng;

use self::check::{Limits, Verdict};
use self::faults::Fault;
use self::history::{Op, micros};
use self::report::{Report, Tally};
use self::world::World;
use self::world::redis::Topology;

/// The default of `[origin] max_concurrency`.
const MAX_CONCURRENCY: usize = 16;

/// Holds three nodes to their guarantees under faults. Exits 1 on a violation, 2 if a fault had no effect, and 3 if
/// the run itself broke down.
#[derive(Parser)]
struct Options {
    /// Decides the faults and what clients do, though not the timing. By default, any
    #[arg(long)]
    seed: Option<u64>,
    /// The deployments of Redis, which run side by side
    #[arg(long, value_delimiter = ',', default_value = "single,sentinel,cluster")]
    redis: Vec<Topology>,
    /// The kinds of fault. By default, all
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// How often each deployment meets each kind
    #[arg(long, default_value_t = 1)]
    rounds: usize,
    /// How many clients of each deployment read hundreds of rows at a time
    #[arg(long, default_value_t = 1)]
    bulk_readers: usize,
    /// The nodes' setting of this name
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    max_staleness: Duration,
    /// Likewise, on two of the three nodes
    #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
    stale_if_error: Duration,
    /// The program under test. By default, the one beside this one
    #[arg(long)]
    forebay: Option<PathBuf>,
    /// Where to keep the history and the nodes' logs after a violation
    #[arg(long, default_value = "target/torture")]
    keep: PathBuf,
}

impl Options {
    fn faults(&self) -> Vec<Fault> {
        let asked = if self.faults.is_empty() { Fault::value_variants() } else { &self.faults };
        asked
            .iter()
            .copied()
            .filter(|fault| self.redis.iter().any(|&redis| fault.applies_to(redis)))
            .collect()
    }

    /// The program, with none of the settings of whoever runs this.
    fn forebay(&self, subcommand: &str) -> Command {
        let beside = || env::current_exe().map(|path| path.with_file_name("forebay"));
        let program = self.forebay.as_ref().map_or_else(beside, fs::canonicalize).expect("find forebay");
        let mut command = Command::new(program);
        for (name, _) in env::vars().filter(|(name, _)| name.starts_with("FOREBAY_")) {
            command.env_remove(name);
        }
        command.arg(subcommand);
        command
    }

    fn faketime(&self) -> PathBuf {
        let folders = [format!("lib/{}-linux-gnu", env::consts::ARCH), "lib64".into(), "lib".into()];
        let paths = folders.map(|folder| Path::new("/usr").join(folder).join("faketime/libfaketimeMT.so.1"));
        paths.into_iter().find(|path| path.exists()).expect("install libfaketime, as scripts/torture does")
    }
}

fn main() -> ExitCode {
    // The servers end with this process. Unwinding would wait for clients that never stop.
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |cause| {
        print(cause);
        std::process::exit(3);
    }));
    let options = &Options::parse();
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed: {seed}");
    let runs = thread::scope(|scope| {
        let runs =
            Vec::from_iter(options.redis.iter().map(|&redis| scope.spawn(move || run(options, redis, seed))));
        Vec::from_iter(runs.into_iter().map(|run| run.join().expect("a run")))
    });
    let mut report = Report::default();
    for (topology, (history, tally, verdict)) in options.redis.iter().zip(runs) {
        report.add(&topology.to_string(), &history, tally, verdict);
    }
    report.conclude(&options.faults()).into()
}

fn run(options: &Options, topology: Topology, seed: u64) -> (Vec<Op>, Tally, Verdict) {
    let mut seeds = Rng::with_seed(seed.wrapping_mul(3).wrapping_add(topology as u64));
    let world = World::start(options, topology);
    let recovered = thread::scope(|scope| {
        clients::start(&world, scope, &mut seeds);
        let recovered = faults::run(&world, &mut seeds);
        world.stopping.store(true, Relaxed);
        recovered
    });
    if recovered {
        clients::sweep(&world, &mut seeds);
    }
    world.settle();
    let logs = world.nodes.each_ref().map(|node| node.process.log());
    let (history, tally) = (world.history.take(), world.tally);
    drop((world.nodes, world.redis, world.databases));
    for log in &logs {
        assert!(!log.contains("panicked"), "a node panicked:\n{log}");
        tally.read_log(log);
    }
    let limits = Limits {
        max_staleness: micros(options.max_staleness),
        stale_if_error: micros(options.stale_if_error),
        max_concurrency: MAX_CONCURRENCY,
    };
    let verdict = check::check(&history, limits);
    if !verdict.violations.is_empty() {
        keep(&options.keep.join(format!("{seed}-{topology}")), &history, &logs).expect("keep the evidence");
    }
    (history, tally, verdict)
}

fn keep(folder: &Path, history: &[Op], logs: &[String]) -> std::io::Result<()> {
    println!("the history and the nodes' logs are in {}", folder.display());
    fs::create_dir_all(folder)?;
    logs.iter()
        .enumerate()
        .try_for_each(|(index, log)| fs::write(folder.join(format!("node{index}.log")), log))?;
    fs::write(folder.join("history.txt"), history.iter().map(|op| format!("{op:?}\n")).collect::<String>())
}
