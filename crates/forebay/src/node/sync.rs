//! G2: waiting until this node has caught up.

use std::sync::atomic::Ordering::Acquire;

use super::Node;
use crate::tier::local::Local;
use crate::{Error, ErrorKind};

impl Node {
    /// Waits until every change made before the call has been applied here.
    pub(crate) async fn sync(&self) -> Result<(), Error> {
        let ticket = self.tickets.issue();
        // A follower that dies is replaced within `max_staleness`.
        let limit = self.max_staleness + self.limits.timeout;
        if !self.tickets.within(limit, || self.set_behind(ticket).is_none()).await {
            let cause = self.set_behind(ticket).and_then(|set| set.following.fault.cause());
            let cause = cause.map_or("it is behind, or out of reach".into(), |cause| cause.to_string());
            return Err(Error::origin(format!(
                "sync failed: the follower did not answer within {limit:?}: {cause}"
            )));
        }
        if self.caches.read().values().all(|cache| cache.followed) {
            return Ok(());
        }
        self.until_returned(ticket).await
    }

    /// Waits until all that is in the log now has been applied here.
    pub(crate) async fn read_log_to_end(&self) -> Result<(), Error> {
        self.until_returned(self.tickets.issue()).await
    }

    async fn until_returned(&self, ticket: u64) -> Result<(), Error> {
        let Some(fleet) = &self.fleet else { return Ok(()) };
        if self.tickets.within(fleet.link.timeout * 3, || fleet.returned.load(Acquire) >= ticket).await {
            return Ok(());
        }
        let cause =
            fleet.link.fault.cause().map_or("it did not answer in time".into(), |cause| cause.to_string());
        Err(Error::new(
            ErrorKind::Redis,
            format!("this node could not catch up with the log in Redis: {cause}"),
        ))
    }

    /// G4: a new cache cannot take leases until the log has told it its epoch, which takes one probe.
    pub(crate) async fn learn_epoch(&self, cache: &Local) {
        let known = || cache.era().1.is_some();
        if !known()
            && let Some(link) = self.readable_link()
        {
            self.tickets.issue();
            self.tickets.within(link.timeout, known).await;
        }
    }
}
