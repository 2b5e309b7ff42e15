//! The Bloom filter of one cache: which names may exist.
//!
//! G7: a filter denies a name only under the generation in which its scan began, and it learns every name that is
//! invalidated from before that scan on. The caller must also be in step.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use bytes::{Buf, BufMut};
use fastbloom::AtomicBloomFilter;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::Name;

/// A filter has room for a quarter more keys than it starts with: 1.7 bytes a key at the default rate.
const HEADROOM: f64 = 1.25;
const MIN_CAPACITY: f64 = 4096.0;
/// The most names that are kept while a filter is on its way, at 8 bytes each.
const MAX_NOTED: usize = 4 << 20;

pub(crate) fn hash(name: &[u8]) -> u64 {
    xxh3_64(name)
}

/// A complete set of bits.
pub(crate) struct Bits {
    bloom: AtomicBloomFilter,
    /// How many more names it takes before it passes its false-positive rate.
    room: AtomicU64,
}

impl Bits {
    pub(crate) fn new(hashes: &[u64], rate: f64) -> Self {
        let capacity = (hashes.len() as f64 * HEADROOM).max(MIN_CAPACITY) as usize;
        let bloom = AtomicBloomFilter::with_false_pos(rate).expected_items(capacity);
        let bits = Self { bloom, room: AtomicU64::new(capacity as u64) };
        hashes.iter().for_each(|&hash| bits.insert(hash));
        bits
    }

    fn insert(&self, hash: u64) {
        if !self.bloom.insert_hash(hash) {
            let _ = self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1));
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.room.load(Relaxed) == 0
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bloom.num_bits() as u64 / 8
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(Self::fingerprint());
        out.put_u64(self.room.load(Relaxed));
        out.put_u32(self.bloom.num_hashes());
        out.put_u64(self.bytes());
        self.bloom.iter().for_each(|word| out.put_u64(word));
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        bytes.try_get_u64().ok().filter(|&fingerprint| fingerprint == Self::fingerprint())?;
        let (room, hashes) = (bytes.try_get_u64().ok()?, bytes.try_get_u32().ok()?);
        // With any other length, names would map to other bits, and rows that exist would be denied (G7).
        bytes
            .try_get_u64()
            .ok()
            .filter(|&length| length == bytes.len() as u64 && length.is_multiple_of(8))?;
        let words: Vec<u64> = std::iter::from_fn(|| bytes.try_get_u64().ok()).collect();
        (!words.is_empty() && (1..=64).contains(&hashes))
            .then(|| Self { bloom: AtomicBloomFilter::from_vec(words).hashes(hashes), room: room.into() })
    }

    /// Differs between builds whose Bloom libraries set different bits, and so cannot share a filter.
    fn fingerprint() -> u64 {
        let sample = AtomicBloomFilter::with_num_bits(64 * 7).hashes(8);
        sample.insert_hash(hash(b"fingerprint"));
        hash(&sample.iter().flat_map(u64::to_be_bytes).collect::<Vec<_>>())
    }
}

#[derive(Default)]
pub(crate) struct Filter {
    current: ArcSwapOption<(u32, Bits)>,
    /// The hashes of names invalidated since [`begin`](Self::begin), for the filter that is on its way.
    noted: Mutex<Option<Vec<u64>>>,
}

impl Filter {
    pub(crate) fn denies(&self, generation: u32, name: &[u8]) -> bool {
        matches!(self.current.load().as_deref(), Some((own, bits)) if *own == generation && !bits.bloom.contains_hash(hash(name)))
    }

    pub(crate) fn learn(&self, names: &[Name]) {
        let mut noted = self.noted.lock();
        noted.take_if(|noted| noted.len() > MAX_NOTED);
        if let Some(noted) = &mut *noted {
            noted.extend(names.iter().map(|name| hash(name)));
        }
        if let Some((_, bits)) = self.current.load().as_deref() {
            names.iter().for_each(|name| bits.insert(hash(name)));
        }
    }

    /// Starts to note names for a new filter. The current one serves meanwhile.
    pub(crate) fn begin(&self) -> Building<'_> {
        *self.noted.lock() = Some(Vec::new());
        Building(self)
    }

    /// Looks at the bits, if they are those of `generation`.
    pub(crate) fn with<R>(&self, generation: u32, look: impl FnOnce(&Bits) -> R) -> Option<R> {
        self.current.load_full().filter(|current| current.0 == generation).map(|current| look(&current.1))
    }
}

pub(crate) struct Building<'a>(&'a Filter);

impl Building<'_> {
    /// Puts `bits` to use, unless too many names came meanwhile to keep them all.
    pub(crate) fn finish(self, generation: u32, bits: Bits) -> bool {
        let noted = self.0.noted.lock();
        let Some(hashes) = &*noted else { return false };
        hashes.iter().for_each(|&hash| bits.insert(hash));
        self.0.current.store(Some(Arc::new((generation, bits))));
        true
    }
}

impl Drop for Building<'_> {
    fn drop(&mut self) {
        *self.0.noted.lock() = None;
    }
}
