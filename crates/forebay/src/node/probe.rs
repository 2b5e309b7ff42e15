//! R9: the prober puts this node's tickets into the log. On its way it checks who the primaries are, retries what is
//! undelivered, and asks for the epochs that are not known.

use std::time::Duration;

use super::link::Part;
use super::{Fleet, Node};
use crate::Error;
use crate::tier::message::Message;
use crate::unique::unique;

/// The pause after a failure.
const PAUSE: Duration = Duration::from_millis(100);

impl Node {
    /// Issues the regular tickets, and frees memory that can no longer be served.
    pub(super) async fn tick(&self) {
        loop {
            self.tickets.issue();
            for _ in 0..16 {
                self.memory.sweep(256);
                tokio::task::yield_now().await;
            }
            let _ = tokio::time::timeout(self.probe_interval(), self.caches_changed.notified()).await;
        }
    }

    pub(super) async fn probe(&self, fleet: &Fleet) {
        let mut tickets = self.tickets.subscribe();
        let mut checked = None;
        loop {
            let ticket = *tickets.borrow_and_update();
            let outcome = self.send_probe(fleet, ticket, &mut checked).await;
            fleet.link.report(Part::Prober, outcome.as_ref().copied());
            if outcome.is_err() {
                checked = None;
                tokio::time::sleep(PAUSE).await;
                continue;
            }
            tokio::select! {
                _ = tickets.changed() => {}
                () = fleet.link.suspicion.notified() => {
                    checked = None;
                    tokio::time::sleep(PAUSE / 10).await;
                }
            }
        }
    }

    /// A replaced primary may go on answering, log and all, so a probe proves freshness only up to the last check.
    async fn send_probe(&self, fleet: &Fleet, ticket: u64, checked: &mut Option<u64>) -> Result<(), Error> {
        let Fleet { link, deliveries, .. } = fleet;
        let every = self.probe_interval().as_micros() as u64 / 2;
        let checked = match *checked {
            Some(checked) if ticket - checked < every => checked,
            _ => link.confirm().await.map(|()| *checked.insert(ticket))?,
        };
        if deliveries.is_behind() {
            deliveries.retry().await?;
        }
        let unknown = self.locals().into_iter().filter(|cache| cache.era().1.is_none());
        let mut messages: Vec<Message> = unknown
            .map(|cache| Message::Epoch { cache: cache.name.clone(), epoch: unique(), cleared: false })
            .collect();
        messages.push(Message::Probe { node: link.node, ticket, checked });
        link.log.append(&messages).await
    }
}
