//! Peers in Java and Go, each in a process of its own that lasts for a scenario.
//!
//! A peer reads a [`Job`] as a line of JSON and answers with a line of [`Figures`]. It times the job itself,
//! checks every value that it reads, and ends on a failure or at the end of its input.

use std::cell::Cell;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use forebay_testkit::{Database, Redis};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{Mutex, OnceCell};

use crate::harness::{Comparison, Plan, Sample, resident};
use Language::{Go, Java};

pub const JETCACHE: Library = Library(Java, "jetcache", "JetCache");
pub const REDISSON_MAP: Library = Library(Java, "redisson-map", "Redisson, local cached map, unbounded");
pub const REDISSON_BOUNDED_MAP: Library = Library(Java, "redisson-bounded-map", "Redisson, local cached map");
pub const REDISSON_WRITE_BEHIND: Library = Library(Java, "redisson-write-behind", "Redisson, written behind");
pub const REDISSON_LOCK: Library = Library(Java, "redisson-lock", "Redisson, lock");
pub const REDISSON_FAIR_LOCK: Library = Library(Java, "redisson-fair-lock", "Redisson, fair lock");
pub const LETTUCE: Library = Library(Java, "lettuce", "Lettuce GET with fastjson2");
pub const BINLOG_CONNECTOR: Library = Library(Java, "binlog-connector", "mysql-binlog-connector-java");
pub const DEBEZIUM: Library = Library(Java, "debezium", "Debezium, embedded");
pub const RUEIDIS_GET: Library = Library(Go, "rueidis-get", "rueidis GET with go-json");
pub const RUEIDIS_CACHE: Library = Library(Go, "rueidis-cache", "rueidis DoCache with go-json");
pub const RUEIDIS_UNDECODED: Library = Library(Go, "rueidis-cache-undecoded", "rueidis DoCache, bytes only");
pub const RUEIDISASIDE: Library = Library(Go, "rueidisaside", "rueidisaside");
pub const GO_MYSQL: Library = Library(Go, "go-mysql", "go-mysql");

/// How long a JVM repeats its first round, for its compiler's sake, on top of the round that warms everyone.
const JVM_WARM_UP: Duration = Duration::from_secs(8);
const JOB_LIMIT: Duration = Duration::from_secs(600);

/// A language, the argument that selects the peer in that language's program, and the peer's name in tables.
pub struct Library(Language, &'static str, &'static str);

/// What a peer connects to. Servers are ports on 127.0.0.1.
#[derive(Clone, Serialize)]
pub struct Setup {
    pub redis: u16,
    pub mysql: u16,
    pub database: String,
    /// Clients that share nothing but the servers.
    pub nodes: usize,
    /// How many products each keeps in memory.
    pub entries: u64,
}

impl Setup {
    pub fn new(redis: &Redis) -> Self {
        Self { redis: redis.port(), mysql: 0, database: String::new(), nodes: 1, entries: 0 }
    }

    pub fn database(self, database: &Database) -> Self {
        Self { mysql: database.port(), database: database.name().to_owned(), ..self }
    }
}

/// `keys` is a file from [`key_file`], shared among tasks as by [`drive`](crate::harness::drive).
#[derive(Serialize)]
#[serde(tag = "job", rename_all = "lowercase")]
pub enum Job<'a> {
    /// Closes the clients and opens new ones, with nothing in memory.
    Open(&'a Setup),
    /// Reads products, by id or by the `text` "product:ID".
    Read { keys: &'a Path, tasks: usize, text: bool },
    /// Takes the steps of the shop's mix, and counts stale reads.
    Mix { keys: &'a Path, tasks: usize, rows: u64 },
    /// Holds one lock so many times in all, and counts the changes of holder.
    Lock { clients: usize, holds: u64 },
    /// Adds one to each product's stock, and is done when all are acknowledged.
    Increment { keys: &'a Path, tasks: usize },
    /// Deletes the key of each updated row from a position in the binlog.
    Follow { flavor: &'a str, file: &'a str, offset: u64, rows: u64 },
}

#[derive(Deserialize)]
pub struct Figures {
    pub seconds: f64,
    pub count: u64,
}

impl Figures {
    pub fn sample(&self, operations: u64) -> Sample {
        Sample { rate: operations as f64 / self.seconds, notes: Vec::new() }
    }
}

/// Big-endian integers of 64 bits.
pub fn key_file(keys: &[u64]) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(&Vec::from_iter(keys.iter().flat_map(|key| key.to_be_bytes())))?;
    Ok(file)
}

/// It is built, started and opened by its first job.
pub struct Peer {
    library: Library,
    setup: Setup,
    warm_up: Cell<Duration>,
    process: Mutex<Option<Process>>,
}

impl Peer {
    /// The peers whose toolchain is installed. The others are named as not run.
    pub fn all(plan: &Plan, setup: &Setup, libraries: impl IntoIterator<Item = Library>) -> Vec<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let peer = |library: Library| {
            let Library(language, _, name) = library;
            if !std::env::split_paths(&path).any(|folder| folder.join(language.tool()).is_file()) {
                println!("\nNot run: {name}, which needs `{}`.", language.tool());
                return None;
            }
            let warm_up =
                Cell::new(if language == Java && !plan.quick { JVM_WARM_UP } else { Duration::ZERO });
            Some(Self { library, setup: setup.clone(), warm_up, process: Mutex::new(None) })
        };
        libraries.into_iter().filter_map(peer).collect()
    }

    pub async fn is_open(&self) -> bool {
        self.process.lock().await.is_some()
    }

    pub async fn open(&self) -> Result<()> {
        self.ask(&Job::Open(&self.setup)).await.map(drop)
    }

    pub async fn read(&self, tasks: usize, ids: &[u64], text: bool) -> Result<Sample> {
        let keys = key_file(ids)?;
        Ok(self.ask(&Job::Read { keys: keys.path(), tasks, text }).await?.sample(ids.len() as u64))
    }

    pub async fn ask(&self, job: &Job<'_>) -> Result<Figures> {
        let Library(language, argument, name) = self.library;
        let mut process = self.process.lock().await;
        let process = match &mut *process {
            Some(process) => process,
            none => {
                let process = none.insert(Process::start(language.build().await?.arg(argument))?);
                if !matches!(job, Job::Open(_)) {
                    process.ask(&Job::Open(&self.setup)).await.context(name)?;
                }
                process
            }
        };
        process.ask(job).await.context(name)
    }

    /// The size of its process, in MB.
    pub async fn resident(&self) -> Result<f64> {
        let id = self.process.lock().await.as_ref().and_then(|process| process.child.id());
        resident(id.context("the peer is not running")?)
    }
}

impl<'a> Comparison<'a> {
    pub fn with_peers<F: Future<Output = Result<Sample>> + 'a>(
        self,
        peers: &'a [Peer],
        round: impl Fn(&'a Peer) -> F + Copy + 'a,
    ) -> Self {
        peers.iter().fold(self, |comparison, peer| {
            comparison.with(peer.library.2, move || async move {
                let mut sample = round(peer).await?;
                let warm_at = Instant::now() + peer.warm_up.take();
                while Instant::now() < warm_at {
                    sample = round(peer).await?;
                }
                Ok(sample)
            })
        })
    }
}

struct Process {
    child: Child,
    jobs: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Process {
    fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (jobs, answers) = child.stdin.take().zip(child.stdout.take()).context("the peer has no pipes")?;
        Ok(Self { child, jobs, answers: BufReader::new(answers).lines() })
    }

    async fn ask(&mut self, job: &Job<'_>) -> Result<Figures> {
        self.jobs.write_all((serde_json::to_string(job)? + "\n").as_bytes()).await?;
        let line =
            tokio::time::timeout(JOB_LIMIT, self.answers.next_line()).await.context("the peer hangs")??;
        let line = line.context("the peer failed: its error is above")?;
        serde_json::from_str(&line).with_context(|| format!("the peer said: {line}"))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Language {
    Java,
    Go,
}

impl Language {
    fn tool(self) -> &'static str {
        match self {
            Java => "mvn",
            Go => "go",
        }
    }

    /// Builds the language's program, once, and gives the command that runs it.
    async fn build(self) -> Result<Command> {
        static BUILT: [OnceCell<()>; 2] = [const { OnceCell::const_new() }; 2];
        let (folder, arguments) = match self {
            Java => ("java", ["--batch-mode", "--quiet", "compile", "dependency:build-classpath"]),
            Go => ("go", ["build", "-buildvcs=false", "-o", "target/peers"]),
        };
        let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(folder);
        let build = || async {
            eprintln!("Building {}", folder.display());
            let mut tool = Command::new(self.tool());
            tool.args(arguments).current_dir(&folder).env("CGO_ENABLED", "0");
            // Standard output is for the tables.
            let built = tool.stdout(std::io::stderr()).status().await?;
            ensure!(built.success(), "cannot build {}: the cause is above", folder.display());
            Ok(())
        };
        BUILT[self as usize].get_or_try_init(build).await?;
        let target = folder.join("target");
        if self == Go {
            return Ok(Command::new(target.join("peers")));
        }
        let libraries = std::fs::read_to_string(target.join("classpath"))?;
        let mut java = Command::new("java");
        java.arg("-cp").arg(format!("{}:{libraries}", target.join("classes").display()));
        // The collector with the most throughput.
        java.args(["-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "peers.Main"]);
        Ok(java)
    }
}
