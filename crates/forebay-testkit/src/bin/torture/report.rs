//! The figures of a run, and the proof that its faults had an effect.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::check::Verdict;
use crate::faults::Fault;
use crate::history::{Cache, Op, Source, Table, What, seconds};

pub(crate) const EVICTED: &str = "keys that Redis evicted";
pub(crate) const FOLLOWERS: &str = "followers killed or frozen";
pub(crate) const LOST_REPLIES: &str = "replies lost by a proxy";
pub(crate) const LOST_WRITES: &str = "bytes of writes that a promoted Redis lacked";
pub(crate) const REFUSED_FOR_MEMORY: &str = "commands that a full Redis refused";
pub(crate) const SHED: &str = "requests of floods that were shed";
pub(crate) const SLOTS_MOVED: &str = "slots moved";
pub(crate) const WRONG_CLOCKS: &str = "times that a node showed the wrong hour";
const FAILOVERS: &str = "Redis failovers";
const GAPS: &str = "gaps that nodes found in the log";
const MARKED: &str = "replies with the source Stale";
const RESTARTS: &str = "times that the binlog could not be resumed";
const STAMPEDES: &str = "stampedes in calm";
const TWIN_READS: &str = "rows read from a cache that one node had";
const READS: &str = "rows read from nodes";
const WRITES: [&str; 3] = ["rows written by SQL", "writes through", "writes behind"];
/// How many violations of each run are printed.
const SHOWN: usize = 12;

/// What must have happened in a run with this fault, or it proves nothing about it.
fn evidence(fault: Fault) -> &'static [&'static str] {
    match fault {
        Fault::LostReplies => &[LOST_REPLIES],
        Fault::WrongClock => &[WRONG_CLOCKS],
        Fault::Deploy => &[TWIN_READS],
        Fault::LossyFailover => &[FAILOVERS, LOST_WRITES],
        Fault::SplitBrain | Fault::ForcedFailover => &[FAILOVERS],
        Fault::Eviction | Fault::EvictionOfAll => &[EVICTED],
        Fault::OutOfMemory => &[REFUSED_FOR_MEMORY],
        Fault::TrimmedLog => &[GAPS],
        Fault::Resharding => &[SLOTS_MOVED],
        Fault::LongOutage => &[MARKED],
        Fault::Promotion | Fault::PurgedBinlog => &[RESTARTS],
        Fault::Flood => &[SHED],
        Fault::Stampede => &[STAMPEDES],
        _ => &[],
    }
}

#[derive(Default)]
pub(crate) struct Tally {
    counts: Mutex<BTreeMap<String, usize>>,
    faults: Mutex<Vec<Fault>>,
}

impl Tally {
    pub(crate) fn add(&self, what: &str, count: usize) {
        *self.counts.lock().entry(what.into()).or_default() += count;
    }

    pub(crate) fn fault(&self, fault: Fault) {
        self.faults.lock().push(fault);
    }

    /// Counts what only a node's own log tells.
    pub(crate) fn read_log(&self, log: &str) {
        self.add(GAPS, log.matches("the invalidation log has a gap").count());
        self.add(RESTARTS, log.matches("the binlog cannot be resumed").count());
        self.add("times that a node found Redis failing", log.matches("Redis is failing").count());
    }

    /// Returns how many of the operations a client made. Each row of a read is one.
    fn count(&self, op: &Op) -> usize {
        let (what, count) = match &op.what {
            What::Read(read) => {
                if read.source != Source::Unnamed {
                    self.add(&format!("replies with the source {:?}", read.source), 1);
                }
                self.add("reads that synced first", read.synced.into());
                self.add(TWIN_READS, if read.cache == Cache::Twin { read.rows.len() } else { 0 });
                (READS, read.rows.len())
            }
            What::Write(write) if !write.acknowledged => ("writes in doubt", 1),
            What::Write(write) => {
                (WRITES[write.node.map_or(0, |_| 1 + usize::from(write.table == Table::Queued))], 1)
            }
            What::Invalidate { key, .. } => (if key.is_some() { "invalidations" } else { "clears" }, 1),
            What::Sync { .. } => ("syncs", 1),
            What::Flush => ("flushes", 1),
            What::Stored { rows, .. } => ("rows read by SQL", rows.len()),
            What::Hold { kept, .. } => (if *kept { "locks held" } else { "locks held and lost" }, 1),
            other => {
                self.add(STAMPEDES, matches!(other, What::Stampede { .. }).into());
                self.add(FAILOVERS, matches!(other, What::Failover).into());
                return 0;
            }
        };
        self.add(what, count);
        count
    }
}

/// The sum over the topologies.
#[derive(Default)]
pub(crate) struct Report {
    tally: Tally,
    operations: usize,
    verdict: Verdict,
}

impl Report {
    pub(crate) fn add(&mut self, name: &str, history: &[Op], tally: Tally, verdict: Verdict) {
        self.operations += history.iter().map(|op| self.tally.count(op)).sum::<usize>();
        tally.counts.into_inner().iter().for_each(|(what, count)| self.tally.add(what, *count));
        self.tally.faults.get_mut().extend(tally.faults.into_inner());
        for violation in verdict.violations.iter().take(SHOWN) {
            println!(
                "{name}: {:?} is violated at {}: {}",
                violation.promise,
                seconds(violation.at),
                violation.detail
            );
        }
        let sum = &mut self.verdict;
        sum.violations.extend(verdict.violations);
        sum.staleness = [0, 1].map(|index| sum.staleness[index].max(verdict.staleness[index]));
        sum.recovery = sum.recovery.max(verdict.recovery);
    }

    /// Prints the figures. Returns the exit code: 1 for a violation, 2 if the run did not reach all that it was to.
    pub(crate) fn conclude(self, planned: &[Fault]) -> u8 {
        let (counts, faults) = (self.tally.counts.into_inner(), self.tally.faults.into_inner());
        println!();
        counts.iter().for_each(|(what, count)| println!("{count:>10}  {what}"));
        println!("\nfaults: {} ({})", faults.len(), by_kind(faults.iter().map(|fault| fault.name())));
        println!("operations: {}", self.operations);
        let Verdict { violations, staleness: [unmarked, marked], recovery } = self.verdict;
        println!("longest staleness: {}, and {} marked as stale", seconds(unmarked), seconds(marked));
        println!("longest recovery: {}", seconds(recovery));
        if !violations.is_empty() {
            println!("violations: {}", by_kind(violations.iter().map(|it| format!("{:?}", it.promise))));
            return 1;
        }
        println!("violations: none");
        let needed = planned.iter().flat_map(|&fault| evidence(fault)).chain(&WRITES).chain(&[READS]);
        let missing =
            Vec::from_iter(needed.filter(|what| counts.get(**what).is_none_or(|count| *count == 0)));
        missing.iter().for_each(|what| println!("not reached: {what}"));
        if missing.is_empty() { 0 } else { 2 }
    }
}

fn by_kind(kinds: impl Iterator<Item = String>) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    kinds.for_each(|kind| *counts.entry(kind).or_default() += 1);
    counts.iter().map(|(kind, count)| format!("{kind} {count}")).collect::<Vec<_>>().join(", ")
}
