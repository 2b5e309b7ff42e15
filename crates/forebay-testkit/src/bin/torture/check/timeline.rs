//! The versions of each key, and by when each is known to have replaced the one before.

use super::Spans;
use crate::history::{Cache, Key, NodeId, Op, Read, Row, Table, Time, What, Write};

pub(super) const NEVER: Time = Time::MAX;

/// One version. Its last three times hold for it or for any later version.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub(super) absent: bool,
    /// When its write began. Nobody can see it earlier.
    pub(super) began: Time,
    pub(super) acknowledged: Time,
    /// By when the database had it.
    pub(super) committed: Time,
    /// By when Forebay had been told of it, which is where G3 counts from.
    pub(super) told: Time,
    /// When a read first showed this very version.
    pub(super) first_read: Time,
}

/// A write through a node, or an invalidation of one key, that succeeded.
pub(super) struct Call {
    pub(super) node: NodeId,
    pub(super) began: Time,
    pub(super) ended: Time,
    pub(super) wrote: Option<usize>,
}

pub(super) struct Timeline {
    /// By version. Version 0 is the key's absence before its first write.
    pub(super) steps: Vec<Step>,
    pub(super) calls: Vec<Call>,
    /// When an erasure may first have taken one of its queued writes, which G6 allows.
    pub(super) void_from: Time,
}

/// By table and key.
pub(super) struct Timelines {
    tables: [Vec<Timeline>; 3],
    unwritten: Timeline,
}

impl Timelines {
    pub(super) fn new(history: &[Op], failovers: &Spans, erasures: &Spans) -> Self {
        let mut this = Self { tables: Default::default(), unwritten: Timeline::new() };
        for op in history {
            match &op.what {
                What::Write(write) => this.entry(write.table, write.key).add(op, write),
                &What::Invalidate { node, table, key: Some(key) } => this
                    .entry(table, key)
                    .calls
                    .push(Call { node, began: op.began, ended: op.ended, wrote: None }),
                _ => {}
            }
        }
        history.iter().for_each(|op| this.learn_from(op));

        // A primary that has been replaced knows nothing of the writes that its successor has queued.
        let mut flushes = Spans::of(history, |what| matches!(what, What::Flush));
        flushes.0.retain(|&(began, ended)| failovers.first_within(began, ended).is_none());
        let clears = Spans::of(history, |what| {
            matches!(what, What::Invalidate { table: Table::Called, key: None, .. })
        });
        for (table, timelines) in Table::ALL.into_iter().zip(&mut this.tables) {
            for timeline in timelines {
                timeline.date(table, &flushes, &clears);
                if table == Table::Queued {
                    timeline.void(erasures);
                }
            }
        }
        this
    }

    pub(super) fn get(&self, table: Table, key: Key) -> &Timeline {
        self.tables[table as usize].get(key as usize).unwrap_or(&self.unwritten)
    }

    fn entry(&mut self, table: Table, key: Key) -> &mut Timeline {
        let timelines = &mut self.tables[table as usize];
        timelines.resize_with(timelines.len().max(key as usize + 1), Timeline::new);
        &mut timelines[key as usize]
    }

    /// Whoever sees a version shows that it was committed, even if its writer never heard so. A read of a cache
    /// that writes behind shows only that it was queued.
    fn learn_from(&mut self, op: &Op) {
        let (table, rows, is_read): (_, &[Row], _) = match &op.what {
            What::Read(Read { cache, rows, .. }) => (Cache::table(*cache), rows, true),
            What::Stored { table, rows } => (*table, rows, false),
            _ => return,
        };
        let timelines = &mut self.tables[table as usize];
        for &(key, version) in rows {
            let (Some(timeline), Some(version)) = (timelines.get_mut(key as usize), version) else {
                continue;
            };
            let Some(step) = timeline.steps.get_mut(version as usize) else { continue };
            if is_read && op.ended < step.first_read {
                step.first_read = op.ended;
            }
            if op.ended < step.committed && step.began <= op.ended && !(is_read && table == Table::Queued) {
                step.committed = op.ended;
            }
        }
    }
}

impl Timeline {
    fn new() -> Self {
        let start =
            Step { absent: true, began: 0, acknowledged: 0, committed: 0, told: 0, first_read: NEVER };
        Self { steps: vec![start], calls: Vec::new(), void_from: NEVER }
    }

    fn add(&mut self, op: &Op, write: &Write) {
        assert_eq!(write.version as usize, self.steps.len(), "a key's writes are numbered in order: {op:?}");
        if let Some(node) = write.node.filter(|_| write.acknowledged) {
            self.calls.push(Call { node, began: op.began, ended: op.ended, wrote: Some(self.steps.len()) });
        }
        self.steps.push(Step {
            absent: write.deletes,
            began: op.began,
            acknowledged: if write.acknowledged { op.ended } else { NEVER },
            committed: NEVER,
            told: NEVER,
            first_read: NEVER,
        });
    }

    fn date(&mut self, table: Table, flushes: &Spans, clears: &Spans) {
        let calls = Spans(self.calls.iter().map(|call| (call.began, call.ended)).collect());
        let (mut committed, mut told) = (NEVER, NEVER);
        for step in self.steps[1..].iter_mut().rev() {
            let after = |spans: &Spans, time| spans.first_done_after(time).unwrap_or(NEVER);
            committed = committed.min(step.committed).min(match table {
                Table::Queued => after(flushes, step.acknowledged),
                _ => step.acknowledged,
            });
            told = told.min(match table {
                Table::Called => after(&calls, committed).min(after(clears, committed)),
                _ => committed.min(step.acknowledged),
            });
            (step.committed, step.told) = (committed, told);
        }
    }

    fn void(&mut self, erasures: &Spans) {
        let queued = self.steps[1..].iter().filter(|step| step.acknowledged != NEVER);
        let erased = queued.filter_map(|step| erasures.first_within(step.began, step.committed));
        self.void_from = erased.min().unwrap_or(NEVER);
    }

    /// The latest version that a reply which ended at `ended` can have shown, if any.
    pub(super) fn place(&self, seen: Option<u32>, ended: Time) -> Option<usize> {
        match seen {
            Some(version) => {
                let step = self.steps.get(version as usize)?;
                // Increments that outlive an erased write can reach the number of a delete.
                (step.began <= ended && (!step.absent || self.void_from <= ended)).then_some(version as usize)
            }
            None => self.steps.iter().rposition(|step| step.absent && step.began <= ended),
        }
    }
}
