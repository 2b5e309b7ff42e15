//! Properties of what this crate parses. The test below tries them briefly, and `fuzz/run` at length.

use crate::feed::fuzz::{EVENTS, POSITIONS, ROWS, STATEMENTS};
use crate::naming::fuzz::NAMES;

/// A name; a check, which panics if a property fails and says whether its input was well formed; and samples.
pub type Target = (&'static str, fn(&[u8]) -> bool, &'static [&'static [u8]]);

/// Every target of this crate.
pub const TARGETS: &[Target] = &[EVENTS, ROWS, STATEMENTS, POSITIONS, NAMES];

#[test]
fn damaged_input_keeps_every_property() {
    TARGETS.iter().for_each(|(name, check, samples)| forebay_testkit::check_mutations(name, *check, samples));
}
