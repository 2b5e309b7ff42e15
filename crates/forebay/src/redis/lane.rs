//! A set of connections, one to each server. A command that blocks holds up only its own lane.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use super::channel::Channel;
use super::connection::{Dialer, Purpose};
use super::failure;
use super::topology::{self, Topology};
use super::url::Address;
use crate::{Error, clock};

pub(super) struct Lane {
    pub dialer: Arc<Dialer>,
    pub timeout: Duration,
    purpose: Purpose,
    channels: Mutex<HashMap<Address, Arc<Channel>>>,
    routes: ArcSwapOption<Routes>,
}

/// A topology with this lane's channel to each of its primaries, so that a call finds its way without a lock.
pub(super) struct Routes {
    pub topology: Arc<Topology>,
    pub channels: Vec<Arc<Channel>>,
}

impl Lane {
    pub(super) fn new(dialer: Arc<Dialer>, purpose: Purpose, timeout: Duration) -> Self {
        let timeout = timeout.min(clock::duration(clock::millis(Duration::MAX)));
        Self { dialer, timeout, purpose, channels: Mutex::default(), routes: ArcSwapOption::empty() }
    }

    pub(super) fn channel(&self, address: &Address) -> Arc<Channel> {
        let open =
            || Arc::new(Channel::new(self.dialer.clone(), address, self.purpose.clone(), self.timeout));
        self.channels.lock().entry(address.clone()).or_insert_with(open).clone()
    }

    /// Closes the connections to all other servers, once the calls on them have ended.
    pub(super) fn keep(&self, wanted: impl Fn(&Address) -> bool) {
        self.channels.lock().retain(|address, _| wanted(address));
    }

    pub(super) fn routes(&self, topology: &Arc<Topology>) -> Arc<Routes> {
        self.routes.load_full().filter(|routes| Arc::ptr_eq(&routes.topology, topology)).unwrap_or_else(
            || {
                let primaries = &topology.survey.primaries;
                self.keep(|address| primaries.contains(address));
                let channels = primaries.iter().map(|address| self.channel(address)).collect();
                let routes = Arc::new(Routes { topology: topology.clone(), channels });
                self.routes.store(Some(routes.clone()));
                routes
            },
        )
    }
}

impl Routes {
    pub(super) fn for_key(&self, key: &[u8]) -> Result<&Arc<Channel>, Error> {
        if self.topology.is_cluster() { self.for_slot(topology::slot(key)) } else { Ok(&self.channels[0]) }
    }

    pub(super) fn for_slot(&self, slot: u16) -> Result<&Arc<Channel>, Error> {
        self.channels.get(usize::from(self.owner(slot))).ok_or_else(|| {
            failure(format!("no node of the Redis cluster serves slot {slot}: run redis-cli --cluster check"))
        })
    }

    pub(super) fn owner(&self, slot: u16) -> u16 {
        self.topology.survey.slots[usize::from(slot)]
    }
}
