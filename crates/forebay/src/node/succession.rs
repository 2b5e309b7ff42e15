//! R8 for calls: a primary that sentinels or a cluster have replaced goes on accepting invalidations, into a log that
//! nobody else reads, and their sender may never get to repeat them.
//!
//! - A node lets an invalidation succeed only if it confirmed its primaries at most [`CONFIRMED_FOR`] before.
//! - So that long after a node finds the log on a new primary, the former one has had the last that can succeed. The
//!   node then clears the caches that rely on calls, and takes no proof for them until it has.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::link::Link;
use super::{Fleet, Node};
use crate::clock::{self, Millis};
use crate::{Change, Error};

/// Long enough for the regular check, even with a sentinel that does not answer.
const CONFIRMED_FOR: Millis = 3000;

impl Link {
    /// Checks who the primaries are.
    pub(super) async fn confirm(&self) -> Result<(), Error> {
        let began = clock::now();
        let refreshed = self.redis.refresh().await;
        *self.unconfirmed.lock() = refreshed.as_ref().err().cloned();
        refreshed.map(|_| _ = self.confirmed_at.fetch_max(began, Release))
    }

    /// Whether an invalidation that sets out now may succeed. It seldom has to ask: the prober does so every second.
    pub(super) async fn confirm_if_overdue(&self) -> Result<(), Error> {
        let age = clock::now() + clock::RESOLUTION - self.confirmed_at.load(Acquire);
        if age < CONFIRMED_FOR || !self.redis.is_discovered() {
            return Ok(());
        }
        let doubt = self.unconfirmed.lock().clone();
        match doubt {
            Some(doubt) => Err(doubt),
            None => self.confirm().await,
        }
    }
}

impl Node {
    /// The log has a new primary.
    pub(super) fn outwait_former_primary(&self, fleet: &Fleet) {
        for cache in self
            .locals()
            .into_iter()
            .filter(|cache| cache.relies_on_calls && fleet.link.redis.is_discovered())
        {
            let deliveries = fleet.deliveries.clone();
            cache.withhold_proofs();
            self.runtime.spawn(self.stop.clone().run_until_cancelled_owned(async move {
                tokio::time::sleep(clock::duration(CONFIRMED_FOR)).await;
                // If this fails it is retried before the next probe.
                let _ = deliveries.send(&cache, Change::All).await;
                cache.resume_proofs();
            }));
        }
    }
}
