//! An entry in memory, and the ways to find it.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use papaya::Equivalent;

use super::eviction::{Handle, MAIN, MISSING, PROBATION};
use crate::clock::Millis;
use crate::tier::Value;
use crate::tier::ident::Ident;

/// An entry survives this many passes of the main queue without being read.
const MAX_READS: u8 = 3;
const PROMOTED: u8 = 1;
const DUE: u8 = 2;

/// What memory holds for a key.
#[derive(Clone)]
pub(crate) struct Cached {
    /// `None` is "missing".
    pub(crate) value: Option<Value>,
    /// The value was current at this time, or later.
    pub(crate) as_of: Millis,
    pub(crate) expires: Millis,
}

pub(crate) struct Entry {
    pub(crate) ident: Ident,
    pub(crate) cached: Cached,
    pub(crate) handle: Handle,
    pub(crate) generation: u32,
    pub(super) weight: u32,
    pub(super) reads: AtomicU8,
    /// Flags are set and never cleared.
    flags: AtomicU8,
}

const _: () = assert!(size_of::<Entry>() <= 64, "a hit should read one cache line of its entry");

impl Entry {
    pub(super) fn new(generation: u32, ident: Ident, cached: Cached, handle: Handle, weight: u32) -> Self {
        Self { ident, cached, handle, generation, weight, reads: 0.into(), flags: 0.into() }
    }

    /// Whether it has been noted for reloading.
    pub(crate) fn is_due(&self) -> bool {
        self.flags.load(Relaxed) & DUE != 0
    }

    pub(crate) fn set_due(&self) {
        self.flags.fetch_or(DUE, Relaxed);
    }

    /// Ends its probation.
    pub(super) fn promote(&self) {
        self.flags.fetch_or(PROMOTED, Relaxed);
    }

    pub(super) fn queue(&self) -> u8 {
        match self.cached.value {
            None => MISSING,
            Some(_) if self.flags.load(Relaxed) & PROMOTED != 0 => MAIN,
            Some(_) => PROBATION,
        }
    }

    /// Writes only until the counter is full, so that the readers of a hot entry do not share a written line.
    #[inline]
    pub(crate) fn touch(&self) {
        let reads = self.reads.load(Relaxed);
        if reads < MAX_READS {
            self.reads.store(reads + 1, Relaxed);
        }
    }
}

/// An entry is found by key or by handle. Both know its hash, so that is all that the map hashes.
pub(super) struct Lookup<'a> {
    pub(super) hash: u32,
    pub(super) generation: u32,
    pub(super) name: &'a [u8],
}

/// Puts that hash at both ends of 64 bits: the map takes its place from one, and its tag from the other.
#[derive(Default)]
pub(super) struct Spread(u64);

impl Hasher for Spread {
    #[inline]
    fn write_u32(&mut self, hash: u32) {
        self.0 = u64::from(hash) << 32 | u64::from(hash);
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("the map hashes only a u32")
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

impl Hash for Lookup<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}

impl Equivalent<Entry> for Lookup<'_> {
    #[inline]
    fn equivalent(&self, entry: &Entry) -> bool {
        self.generation == entry.generation && same_bytes(self.name, entry.ident.name())
    }
}

/// Most names are so short that a call to `memcmp` would cost more than the comparison.
#[inline]
pub(super) fn same_bytes(one: &[u8], other: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (bytes.first_chunk(), bytes.last_chunk())
    }
    one.len() == other.len()
        && match one.len() {
            4..=8 => ends::<4>(one) == ends::<4>(other),
            9..=16 => ends::<8>(one) == ends::<8>(other),
            _ => one == other,
        }
}

/// Matches the first entry with the tag of this hash.
#[derive(Hash)]
pub(super) struct Guess(pub(super) u32);

impl Equivalent<Entry> for Guess {
    #[inline]
    fn equivalent(&self, _: &Entry) -> bool {
        true
    }
}

impl Hash for Handle {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}

impl Equivalent<Entry> for Handle {
    fn equivalent(&self, entry: &Entry) -> bool {
        *self == entry.handle
    }
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.handle.hash(state);
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.generation == other.generation && self.ident.name() == other.ident.name()
    }
}

impl Eq for Entry {}
