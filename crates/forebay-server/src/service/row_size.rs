//! How large a cache's rows have lately been, so that room can be made for them before they are read.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use forebay::{Answer, MAX_LOAD_KEYS};
use forebay_sql::Json;

use crate::budget::STRIDE;

/// It takes this many rows to forget a large one.
const MEMORY: usize = 8;
/// What a key takes while it is read, whatever its row.
const FLOOR: usize = 256;

pub(crate) struct RowSize(AtomicUsize);

impl Default for RowSize {
    /// The guess at which one stride is one statement.
    fn default() -> Self {
        Self(AtomicUsize::new(STRIDE / MAX_LOAD_KEYS))
    }
}

impl RowSize {
    pub(crate) fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// It rises at once and falls slowly. A change of a quarter or less is not stored, so threads rarely write it.
    pub(super) fn note(&self, answers: &[Answer<Json>]) {
        let (old, mean) = (self.get(), FLOOR + size_of_rows(answers) / answers.len().max(1));
        if old.abs_diff(mean) > old / 4 {
            self.0.store(
                mean + old.saturating_sub(mean) / MEMORY * MEMORY.saturating_sub(answers.len()),
                Relaxed,
            );
        }
    }
}

pub(crate) fn size_of_rows(answers: &[Answer<Json>]) -> usize {
    answers.iter().filter_map(|answer| answer.value.as_deref()).map(|row| row.as_ref().len()).sum()
}
