//! Paces a wait. Most end within a few round trips, which are quicker than the shortest sleep.

use std::time::Duration;

use tokio::time::Instant;

pub(super) struct Poll {
    deadline: Instant,
    round: u64,
}

impl Poll {
    pub(super) fn new(limit: Duration) -> Self {
        Self { deadline: Instant::now() + limit, round: 0 }
    }

    /// Returns whether there is time for another round.
    pub(super) async fn again(&mut self) -> bool {
        self.round += 1;
        if self.round > 2 {
            tokio::time::sleep(Duration::from_millis((self.round / 4).min(20))).await;
        }
        Instant::now() < self.deadline
    }
}
