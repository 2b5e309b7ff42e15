//! R9: tickets. A ticket is a moment on this node's clock, and asks for proof that the node has applied every change
//! made before it. Tickets only rise, so the answer to one answers all before it, and concurrent callers share it.

use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use crate::clock::{self, Millis};

pub(crate) struct Tickets {
    /// The same moment on the precise clock, in whose microseconds tickets count, and on the coarse one.
    start: (Instant, Millis),
    latest: watch::Sender<u64>,
    progress: Notify,
}

impl Tickets {
    pub(super) fn new() -> Self {
        let coarse = clock::now();
        Self { start: (Instant::now(), coarse), latest: watch::Sender::new(0), progress: Notify::new() }
    }

    pub(crate) fn issue(&self) -> u64 {
        let mut ticket = 0;
        self.latest.send_modify(|latest| {
            ticket = (*latest + 1).max(self.start.0.elapsed().as_micros() as u64);
            *latest = ticket;
        });
        ticket
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<u64> {
        self.latest.subscribe()
    }

    /// When a ticket was issued, or a little before.
    pub(super) fn time(&self, ticket: u64) -> Millis {
        self.start.1 + (ticket / 1000) as Millis
    }

    /// Wakes those in [`until`](Self::until) to look again.
    pub(super) fn progressed(&self) {
        self.progress.notify_waiters();
    }

    pub(super) async fn until(&self, reached: impl Fn() -> bool) {
        loop {
            let progress = self.progress.notified();
            if reached() {
                return;
            }
            progress.await;
        }
    }

    /// Whether `reached` came true in time.
    pub(crate) async fn within(&self, limit: Duration, reached: impl Fn() -> bool) -> bool {
        tokio::time::timeout(limit, self.until(reached)).await.is_ok()
    }
}
