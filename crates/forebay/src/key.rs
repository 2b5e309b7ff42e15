//! Keys and their spellings. A key of any type is spelled as the text that a client of the server would send.

use std::borrow::Cow;
use std::fmt::{self, Write};

use arrayvec::ArrayString;

use crate::Error;

/// The longest spelling of a key, in bytes. It is the longest key that InnoDB can index.
pub const MAX_KEY_BYTES: usize = 3072;

/// A type that can be the key of a cache.
///
/// Integers are spelled in decimal, text as it is, bytes in hex, and a tuple as its parts joined by `:`, with `:`
/// and `%` percent-encoded inside a part. Two keys with one spelling are the same key.
///
/// ```
/// use forebay::{Error, Key, Spelling};
///
/// struct OrderId(u64);
///
/// impl Key for OrderId {
///     fn spell<'a>(&'a self, buffer: &'a mut Spelling) -> &'a str {
///         buffer.display(self.0)
///     }
///
///     fn parse(spelling: &str) -> Result<Self, Error> {
///         u64::parse(spelling).map(OrderId)
///     }
/// }
/// ```
pub trait Key: Send + Sync + 'static {
    /// Spells the key, in `buffer` unless it is text already. The buffer starts empty.
    fn spell<'a>(&'a self, buffer: &'a mut Spelling) -> &'a str;

    /// The inverse of [`spell`](Self::spell).
    fn parse(spelling: &str) -> Result<Self, Error>
    where
        Self: Sized;
}

/// Room on the stack to spell a key in.
///
/// It holds a little more than [`MAX_KEY_BYTES`], so a key that was cut short is still seen to be too long.
#[derive(Default)]
pub struct Spelling {
    text: ArrayString<{ MAX_KEY_BYTES + 4 }>,
    digits: itoa::Buffer,
}

impl Spelling {
    /// Appends `value`, and returns all that is spelled so far.
    pub fn display(&mut self, value: impl fmt::Display) -> &str {
        let _ = write!(self, "{value}");
        &self.text
    }

    /// Appends one part of a composite key.
    fn part(&mut self, index: usize, part: &(impl Key + ?Sized)) {
        if index > 0 {
            self.push(":");
        }
        for piece in part.spell(&mut Self::default()).split_inclusive([':', '%']) {
            let (text, escape) = match piece.as_bytes().last() {
                Some(b':') => (&piece[..piece.len() - 1], "%3A"),
                Some(b'%') => (piece, "25"),
                _ => (piece, ""),
            };
            self.push(text);
            self.push(escape);
        }
    }

    #[inline]
    fn push(&mut self, text: &str) -> &str {
        if self.text.try_push_str(text).is_err() {
            let _ = text.chars().try_for_each(|letter| self.text.try_push(letter));
        }
        &self.text
    }
}

impl Write for Spelling {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text);
        Ok(())
    }
}

/// Spells a composite key from the spellings of its parts. One part is spelled as it is.
pub fn join_key<S: AsRef<str>>(parts: &[S]) -> String {
    if let [only] = parts {
        return only.as_ref().to_owned();
    }
    let mut buffer = Spelling::default();
    for (index, part) in parts.iter().enumerate() {
        buffer.part(index, part.as_ref());
    }
    buffer.text.to_string()
}

/// Splits the spelling of a key that has `count` parts. One part is taken as it is.
pub fn split_key(spelling: &str, count: usize) -> Result<impl Iterator<Item = Cow<'_, str>>, Error> {
    let found = if count == 1 { 1 } else { spelling.split(':').count() };
    if found != count {
        return Err(Error::invalid(format!(
            "the key {spelling:?} has {found} parts and needs {count}: join them with ':', and write a ':' inside \
             a part as %3A"
        )));
    }
    Ok(spelling.splitn(count, ':').map(move |part| {
        if count > 1 && part.contains('%') {
            Cow::Owned(part.replace("%3A", ":").replace("%3a", ":").replace("%25", "%"))
        } else {
            Cow::Borrowed(part)
        }
    }))
}

macro_rules! integer_keys {
    ($($integer:ty)*) => {$(
        impl Key for $integer {
            #[inline]
            fn spell<'a>(&'a self, buffer: &'a mut Spelling) -> &'a str {
                buffer.digits.format(*self)
            }

            fn parse(spelling: &str) -> Result<Self, Error> {
                spelling.parse().map_err(|cause| {
                    Error::invalid(format!("the key {spelling:?} is not a {}: {cause}", stringify!($integer)))
                })
            }
        }
    )*};
}

integer_keys!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

impl Key for str {
    #[inline]
    fn spell<'a>(&'a self, _: &'a mut Spelling) -> &'a str {
        self
    }
}

impl Key for String {
    #[inline]
    fn spell<'a>(&'a self, _: &'a mut Spelling) -> &'a str {
        self
    }

    fn parse(spelling: &str) -> Result<Self, Error> {
        Ok(spelling.to_owned())
    }
}

impl Key for [u8] {
    fn spell<'a>(&'a self, buffer: &'a mut Spelling) -> &'a str {
        for byte in self.iter().take(MAX_KEY_BYTES) {
            buffer.display(format_args!("{byte:02x}"));
        }
        &buffer.text
    }
}

impl Key for Vec<u8> {
    fn spell<'a>(&'a self, buffer: &'a mut Spelling) -> &'a str {
        self.as_slice().spell(buffer)
    }

    fn parse(spelling: &str) -> Result<Self, Error> {
        hex::decode(spelling)
            .map_err(|cause| Error::invalid(format!("the key {spelling:?} is not hex: {cause}")))
    }
}

/// The key of a cache that holds one value.
impl Key for () {
    fn spell<'a>(&'a self, _: &'a mut Spelling) -> &'a str {
        ""
    }

    fn parse(_: &str) -> Result<Self, Error> {
        Ok(())
    }
}

macro_rules! tuple_key {
    ($count:literal: $($part:ident $index:tt),*) => {
        impl<$($part: Key),*> Key for ($($part,)*) {
            fn spell<'a>(&'a self, buffer: &'a mut Spelling) -> &'a str {
                $(buffer.part($index, &self.$index);)*
                &buffer.text
            }

            fn parse(spelling: &str) -> Result<Self, Error> {
                let parts: Vec<_> = split_key(spelling, $count)?.collect();
                Ok(($($part::parse(&parts[$index])?,)*))
            }
        }
    };
}

tuple_key!(2: A 0, B 1);
tuple_key!(3: A 0, B 1, C 2);
tuple_key!(4: A 0, B 1, C 2, D 3);
