//! Holds of one lock: tokens always rise, and two holders overlap only if one is told or Redis lost the lock.

use super::{Promise, Spans, Verdict};
use crate::history::{Op, What, seconds};

pub(super) fn check(history: &[Op], losses: [&Spans; 2], verdict: &mut Verdict) {
    let holds = history.iter().filter_map(|op| match op.what {
        What::Hold { asked, token, kept } => Some((op, asked, token, kept)),
        _ => None,
    });
    let mut holds: Vec<_> = holds.collect();
    holds.sort_by_key(|hold| hold.0.began);
    for (index, &(op, asked, token, kept)) in holds.iter().enumerate() {
        for &(earlier, its_ask, its_token, its_kept) in &holds[..index] {
            let may_be_lost =
                || losses.iter().any(|spans| spans.first_within(its_ask.min(asked), op.ended).is_some());
            if earlier.began < asked && token <= its_token {
                verdict.violate(Promise::Locks, op, format!("the token {token} came after {its_token}"));
            } else if op.began < earlier.ended && kept && its_kept && !may_be_lost() {
                verdict.violate(
                    Promise::Locks,
                    op,
                    format!("it was held since {} too", seconds(earlier.began)),
                );
            }
        }
    }
}
