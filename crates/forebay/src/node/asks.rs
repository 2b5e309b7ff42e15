//! Turns the probes in the log, from any node, into the rising number that a feed answers; and its answers back.

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::tier::message::Place;

pub(super) struct Asks {
    latest: watch::Sender<u64>,
    /// The log's incarnation, and what is added to its numbers to keep asks rising from one to the next.
    base: Mutex<(u64, u64)>,
}

impl Asks {
    pub(super) fn new() -> Self {
        Self { latest: watch::Sender::new(0), base: Mutex::new((0, 0)) }
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<u64> {
        self.latest.subscribe()
    }

    /// Starts a new run of the log. Answers to earlier asks no longer count.
    pub(super) fn begin(&self, head: Place) {
        *self.base.lock() = (head.incarnation, *self.latest.borrow());
    }

    pub(super) fn ask(&self, probe: Place) {
        self.latest.send_replace(self.base.lock().1 + probe.number);
    }

    /// The probe that an answer is for.
    pub(super) fn probe(&self, answer: u64) -> Option<Place> {
        let (incarnation, offset) = *self.base.lock();
        (answer > offset).then(|| Place { incarnation, number: answer - offset })
    }
}
