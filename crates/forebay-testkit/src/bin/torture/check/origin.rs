//! What the database was sent, as the database itself tells it: G4 and G5.

use super::{Limits, Promise, Verdict};
use crate::history::{Op, What};

pub(super) fn check(history: &[Op], limits: Limits, verdict: &mut Verdict) {
    for op in history {
        match op.what {
            What::Stampede { ref keys, ref statements } => {
                let loads = |key| statements.iter().filter(|statement| statement.contains(key)).count();
                if let Some(key) = keys.iter().find(|key| loads(key) != 1) {
                    verdict.violate(
                        Promise::G4,
                        op,
                        format!("the key {key} was loaded {} times", loads(key)),
                    );
                } else if statements.len() >= keys.len() {
                    verdict.violate(Promise::G4, op, format!("{} misses shared no statement", keys.len()));
                }
            }
            What::Flood { node, running, .. } if running > limits.max_concurrency => {
                verdict.violate(Promise::G5, op, format!("node {node} had {running} statements running"));
            }
            What::Flood { node, unanswered: unanswered @ 1.., .. } => {
                verdict.violate(
                    Promise::G5,
                    op,
                    format!("node {node} gave no error to {unanswered} of a flood"),
                );
            }
            _ => {}
        }
    }
}
