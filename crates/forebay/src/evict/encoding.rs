//! How an application turns the text of a key into the bytes that Redis holds.

use std::borrow::Cow;

use simd_cesu8::mutf8;

use crate::redis::Layout;

/// The magic number and version of a Java object stream.
const JAVA_STREAM: &[u8] = b"\xac\xed\x00\x05";
/// The tags of a string whose length takes 2 bytes, and 8.
const JAVA_STRING: u8 = 0x74;
const JAVA_LONG_STRING: u8 = 0x7c;

/// How an application writes its keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// As plain text, as nearly every client does, and Spring's `@Cacheable` and `StringRedisTemplate`.
    #[default]
    Utf8,
    /// As a serialized Java `String`, as a `RedisTemplate` with default settings does.
    Jdk,
}

impl Encoding {
    pub(super) fn encode(self, key: &str) -> Vec<u8> {
        if self == Self::Utf8 {
            return key.into();
        }
        let text = mutf8::encode(key);
        match u16::try_from(text.len()) {
            Ok(length) => [JAVA_STREAM, &[JAVA_STRING], &length.to_be_bytes(), &text].concat(),
            Err(_) => [JAVA_STREAM, &[JAVA_LONG_STRING], &(text.len() as u64).to_be_bytes(), &text].concat(),
        }
    }

    /// The text of a key that a scan found, if it is in this encoding.
    pub(super) fn decode(self, key: &[u8]) -> Option<Cow<'_, str>> {
        if self == Self::Utf8 {
            return str::from_utf8(key).ok().map(Cow::Borrowed);
        }
        let (length, text) =
            key.strip_prefix(JAVA_STREAM)?.strip_prefix(&[JAVA_STRING])?.split_first_chunk()?;
        mutf8::decode_strict(text).ok().filter(|_| usize::from(u16::from_be_bytes(*length)) == text.len())
    }

    /// The `SCAN` pattern for the keys whose text starts with `prefix`.
    pub(super) fn starting_with(self, prefix: &str) -> Vec<u8> {
        if self == Self::Utf8 {
            return Layout::starting_with(prefix.as_bytes());
        }
        [JAVA_STREAM, &[JAVA_STRING], b"??", &Layout::starting_with(&mutf8::encode(prefix))].concat()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_java_string_is_in_modified_utf8() {
        assert_eq!(
            Encoding::Jdk.encode("a\0é😀"),
            b"\xac\xed\0\x05t\0\x0ba\xc0\x80\xc3\xa9\xed\xa0\xbd\xed\xb8\x80"
        );
        assert_eq!(Encoding::Jdk.encode(&"a".repeat(65_536))[4..14], *b"\x7c\0\0\0\0\0\x01\0\0a");
    }

    proptest! {
        #[test]
        fn a_key_reads_back_whole_and_only_in_its_own_encoding(key in "(?s).*") {
            let (plain, java) = (Encoding::Utf8.encode(&key), Encoding::Jdk.encode(&key));
            prop_assert_eq!(Encoding::Utf8.decode(&plain).unwrap(), &*key);
            prop_assert_eq!(Encoding::Jdk.decode(&java).unwrap(), &*key);
            prop_assert_eq!((Encoding::Utf8.decode(&java), Encoding::Jdk.decode(&plain)), (None, None));
            prop_assert_eq!(Encoding::Jdk.decode(&java[..java.len() - 1]), None);
        }
    }
}
