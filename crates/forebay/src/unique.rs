//! Numbers that no other process picks.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};

use fastrand::Rng;

thread_local! {
    /// Not the generator behind fastrand's own functions: a program may have seeded that, alike in every process.
    static RANDOM: RefCell<Rng> = Rng::with_seed(RandomState::new().hash_one(std::process::id())).into();
}

/// Never 0.
pub(crate) fn unique() -> u64 {
    RANDOM.with_borrow_mut(|random| random.u64(1..))
}
