//! Places in a binlog, and the position that the core saves.
//!
//! A position holds only on the server and in the file that it was taken in. GTIDs could carry it over to a promoted
//! replica, but that replica may lack transactions whose rows were cached, so clearing is the right answer anyway.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const FORMAT: u32 = 1;

/// A byte offset in a numbered file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place {
    pub file: u32,
    pub offset: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "file {}, offset {}", self.file, self.offset)
    }
}

/// Splits `binlog.000042` into its stem and its number.
pub(super) fn split_file_name(name: &str) -> Option<(&str, u32)> {
    let (stem, number) = name.rsplit_once('.')?;
    Some((stem, number.parse().ok()?))
}

/// A digest of the id of an XA transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Xid(u64);

impl Xid {
    pub(super) fn new(global: &[u8], branch: &[u8], format: u64) -> Self {
        Self::spelled(format!("X'{}',X'{}',{format}", hex::encode(global), hex::encode(branch)).as_bytes())
    }

    /// From the id as servers write it in `XA COMMIT`.
    pub(super) fn spelled(text: &[u8]) -> Self {
        Self(xxh3_64(&text.trim_ascii().to_ascii_lowercase()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The identity of the server.
    pub server: u64,
    /// Between two transactions.
    pub place: Place,
    /// When the file was created, which tells it from a file with the same name after a reset.
    pub created: u32,
    pub prepared: Prepared,
}

/// XA transactions that were prepared before a position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Prepared {
    /// Each with the digests of the watches that it touches.
    pub touches: BTreeMap<Xid, Vec<u64>>,
    /// The watches that were followed. Any other may be touched by all of them.
    pub watches: Vec<u64>,
}

impl Position {
    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(&(FORMAT, self)).unwrap_or_default()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (format, position): (u32, Self) = serde_json::from_slice(bytes).ok()?;
        (format == FORMAT).then_some(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens() {
        let prepared = Prepared { touches: BTreeMap::from([(Xid(5), vec![6])]), watches: vec![6, 7] };
        let position = Position { server: 1, place: Place { file: 2, offset: 3 }, created: 4, prepared };
        let sample = br#"[1,{"server":1,"place":{"file":2,"offset":3},"created":4,
            "prepared":{"touches":{"5":[6]},"watches":[6,7]}}]"#;
        assert_eq!(Position::decode(sample), Some(position));
    }

    #[test]
    fn a_position_is_read_back_only_in_its_own_format() {
        let touches = BTreeMap::from([(Xid::new(b"a", b"", 1), vec![u64::MAX])]);
        let prepared = Prepared { touches, watches: vec![u64::MAX] };
        let position = Position { server: 1, place: Place { file: 2, offset: 3 }, created: 4, prepared };
        let mut bytes = position.encode();
        assert_eq!(Position::decode(&bytes), Some(position));
        bytes[1] = b'2';
        assert_eq!(Position::decode(&bytes), None);
    }

    #[test]
    fn an_xid_is_the_same_in_an_event_and_in_a_statement() {
        assert_eq!(Xid::new(b"\xab", b"c", 7), Xid::spelled(b" X'AB',X'63',7"));
    }
}
