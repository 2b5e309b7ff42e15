//! Which primary holds which key, and what is known of each.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};

use super::url::Address;

pub(super) const SLOTS: usize = 16384;

/// In a slot map, a slot that no primary serves.
pub(super) const UNSERVED: u16 = u16::MAX;

/// A digest of the replication ids of all the primaries. Nodes that see the same primaries have the same view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct View(pub u64);

/// What was last read from the server at an address, on any lane.
pub(super) struct Server {
    pub address: Address,
    /// The digest of its replication id, or 0 if it is not known to be a primary.
    pub id: AtomicU64,
    pub clock_offset: AtomicI64,
    pub replicas: AtomicU32,
}

impl Server {
    pub(super) fn new(address: Address) -> Self {
        Self { address, id: 0.into(), clock_offset: 0.into(), replicas: 0.into() }
    }
}

/// The deployment as sentinels or cluster nodes describe it.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Survey {
    pub primaries: Vec<Address>,
    /// For each slot, an index into `primaries`. Empty unless this is a cluster.
    pub slots: Vec<u16>,
    /// The highest config epoch behind it. Every failover raises it.
    pub epoch: u64,
    /// The nodes of a cluster, replicas included.
    pub members: Vec<Address>,
}

/// The survey in use.
pub(super) struct Topology {
    pub survey: Survey,
    /// In the order of the survey's primaries.
    pub servers: Vec<Arc<Server>>,
}

impl Topology {
    pub(super) fn view(&self) -> View {
        View(self.servers.iter().fold(0, |sum, server| sum.wrapping_add(server.id.load(Relaxed))))
    }

    pub(super) fn is_cluster(&self) -> bool {
        !self.survey.slots.is_empty()
    }
}

/// The slot of a key: that of its first `{tag}` if that is not empty, or else of the whole key.
pub(super) fn slot(key: &[u8]) -> u16 {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        rest.iter().position(|&byte| byte == b'}').filter(|&length| length > 0).map(|length| &rest[..length])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS as u16
}
