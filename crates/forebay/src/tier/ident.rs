//! A key as the tiers hold it: its name, and one spelling to load it by.

use std::num::NonZeroU8;

use triomphe::ThinArc;

use crate::{Error, NameBuffer};

const SHORT: usize = 15;
/// In place of the name's length: the name is the spelling.
const SAME: u16 = u16::MAX;

/// It takes 16 bytes, because every entry has one, and a copy of it allocates nothing.
#[derive(Clone)]
pub(crate) enum Ident {
    /// A short spelling that is its own name.
    Short(Short),
    /// The name's length, the name and the spelling.
    Long(ThinArc<(), u8>),
}

/// Aligned, so that it moves as two words. Its last byte is never 0, which leaves that value to mean `Long`.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct Short {
    bytes: [u8; SHORT],
    length_plus_one: NonZeroU8,
}

impl Ident {
    pub(crate) fn new(name: &[u8], spelling: &str) -> Result<Self, Error> {
        let (length, rest) = match u16::try_from(name.len()) {
            _ if name == spelling.as_bytes() => (SAME, ""),
            Ok(length) if length != SAME => (length, spelling),
            _ => return Err(Error::invalid("the key is too long under its collation")),
        };
        if length == SAME && name.len() <= SHORT {
            let mut bytes = [0; SHORT];
            bytes[..name.len()].copy_from_slice(name);
            return Ok(Self::Short(Short {
                bytes,
                length_plus_one: NonZeroU8::MIN.saturating_add(name.len() as u8),
            }));
        }
        let mut bytes = NameBuffer::new();
        [&length.to_ne_bytes(), name, rest.as_bytes()].iter().for_each(|part| bytes.extend_from_slice(part));
        Ok(Self::Long(ThinArc::from_header_and_slice((), &bytes)))
    }

    /// The name, and the spelling if it differs.
    #[inline]
    fn split(&self) -> (&[u8], Option<&[u8]>) {
        let (length, rest) = match self {
            Self::Short(short) => {
                return (&short.bytes[..usize::from(short.length_plus_one.get() - 1)], None);
            }
            Self::Long(bytes) => bytes.slice.split_at(2),
        };
        match u16::from_ne_bytes([length[0], length[1]]) {
            SAME => (rest, None),
            length => (&rest[..length.into()], Some(&rest[length.into()..])),
        }
    }

    #[inline]
    pub(crate) fn name(&self) -> &[u8] {
        self.split().0
    }

    /// Whether the spelling is the name.
    #[inline]
    pub(crate) fn is_as_spelled(&self) -> bool {
        self.split().1.is_none()
    }

    pub(crate) fn spelling(&self) -> &str {
        let (name, spelling) = self.split();
        str::from_utf8(spelling.unwrap_or(name)).expect("it was made from a str")
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Self::Short(_) => 0,
            Self::Long(bytes) => (16 + bytes.slice.len()).next_multiple_of(16),
        }
    }
}
