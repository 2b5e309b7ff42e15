//! Properties of what this crate parses. The test below tries them briefly, and `fuzz/run` at length.

use crate::origin::filter::Bits;
use crate::tier::entry::Stored;
use crate::tier::message::Message;
use crate::write::entry::{self, Entry};
use crate::{Key, MAX_KEY_BYTES, Spelling, join_key, split_key};

/// A name; a check, which panics if a property fails and says whether its input was well formed; and samples.
pub type Target = (&'static str, fn(&[u8]) -> bool, &'static [&'static [u8]]);

/// Every target of this crate.
pub const TARGETS: &[Target] = &[
    ("keys", keys, &[b"eu%3Awest%25:-42:00ff", "é%3a%253A:+7:AB".as_bytes()]),
    (
        "entries",
        entries,
        &[
            b"\x01\x02stamp...\x40\x8f\x40\0\0\0\0\0\x40\x9f\x40\0\0\0\0\0token...until...\x01\0\x0242kettle",
            b"\x01\x01stamp...\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0token...until...\0\0\0",
        ],
    ),
    (
        "messages",
        messages,
        &[
            b"changed sender..view....\0\x04film\0\x0242\0\0",
            b"clear epoch...film",
            b"released \0\x04film\0\x017",
            b"probe node....ticket..checked.",
            b"echo set.....log.....number..[1]",
            b"filter? film",
        ],
    ),
    (
        "queued",
        queued,
        &[
            b"00000000001f0123456789abcdef0000000003e8\x01\0\x02id\x92\xa2ID\x81\xa9increment\x91\x92\xa1n\x02",
            b"0000000000020123456789abcdef0000000003e8\x01\0\x017\x92\xa17\x81\xa3put\xa7{\"a\":1}",
            b"0000000000030123456789abcdef0000000003e8\x01\0\0\x92\xa0\xa6delete",
        ],
    ),
    ("filters", filters, &[b"\0\0\0\0\0\0\x10\0\0\0\0\x08\0\0\0\0\0\0\0\x10one wordtwo word"]),
];

fn spelled(key: &impl Key) -> String {
    key.spell(&mut Spelling::default()).to_owned()
}

/// Any parts can be joined and split again, and a key that was parsed is the same key after it is spelled.
fn keys(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let parts: Vec<_> = text.split('7').collect();
    let joined = join_key(&parts);
    // A key that is cut short must still be seen to be too long, or it would name another.
    if joined.len() <= MAX_KEY_BYTES {
        assert_eq!(split_key(&joined, parts.len()).unwrap().collect::<Vec<_>>(), parts);
        assert!(split_key(&joined, parts.len() + 1).is_err() || parts.len() == 1);
    }
    let Ok(key) = <(String, i64, Vec<u8>)>::parse(text) else { return false };
    let spelling = spelled(&key);
    assert!(spelling.len() > MAX_KEY_BYTES || Key::parse(&spelling).ok() == Some(key));
    true
}

/// Only format 1 is read, and nothing of it is lost but the lease.
fn entries(input: &[u8]) -> bool {
    let Some(stored) = Stored::decode(input) else { return false };
    let encoded = stored.encode();
    assert!(input[0] == 1 && input[..10] == encoded[..10] && input[43..].starts_with(&encoded[43..]));
    assert!(stored.value.is_none() || encoded.len() == input.len());
    assert_eq!(Stored::decode(&encoded), Some(stored));
    true
}

/// A message is written as it was read. A probe may have more at its end, and nothing else may drop a byte.
fn messages(input: &[u8]) -> bool {
    let mut pieces = input.splitn(2, |byte| *byte == b' ');
    let (kind, body) = (pieces.next().unwrap_or_default(), pieces.next().unwrap_or_default());
    let Some(message) = Message::decode(kind, body) else { return false };
    let (same_kind, same_body) = message.encode();
    assert_eq!(same_kind.as_bytes(), kind);
    assert_eq!(same_body, if kind == b"probe" { &body[..24] } else { body });
    true
}

/// Only format 1 is read, a write survives being queued again, and its member is the one that `queue.lua` indexes.
fn queued(input: &[u8]) -> bool {
    let Ok(first) = Entry::decode(input) else { return false };
    assert_eq!(input[40], 1);
    let member = [&input[41..43 + first.name.len()], format!("{:012x}", first.number).as_bytes()].concat();
    assert_eq!(first.member(), member);
    let body = entry::body(&first.name, &first.spelling, &first.write);
    let again = Entry::decode(&[&input[..40], &body].concat()).unwrap();
    assert_eq!((again.name, again.spelling, again.write), (first.name, first.spelling, first.write));
    true
}

/// A copy of a filter keeps every bit. It is not taken if it is cut short, or has another build's fingerprint.
fn filters(input: &[u8]) -> bool {
    static OWN: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| encoded(&Bits::new(&[], 0.5)));
    fn encoded(bits: &Bits) -> Vec<u8> {
        let mut out = Vec::new();
        bits.encode(&mut out);
        out
    }
    let fingerprint = &OWN[..8];
    assert!(input.starts_with(fingerprint) || Bits::decode(input).is_none());
    let copy = [fingerprint, input].concat();
    let Some(bits) = Bits::decode(&copy) else { return false };
    assert_eq!(encoded(&bits), copy);
    assert!((1..=8).all(|cut| Bits::decode(&copy[..copy.len() - cut]).is_none()));
    true
}

#[test]
fn damaged_input_keeps_every_property() {
    TARGETS.iter().for_each(|(name, check, samples)| forebay_testkit::check_mutations(name, *check, samples));
}
