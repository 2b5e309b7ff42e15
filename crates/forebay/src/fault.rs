//! A lasting fault is logged when it starts and when it ends, not each time it is met.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::Error;

pub(crate) struct Fault {
    /// What fails, as the subject of a sentence.
    subject: String,
    active: AtomicBool,
    cause: Mutex<Option<Error>>,
}

impl Fault {
    pub(crate) fn new(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), active: AtomicBool::new(false), cause: Mutex::new(None) }
    }

    pub(crate) fn raise(&self, cause: &Error) {
        *self.cause.lock() = Some(cause.clone());
        if !self.active.swap(true, Relaxed) {
            tracing::warn!("{} is failing: {cause}", self.subject);
        }
    }

    pub(crate) fn clear(&self) {
        if self.is_active() && self.active.swap(false, Relaxed) {
            tracing::info!("{} works again", self.subject);
        }
    }

    /// Raises or clears the fault, by the outcome of an attempt.
    pub(crate) fn note<T>(&self, outcome: &Result<T, Error>) {
        match outcome {
            Ok(_) => self.clear(),
            Err(cause) => self.raise(cause),
        }
    }

    pub(crate) fn is_active(&self) -> bool {
        self.active.load(Relaxed)
    }

    /// The latest cause, while the fault lasts.
    pub(crate) fn cause(&self) -> Option<Error> {
        self.cause.lock().clone().filter(|_| self.is_active())
    }
}
