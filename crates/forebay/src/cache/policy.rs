//! The times of one cache, and what they mean for an entry.

use crate::clock::Millis;
use crate::tier::memory::Cached;

#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub(super) ttl: Millis,
    pub(super) missing_ttl: Millis,
    pub(super) memory_ttl: Millis,
    /// How long before its expiry an entry that is being read is reloaded. It is 0 without a source.
    pub(super) ahead: Millis,
    pub(super) jitter: f64,
    /// Less the clock's resolution.
    pub(super) max_staleness: Millis,
    pub(super) stale_if_error: Millis,
    pub(super) stale_while_revalidate: Millis,
}

/// When a read began, and how far the node's proof reached then.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) now: Millis,
    pub(super) proved: Millis,
}

impl Policy {
    /// Jitter only shortens, so that nothing outlives the TTL that was asked for.
    pub(super) fn spread(&self, ttl: Millis) -> Millis {
        ttl - (ttl as f64 * self.jitter * fastrand::f64()) as Millis
    }

    /// How long past its expiry an entry may be served.
    pub(super) fn grace(&self) -> Millis {
        self.stale_while_revalidate + self.stale_if_error
    }

    pub(super) fn is_in_step(&self, at: Moment) -> bool {
        at.now - at.proved < self.max_staleness
    }

    /// G3, by R9: either the node is in step, or the entry is young.
    #[inline]
    pub(super) fn is_current(&self, cached: &Cached, at: Moment) -> bool {
        at.now - cached.as_of.max(at.proved) < self.max_staleness
    }

    /// Whether it may be served while it is reloaded.
    pub(super) fn may_serve(&self, cached: &Cached, at: Moment) -> bool {
        self.is_current(cached, at) && at.now < cached.expires + self.stale_while_revalidate
    }

    /// Whether it may be served because the reload failed. "Missing" may not: that would hide a failure (G7).
    pub(super) fn may_serve_stale(&self, cached: &Cached, at: Moment) -> bool {
        let earlier = Moment { now: at.now - self.stale_if_error, ..at };
        self.stale_if_error > 0 && cached.value.is_some() && self.may_serve(cached, earlier)
    }
}
