//! Holds a history against G1 to G7. It is a function of the history alone, and knows nothing of how Forebay works.
//!
//! An operation takes effect somewhere between its start and its end. Every doubt about where goes to the product,
//! so a slow machine can hide a violation but never make one up.

mod locks;
mod origin;
mod reads;
#[cfg(test)]
mod tests;
mod timeline;

use self::timeline::Timelines;
use crate::history::{Op, Time, What};

/// What the nodes were told to keep to.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) max_staleness: Time,
    pub(crate) stale_if_error: Time,
    pub(crate) max_concurrency: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Promise {
    G1,
    G2,
    G3,
    G4,
    G5,
    G6,
    G7,
    Locks,
    Recovery,
}

#[derive(Debug)]
pub(crate) struct Violation {
    pub(crate) promise: Promise,
    pub(crate) at: Time,
    pub(crate) detail: String,
}

#[derive(Debug, Default)]
pub(crate) struct Verdict {
    pub(crate) violations: Vec<Violation>,
    /// The longest that a value had been overwritten when a read of it began: unmarked, and marked as stale.
    pub(crate) staleness: [Time; 2],
    pub(crate) recovery: Time,
}

impl Verdict {
    fn violate(&mut self, promise: Promise, op: &Op, detail: String) {
        self.violations.push(Violation { promise, at: op.began, detail });
    }
}

pub(crate) fn check(history: &[Op], limits: Limits) -> Verdict {
    let mut verdict = Verdict::default();
    let failovers = Spans::of(history, |what| matches!(what, What::Failover));
    let erasures = Spans::of(history, |what| matches!(what, What::Erasure));
    let timelines = Timelines::new(history, &failovers, &erasures);
    reads::check(history, &timelines, &failovers, limits, &mut verdict);
    reads::check_marks(history, &mut verdict);
    origin::check(history, limits, &mut verdict);
    locks::check(history, [&failovers, &erasures], &mut verdict);
    for op in history {
        match op.what {
            What::Recovery { recovered: true } => {
                verdict.recovery = verdict.recovery.max(op.ended - op.began)
            }
            What::Recovery { .. } => {
                verdict.violate(Promise::Recovery, op, "the nodes did not recover".into())
            }
            _ => {}
        }
    }
    verdict.violations.sort_by_key(|violation| violation.at);
    verdict
}

/// The starts and ends of some operations.
#[derive(Default)]
struct Spans(Vec<(Time, Time)>);

impl Spans {
    fn of(history: &[Op], wanted: impl Fn(&What) -> bool) -> Self {
        Self(history.iter().filter(|op| wanted(&op.what)).map(|op| (op.began, op.ended)).collect())
    }

    /// The start of the first that overlaps this stretch.
    fn first_within(&self, from: Time, to: Time) -> Option<Time> {
        self.0.iter().filter(|&&(began, ended)| began <= to && from <= ended).map(|span| span.0).min()
    }

    /// The earliest end of those that began after `time`.
    fn first_done_after(&self, time: Time) -> Option<Time> {
        self.0.iter().filter(|span| span.0 > time).map(|span| span.1).min()
    }

    /// The latest start of those that ended before `time`.
    fn last_begun_before(&self, time: Time) -> Option<Time> {
        self.0.iter().filter(|span| span.1 < time).map(|span| span.0).max()
    }
}
