//! An entry as Redis stores it. `lease.lua` knows the same layout.
//!
//! | Offset | Bytes | Field |
//! |---|---|---|
//! | 0 | 1 | the format, 1. Any other is a miss |
//! | 1 | 1 | what it holds: 0 only a lease, 1 "missing", 2 a value |
//! | 2 | 8 | the stamp: a digest of the primary (R8), the epoch and the shape (R7) |
//! | 10 | 8 | when its load began, in ms on the primary's clock, as a double |
//! | 18 | 8 | when its TTL ends, likewise |
//! | 26 | 17 | the lease: its token, its end, and whether anyone waits for it |
//! | 43 | 2 | the length of the key's spelling |
//! | 45 | | the spelling, then the value |
//!
//! A lease sits beside the old value, not in its place, so that the value is still there if the reload fails.

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64;

use crate::clock::Millis;

const FORMAT: u8 = 1;
const MISSING: u8 = 1;
const VALUE: u8 = 2;
const LEASE_BYTES: usize = 17;

/// Says who may use an entry.
pub(crate) fn stamp(primary: u64, epoch: u64, shape: u64) -> u64 {
    xxh3_64([primary, epoch, shape].map(u64::to_be_bytes).as_flattened())
}

#[derive(Debug, PartialEq)]
pub(crate) struct Stored<'a> {
    pub(crate) stamp: u64,
    pub(crate) loaded_at: Millis,
    pub(crate) expires: Millis,
    pub(crate) spelling: &'a [u8],
    /// `None` is "missing".
    pub(crate) value: Option<&'a [u8]>,
}

impl<'a> Stored<'a> {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let value = self.value.unwrap_or_default();
        let mut out = Vec::with_capacity(45 + self.spelling.len() + value.len());
        out.put_slice(&[FORMAT, if self.value.is_some() { VALUE } else { MISSING }]);
        out.put_u64(self.stamp);
        out.put_f64(self.loaded_at as f64);
        out.put_f64(self.expires as f64);
        out.put_bytes(0, LEASE_BYTES);
        out.put_u16(self.spelling.len() as u16);
        out.put_slice(self.spelling);
        out.put_slice(value);
        out
    }

    /// `None` for a bare lease, and for anything that is not an entry of this format.
    pub(crate) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let &[FORMAT, kind @ (MISSING | VALUE), ref rest @ ..] = bytes else { return None };
        let mut rest = rest;
        let stamp = rest.try_get_u64().ok()?;
        let mut time = || rest.try_get_f64().ok().filter(|time| time.abs() < 1e15).map(|time| time as Millis);
        let (loaded_at, expires) = (time()?, time()?);
        let mut rest = rest.get(LEASE_BYTES..)?;
        let length = rest.try_get_u16().ok()?;
        let (spelling, value) = rest.split_at_checked(length.into())?;
        Some(Self { stamp, loaded_at, expires, spelling, value: (kind == VALUE).then_some(value) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: Stored =
        Stored { stamp: 7, loaded_at: 1000, expires: 2000, spelling: b"42", value: Some(b"kettle") };

    #[test]
    fn format_1_reads_as_it_was_written() {
        let bytes = hex::decode(concat!(
            "0102",
            "0000000000000007",
            "408f400000000000",
            "409f400000000000",
            "0000000000000000000000000000000000",
            "00023432",
            "6b6574746c65"
        ))
        .unwrap();
        assert_eq!(Stored::decode(&bytes), Some(SAMPLE));
        assert_eq!(SAMPLE.encode(), bytes);
    }
}
