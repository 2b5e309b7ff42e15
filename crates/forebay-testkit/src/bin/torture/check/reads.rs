//! Every row that a cache or the database showed, against its key's timeline: G1, G2, G3, G6 and G7.

use std::collections::BTreeMap;

use super::timeline::{NEVER, Step, Timeline, Timelines};
use super::{Limits, Promise, Spans, Verdict};
use crate::history::{Cache, NodeId, Op, Read, Row, Source, Table, Time, What, seconds};

pub(super) fn check(
    history: &[Op],
    timelines: &Timelines,
    failovers: &Spans,
    limits: Limits,
    verdict: &mut Verdict,
) {
    let mut judge = Judge { failovers, limits, barriers: BTreeMap::new() };
    for op in history {
        let barrier = match &op.what {
            What::Sync { node } | What::Read(Read { node, synced: true, .. }) => (*node, None),
            What::Invalidate { node, table, key: None } => (*node, Some(*table)),
            _ => continue,
        };
        judge.barriers.entry(barrier).or_default().0.push((op.began, op.ended));
    }
    for op in history {
        match &op.what {
            What::Read(read) => judge.read(op, read, timelines, verdict),
            What::Stored { table, rows } => {
                rows.iter().for_each(|&row| stored(op, *table, row, timelines.get(*table, row.0), verdict));
            }
            _ => {}
        }
    }
}

struct Judge<'a> {
    failovers: &'a Spans,
    limits: Limits,
    /// Each node's clears of a table, and under no table its syncs.
    barriers: BTreeMap<(NodeId, Option<Table>), Spans>,
}

/// When the latest sync and clear that a read must honour began.
#[derive(Clone, Copy)]
struct Barriers {
    sync: Option<Time>,
    clear: Option<Time>,
}

impl Judge<'_> {
    fn read(&self, op: &Op, read: &Read, timelines: &Timelines, verdict: &mut Verdict) {
        let (table, mut barriers) = (read.cache.table(), None);
        if read.source == Source::Stale && read.rows.iter().all(|row| row.1.is_none()) {
            verdict.violate(
                Promise::G7,
                op,
                format!("a failed reload was answered with \"no such row\": {read:?}"),
            );
        }
        for &row in &read.rows {
            let timeline = timelines.get(table, row.0);
            let Some(place) = timeline.place(row.1, op.ended) else {
                verdict.violate(
                    Promise::G6,
                    op,
                    format!("{}, which nobody had written", describe(read, row)),
                );
                continue;
            };
            let Some(next) = timeline.steps.get(place + 1) else { continue };
            if next.began > op.began || timeline.void_from <= op.ended {
                continue;
            }
            let barriers = *barriers.get_or_insert_with(|| self.barriers(op, read));
            let (age, marked) =
                (op.began.saturating_sub(next.told), read.source == Source::Stale && row.1.is_some());
            let longest = &mut verdict.staleness[usize::from(marked)];
            *longest = age.max(*longest);
            let (promise, why) = if let Some((call, began)) =
                self.unheeded(op, read, timeline, place, barriers)
            {
                // If no read had shown it by then, no tier is known to have had it: a load put it there later.
                let promise =
                    if timeline.steps[place].first_read > began { Promise::G1 } else { Promise::G2 };
                (promise, format!("after the {call} at {} on that node", seconds(began)))
            } else if age > self.limits.max_staleness + if marked { self.limits.stale_if_error } else { 0 } {
                (Promise::G3, format!("overwritten {} earlier", seconds(age)))
            } else {
                continue;
            };
            let promise = if row.1.is_none() { Promise::G7 } else { promise };
            verdict.violate(promise, op, format!("{}, {why}; {}", describe(read, row), follows(next)));
        }
    }

    fn barriers(&self, op: &Op, read: &Read) -> Barriers {
        let latest = |table| self.barriers.get(&(read.node, table))?.last_begun_before(op.began);
        Barriers {
            sync: if read.synced { Some(op.began) } else { latest(None) },
            clear: latest(Some(read.cache.table())).filter(|_| read.cache != Cache::Twin),
        }
    }

    /// A call on the reader's node that succeeded, and should have replaced the version at `place`.
    fn unheeded(
        &self,
        op: &Op,
        read: &Read,
        timeline: &Timeline,
        place: usize,
        barriers: Barriers,
    ) -> Option<(&'static str, Time)> {
        let next = &timeline.steps[place + 1];
        // No sync can find a change that only a call tells of, before that call.
        let findable = next.committed.max(next.told);
        let sync = barriers.sync.filter(|&began| findable < began).map(|began| ("sync", began));
        let clear = barriers.clear.filter(|&began| next.committed < began).map(|began| ("clear", began));
        let own = timeline.calls.iter().filter(|call| call.node == read.node && call.ended < op.began);
        let calls = own.filter(|_| read.cache != Cache::Twin).filter_map(|call| match call.wrote {
            Some(version) => (version > place).then_some(("write", call.began)),
            None => (next.committed < call.began).then_some(("invalidation", call.began)),
        });
        // Across a Redis failover, G3 holds instead.
        let binding = |&(_, began): &(_, Time)| self.failovers.first_within(began, op.ended).is_none();
        calls.chain(sync).chain(clear).filter(binding).min_by_key(|call| call.1)
    }
}

/// G6: the database has every write that was acknowledged and flushed, none twice, and never an earlier one again.
fn stored(op: &Op, table: Table, (key, seen): Row, timeline: &Timeline, verdict: &mut Verdict) {
    let why = match timeline.place(seen, op.ended).map(|place| timeline.steps.get(place + 1)) {
        None => "which is more than was written".into(),
        Some(Some(next)) if next.committed < op.began && op.ended < timeline.void_from => {
            format!("so a write was lost or reordered; {}", follows(next))
        }
        Some(_) => return,
    };
    verdict.violate(Promise::G6, op, format!("the database had {seen:?} for {}:{key}, {why}", table.name()));
}

/// G3: a reply is marked stale only if a load failed, and is counted.
pub(super) fn check_marks(history: &[Op], verdict: &mut Verdict) {
    let marks = history.iter().filter_map(|op| match &op.what {
        What::Read(read) if read.source == Source::Stale => Some((read.node, op.ended)),
        _ => None,
    });
    let marks: Vec<(NodeId, Time)> = marks.collect();
    for op in history {
        let What::Counters { node, stale, failed_loads } = op.what else { continue };
        let marked = marks.iter().filter(|mark| mark.0 == node && mark.1 < op.began).count() as u64;
        if stale < marked || (marked > 0 && failed_loads == 0) {
            let detail = format!(
                "node {node} marked {marked} replies, but counted {stale} and {failed_loads} failed loads"
            );
            verdict.violate(Promise::G3, op, detail);
        }
    }
}

fn describe(read: &Read, (key, seen): Row) -> String {
    format!("node {} gave {seen:?} for {}:{key} (source: {:?})", read.node, read.cache.name(), read.source)
}

fn follows(next: &Step) -> String {
    let [began, committed, told] = [next.began, next.committed, next.told]
        .map(|time| if time == NEVER { "never".into() } else { seconds(time) });
    format!("the next write began at {began}, was committed by {committed} and told by {told}")
}
