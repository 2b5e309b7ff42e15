//! What every part of one cache shares, and the conversions between an entry in Redis and one in memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use governor::DefaultDirectRateLimiter;

use super::codec::{AnySource, Codec};
use super::counters::Counters;
use super::invalidator::Invalidator;
use super::policy::{Moment, Policy};
use crate::clock::{self, Millis};
use crate::node::Node;
use crate::node::link::Link;
use crate::node::set::Following;
use crate::origin::admission::Admission;
use crate::tier::entry::Stored;
use crate::tier::local::Local;
use crate::tier::memory::Cached;
use crate::tier::shared::Era;

pub(super) struct Core {
    pub(super) node: Arc<Node>,
    pub(super) local: Arc<Local>,
    pub(super) invalidator: Arc<Invalidator>,
    pub(super) following: Option<Arc<Following>>,
    pub(super) policy: Policy,
    pub(super) shape: u64,
    pub(super) codec: Codec,
    pub(super) source: Option<Box<dyn AnySource>>,
    pub(super) admission: Admission,
    pub(super) counters: Counters,
    /// The mean size of the values that were last loaded.
    pub(super) value_size: AtomicUsize,
    /// How many "missing" entries this node may keep in Redis for their whole TTL.
    pub(super) missing_quota: DefaultDirectRateLimiter,
}

/// Leave to use Redis, for flights of one generation.
pub(super) struct Access<'a> {
    pub(super) link: &'a Arc<Link>,
    pub(super) generation: u32,
    pub(super) era: Era,
    /// From before anything is read with it.
    pub(super) at: Moment,
}

impl Core {
    #[inline]
    pub(super) fn moment(&self) -> Moment {
        Moment { proved: self.local.proved(), now: clock::now() }
    }

    /// `None` while Redis is absent, down, or might give what this node knows to be out of date.
    pub(super) fn access(&self) -> Option<Access<'_>> {
        let at = self.moment();
        let (generation, epoch) = self.local.era();
        let attached = self.following.as_ref().is_none_or(|following| !following.is_detached());
        let link = self.node.readable_link().filter(|_| attached)?;
        Some(Access { link, generation, era: Era { epoch: epoch?, shape: self.shape }, at })
    }

    /// An entry from Redis as memory holds it, with its size. `skew` turns that server's times into this node's.
    pub(super) fn revive(&self, stored: &Stored, skew: Millis, as_of: Millis) -> Option<(Cached, usize)> {
        let value = match stored.value {
            Some(bytes) => Some((self.codec.decode)(bytes)?),
            None => None,
        };
        let size = self.codec.weigh(value.as_ref(), stored.value);
        Some((Cached { value, as_of, expires: self.expiry_in_memory(stored.expires + skew) }, size))
    }

    /// A copy in memory never outlives the entry that it was made from.
    pub(super) fn expiry_in_memory(&self, expires: Millis) -> Millis {
        expires.min(clock::now() + self.policy.spread(self.policy.memory_ttl))
    }
}
