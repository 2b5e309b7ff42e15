//! The link to Redis: one server, Sentinel or Cluster.
//!
//! Invariants:
//! - A command that may have run is never sent again. Only `MOVED`, `ASK`, `TRYAGAIN` and `NOSCRIPT`, which prove
//!   that it did not run, lead to another try.
//! - A reply names the primary that gave it, by a replication id read on the same connection (R8).
//! - Every call ends within its lane's timeout, and at once while its server is known to be down.

mod call;
mod channel;
mod cluster;
mod connection;
mod deployment;
mod findings;
mod inspect;
mod lane;
mod layout;
mod paced;
mod route;
mod sentinel;
#[cfg(test)]
mod tests;
mod tls;
mod topology;
mod url;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use call::{Call, Primary, Reply, Script};
pub(crate) use connection::Listener;
pub use inspect::RedisHealth;
pub(crate) use inspect::ScanCursor;
pub(crate) use layout::{Family, Layout, check_name};
pub(crate) use topology::View;

use crate::{Error, ErrorKind};
use connection::Purpose;
use deployment::Deployment;
use lane::Lane;

/// A handle on a deployment, and on one lane of connections to its primaries.
#[derive(Clone)]
pub(crate) struct Redis {
    deployment: Arc<Deployment>,
    lane: Arc<Lane>,
}

impl Redis {
    /// Checks the URL and reads the certificates that it names. Nothing connects until the first call.
    pub(crate) fn new(url: &str, timeout: Duration) -> Result<Self, Error> {
        let deployment = Arc::new(Deployment::new(url::Target::parse(url)?, timeout)?);
        Ok(Self { lane: deployment.main.clone(), deployment })
    }

    /// Finds the primaries again, checks their role, and reads their replication ids and clocks. It fails if any
    /// primary is out of reach or cannot be confirmed; the others are still brought up to date.
    pub(crate) async fn refresh(&self) -> Result<View, Error> {
        self.deployment.refresh().await.map(|()| self.view())
    }

    /// The primaries as last seen.
    pub(crate) fn view(&self) -> View {
        self.deployment.view()
    }

    /// The servers and the database that the URL names, with no secret.
    pub(crate) fn place(&self) -> String {
        let url::Target { mode, seeds, database, .. } = self.deployment.target();
        let seeds: Vec<String> = seeds.iter().map(ToString::to_string).collect();
        match mode {
            url::Mode::Sentinel { service } => format!("{}/{service}/{database}", seeds.join(",")),
            _ => format!("{}/{database}", seeds.join(",")),
        }
    }

    /// Whether sentinels or the nodes of a cluster say who the primaries are.
    pub(crate) fn is_discovered(&self) -> bool {
        self.deployment.target().mode != url::Mode::Single
    }

    /// Whether one primary is known to hold every key.
    pub(crate) fn is_unsharded(&self) -> bool {
        self.deployment.topology.load().as_ref().is_some_and(|topology| !topology.is_cluster())
    }

    /// The longest that a call on this lane takes.
    pub(crate) fn timeout(&self) -> Duration {
        self.lane.timeout
    }

    /// The same deployment over connections of its own, for commands that block.
    pub(crate) fn lane(&self, timeout: Duration) -> Self {
        self.with_lane(Purpose::Data, timeout)
    }

    /// A lane whose connections each subscribe to a channel before they carry a command.
    pub(crate) fn listening_lane(&self, timeout: Duration, listener: Listener) -> Self {
        self.with_lane(Purpose::Listening(listener), timeout)
    }

    fn with_lane(&self, purpose: Purpose, timeout: Duration) -> Self {
        let lane = Lane::new(self.lane.dialer.clone(), purpose, timeout);
        Self { deployment: self.deployment.clone(), lane: Arc::new(lane) }
    }

    /// The link, for a feature that cannot work without one.
    pub(crate) fn required<'a, T>(link: Option<&'a T>, feature: &str) -> Result<&'a T, Error> {
        link.ok_or_else(|| {
            Error::config(format!("{feature} need Redis, and none is set: give its URL as `redis`"))
        })
    }
}

/// An error of kind [`ErrorKind::Redis`].
pub(crate) fn failure(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Redis, message)
}
