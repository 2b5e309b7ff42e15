//! The jobs, in the order in which each leaves the caches as the next needs them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use mysql_async::prelude::Queryable;
use serde::{Deserialize, Serialize};

use super::inputs::{Input, Setting};
use super::{library, remote};
use crate::harness::{Operation, drive, shuffled};
use crate::products::pool_of;

/// The most calls that a job makes.
const MAX_CALLS: usize = 200_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    Library,
    Resp,
    Http,
    Command,
}

/// How a node is set up. A job with another mode than the last gets a new node.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    First,
    Second,
    Filtered,
    Through,
    Behind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Get,
    GetMany,
    Invalidate,
    Clear,
    Sync,
    Warm,
    Audit,
    /// Waits for every cache's filter.
    Filter,
    Put,
    Increment,
    Flush,
    Lock,
    Score,
    Rank,
    Visit,
    Count,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// So many calls, one after another. With none, it is the node's start that is timed.
    Alone(u64),
    /// The tasks share a call for one key in so many, in random order.
    Keys(u64),
    /// As many calls as keys, for ten of them.
    Hot,
    Pages,
    /// One call deals with every key.
    Whole,
    /// The same, after SQL has updated every row.
    Updated,
}

pub struct Job {
    pub name: &'static str,
    mode: Mode,
    call: Call,
    pub pace: Pace,
}

pub const JOBS: [Job; 23] = {
    use {Call::*, Mode::*, Pace::*};
    const fn job(name: &'static str, mode: Mode, call: Call, pace: Pace) -> Job {
        Job { name, mode, call, pace }
    }
    [
        job("Start-up", First, Sync, Alone(0)),
        job("Get, cold", First, Get, Keys(1)),
        job("Get, in memory", First, Get, Keys(1)),
        job("Invalidate", First, Invalidate, Keys(1)),
        job("Get many, cold", First, GetMany, Pages),
        job("Get, in Redis", Second, Get, Keys(1)),
        job("Follow an `UPDATE`", Second, Sync, Updated),
        job("Sync", Second, Sync, Alone(20)),
        job("Clear", Second, Clear, Alone(20)),
        job("Warm", Second, Warm, Whole),
        job("Audit", Second, Audit, Whole),
        job("Lock", Second, Lock, Keys(1)),
        job("Run under a lock", Second, Lock, Alone(5)),
        job("Add to a score", Second, Score, Keys(1)),
        job("Rank", Second, Rank, Keys(1)),
        job("Record a visitor", Second, Visit, Keys(1)),
        job("Count visitors", Second, Count, Alone(20)),
        job("Start and build a filter", Filtered, Filter, Whole),
        job("Put, through", Through, Put, Keys(10)),
        job("Increment, through", Through, Increment, Keys(10)),
        job("Put, behind", Behind, Put, Keys(2)),
        job("Increment, behind", Behind, Increment, Keys(2)),
        job("Increment hot rows, behind", Behind, Increment, Hot),
    ]
};

/// One node, and the clients of one interface to it. Each call checks its answer.
pub trait Node: Send + Sync {
    /// `task` chooses a connection, and `i` numbers a key or a page.
    fn call(&self, call: Call, task: usize, i: u64) -> BoxFuture<'_, Result<()>>;

    /// Gives the peak of its process's memory, in MB.
    fn close(&self) -> BoxFuture<'_, Result<f64>>;
}

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// The time of one item in each job, or `None` if the job failed.
    pub seconds: BTreeMap<String, Option<f64>>,
    pub peak: f64,
}

impl Interface {
    pub const ALL: [Self; 4] = [Self::Library, Self::Resp, Self::Http, Self::Command];

    pub fn title(self) -> &'static str {
        match self {
            Self::Library => "The library",
            Self::Resp => "The Redis protocol",
            Self::Http => "HTTP",
            Self::Command => "The command line",
        }
    }

    pub fn takes(self, input: Input) -> bool {
        self != Self::Command || input != Input::Connections
    }

    fn has(self, job: &Job) -> bool {
        match job.call {
            Call::Warm | Call::Audit => matches!(self, Self::Library | Self::Command),
            Call::Lock if job.pace == Pace::Keys(1) => self == Self::Library,
            Call::Lock => self == Self::Command,
            Call::Filter => self == Self::Library,
            Call::Score | Call::Rank | Call::Visit | Call::Count => {
                matches!(self, Self::Library | Self::Http)
            }
            _ => self != Self::Command,
        }
    }
}

impl Job {
    fn suits(&self, input: Input) -> bool {
        match self.call {
            Call::Lock | Call::Score | Call::Rank | Call::Visit | Call::Count => {
                matches!(input, Input::Small | Input::Connections | Input::Cluster | Input::Delay)
            }
            Call::Put | Call::Increment => !matches!(input, Input::List | Input::Query | Input::Huge),
            _ => input != Input::Huge || self.pace != Pace::Updated,
        }
    }

    async fn time(&self, node: &Arc<dyn Node>, setting: &Setting, started: Instant) -> Result<f64> {
        let mut sql = pool_of(&setting.database, 1)?.get_conn().await?;
        let tables = || (0..setting.caches).map(|table| format!("t{table}"));
        let sum = format!(
            "SELECT {}",
            Vec::from_iter(tables().map(|t| format!("(SELECT SUM(n) FROM {t})"))).join("+")
        );
        let counted = self.call == Call::Increment;
        let before: Option<u64> = if counted { sql.query_first(&sum).await? } else { None };
        // Every job has the keys of the same pages, so that each finds what the last one left.
        let pages = setting.pages().min(MAX_CALLS as u64 / 100);
        let share = |count: u64, every: u64| {
            let mut calls = shuffled(count);
            calls.retain(|i| i % setting.pages() < pages);
            calls.truncate(calls.len().div_ceil(every as usize));
            calls
        };
        let (calls, tasks) = match self.pace {
            Pace::Alone(0) => return Ok(started.elapsed().as_secs_f64()),
            Pace::Alone(calls) => (vec![0; calls as usize], 1),
            Pace::Keys(every) => (share(setting.keys, every), setting.tasks),
            Pace::Hot => (share(setting.keys, 1).iter().map(|i| i % 10).collect(), setting.tasks),
            Pace::Pages => (Vec::from_iter(0..pages), 8),
            Pace::Whole | Pace::Updated => (vec![0], 1),
        };
        if self.pace == Pace::Updated {
            let updates = String::from_iter(tables().map(|table| format!("UPDATE {table} SET n = n + 1;")));
            sql.query_drop(format!("BEGIN; {updates} COMMIT")).await?;
        }
        let (began, count) = (Instant::now(), calls.len());
        let calls = calls.into_iter().enumerate().map(|(place, i)| (place * tasks / count, i)).collect();
        drive(tasks, &calls, &Arc::new(Caller(Arc::clone(node), self.call))).await?;
        if self.mode == Mode::Behind {
            node.call(Call::Flush, 0, 0).await?;
        }
        // A filter starts with its node.
        let seconds = if self.call == Call::Filter { started } else { began }.elapsed().as_secs_f64();
        if let Some(before) = before {
            ensure!(
                sql.query_first(&sum).await? == Some(before + count as u64),
                "the increments do not add up"
            );
        }
        Ok(match self.pace {
            Pace::Alone(_) | Pace::Keys(_) | Pace::Hot => seconds / count as f64,
            Pace::Pages => seconds * setting.pages() as f64 / count as f64 / setting.keys as f64,
            Pace::Whole | Pace::Updated => seconds / setting.keys as f64,
        })
    }
}

struct Caller(Arc<dyn Node>, Call);

impl Operation<(usize, u64)> for Caller {
    async fn run(&self, &(task, i): &(usize, u64)) -> Result<()> {
        self.0.call(self.1, task, i).await
    }
}

pub async fn run(interface: Interface, setting: &Setting) -> Result<Report> {
    let mut report = Report::default();
    let jobs = Vec::from_iter(JOBS.iter().filter(|job| interface.has(job) && job.suits(setting.input)));
    for jobs in jobs.chunk_by(|one, next| one.mode == next.mode) {
        let started = Instant::now();
        let node = match interface {
            Interface::Library => library::start(setting, jobs[0].mode).await?,
            _ => remote::start(interface, setting, jobs[0].mode).await?,
        };
        for job in jobs {
            let seconds = job.time(&node, setting, started).await;
            let seconds = seconds.inspect_err(|cause| eprintln!("{} failed: {cause:#}", job.name));
            // `forebay warm` fills one cache, so the commands deal with that one's keys.
            let part = if interface == Interface::Command { setting.caches } else { 1 };
            report.seconds.insert(job.name.to_owned(), seconds.ok().map(|seconds| seconds * part as f64));
        }
        report.peak = report.peak.max(node.close().await?);
    }
    Ok(report)
}
