//! A key as the tiers hold it: its name, and one spelling to load it by.

use smallvec::SmallVec;

use crate::Error;

/// In place of the name's length: the name is the spelling.
const SAME: u16 = u16::MAX;

/// The name's length, the name and the spelling, in one small buffer because every entry has one.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Ident(SmallVec<[u8; 16]>);

/// The derived one copies byte by byte.
impl Clone for Ident {
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

impl Ident {
    pub(crate) fn new(name: &[u8], spelling: &str) -> Result<Self, Error> {
        let (length, rest) = match u16::try_from(name.len()) {
            _ if name == spelling.as_bytes() => (SAME, ""),
            Ok(length) if length != SAME => (length, spelling),
            _ => return Err(Error::invalid("the key is too long under its collation")),
        };
        let mut bytes = SmallVec::from_elem(0, 2 + name.len() + rest.len());
        bytes[..2].copy_from_slice(&length.to_be_bytes());
        bytes[2..2 + name.len()].copy_from_slice(name);
        bytes[2 + name.len()..].copy_from_slice(rest.as_bytes());
        Ok(Self(bytes))
    }

    #[inline]
    fn split(&self) -> (&[u8], &[u8]) {
        let (length, rest) = self.0.split_at(2);
        match u16::from_be_bytes([length[0], length[1]]) {
            SAME => (rest, rest),
            length => rest.split_at(length.into()),
        }
    }

    #[inline]
    pub(crate) fn name(&self) -> &[u8] {
        self.split().0
    }

    pub(crate) fn spelling(&self) -> &str {
        str::from_utf8(self.split().1).expect("it was made from a str")
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        if self.0.spilled() { self.0.capacity() } else { 0 }
    }
}
