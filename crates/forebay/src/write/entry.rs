//! The stored forms of a queued write and of a watermark.
//!
//! An entry is its number (12 hex digits), its queue's id (16), the time at which Redis took it (12, Unix ms) and a
//! body. The body is the format's version (a byte), the key's name after its length (two bytes), and in MessagePack
//! the key's spelling and the write.

use arrayvec::ArrayString;

use crate::{Error, Name, Write};

const FORMAT: u8 = 1;

pub(crate) type QueueId = ArrayString<16>;

/// A write in the queue.
pub(crate) struct Entry {
    pub(crate) number: u64,
    pub(crate) queue: QueueId,
    pub(crate) name: Name,
    pub(crate) spelling: String,
    pub(crate) write: Write,
    pub(super) accepted: u64,
    /// Its length as stored.
    pub(super) bytes: usize,
}

impl Entry {
    pub(crate) fn decode(stored: &[u8]) -> Result<Self, Error> {
        let decode = || {
            let (head, body) = stored.split_at_checked(40)?;
            let head = str::from_utf8(head).ok().filter(|head| head.is_ascii())?;
            let (length, rest) = body.strip_prefix(&[FORMAT])?.split_first_chunk()?;
            let (name, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
            let (spelling, write) = rmp_serde::from_slice(rest).ok()?;
            Some(Self {
                number: u64::from_str_radix(&head[..12], 16).ok()?,
                queue: QueueId::from(&head[12..28]).ok()?,
                accepted: u64::from_str_radix(&head[28..], 16).ok()?,
                name: Name::from_slice(name),
                spelling,
                write,
                bytes: stored.len(),
            })
        };
        decode().ok_or_else(|| {
            Error::config("the write queue holds an entry that this version cannot read: upgrade this node")
        })
    }

    /// Its member in the index of keys.
    pub(crate) fn member(&self) -> Vec<u8> {
        let mut member = prefix(&self.name);
        member.extend_from_slice(hex::encode(&self.number.to_be_bytes()[2..]).as_bytes());
        member
    }
}

/// What the members of one key start with in the index.
pub(super) fn prefix(name: &[u8]) -> Vec<u8> {
    let length = u16::try_from(name.len()).expect("an Ident holds no longer name");
    [&length.to_be_bytes(), name].concat()
}

pub(crate) fn body(name: &[u8], spelling: &str, write: &Write) -> Vec<u8> {
    let mut body = [&[FORMAT], prefix(name).as_slice()].concat();
    rmp_serde::encode::write(&mut body, &(spelling, write)).expect("text and integers always serialize");
    body
}

/// Twice the number of the last write that is dealt with, plus one if that write was refused.
///
/// So the verdict on a write is taken by the same compare-and-set as its commit would be, and no write can be both
/// set aside by one flusher and applied by another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Watermark(pub(super) u64);

impl Watermark {
    pub(super) fn applied(entry: &Entry) -> Self {
        Self(entry.number * 2)
    }

    pub(super) fn refused(entry: &Entry) -> Self {
        Self(entry.number * 2 + 1)
    }

    pub(crate) fn has_passed(self, entry: &Entry) -> bool {
        entry.number <= self.0 / 2
    }

    /// The number of the write at the watermark, if it was refused.
    pub(super) fn refusal(self) -> Option<u64> {
        (self.0 % 2 == 1).then_some(self.0 / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Queues outlive a deploy, so these bytes must stay readable.
    #[test]
    fn the_stored_format_is_fixed() {
        let write = Write::Increment(vec![("n".into(), 2)]);
        let expected = b"\x01\x00\x02id\x92\xa2ID\x81\xa9increment\x91\x92\xa1n\x02";
        assert_eq!(body(b"id", "ID", &write), expected);

        let stored = [b"00000000001f0123456789abcdef0000000003e8".as_slice(), expected].concat();
        let entry = Entry::decode(&stored).unwrap();
        assert_eq!((entry.number, entry.queue.as_str(), entry.accepted), (31, "0123456789abcdef", 1000));
        assert_eq!(entry.member(), b"\x00\x02id00000000001f");
        assert_eq!((entry.spelling.as_str(), entry.write), ("ID", write));
        assert!((0..stored.len()).all(|length| Entry::decode(&stored[..length]).is_err()));
    }
}
