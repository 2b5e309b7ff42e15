//! Values of columns, and how a row of them becomes JSON or the user's own type.

mod json;
mod row;

use std::borrow::Cow;

pub use self::json::Json;
pub(crate) use self::row::{Fields, decode_list, decode_row};

/// One value, the same from every driver. Decimals, dates and times are text, as they are rendered.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Null,
    Int(i64),
    UInt(u64),
    Float(f32),
    Double(f64),
    Text(String),
    /// A JSON document.
    Json(String),
    Bytes(Vec<u8>),
    /// Text that is not valid UTF-8. It fails its own row and no other.
    NotUtf8,
}

impl Value {
    /// Spells the value as a part of a key, unless it is null or unreadable.
    pub(crate) fn spell(&self) -> Option<Cow<'_, str>> {
        Some(match self {
            Self::Null | Self::NotUtf8 => return None,
            Self::Int(number) => number.to_string().into(),
            Self::UInt(number) => number.to_string().into(),
            Self::Float(number) => number.to_string().into(),
            Self::Double(number) => number.to_string().into(),
            Self::Text(text) | Self::Json(text) => text.into(),
            Self::Bytes(bytes) => hex::encode(bytes).into(),
        })
    }

    /// The text of a value from the catalogue, which MySQL sends as bytes for some columns. Empty if it is none.
    pub(crate) fn text(&self) -> &str {
        std::str::from_utf8(self.bytes()).unwrap_or_default()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) | Self::Json(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
            _ => &[],
        }
    }

    /// The value as a count, or 0 if it is none.
    pub(crate) fn count(&self) -> u64 {
        match *self {
            Self::Int(number) => number.try_into().unwrap_or(0),
            Self::UInt(number) => number,
            _ => 0,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

/// Spells the values of a key's columns as one key.
pub(crate) fn spell_key<'a>(values: impl IntoIterator<Item = &'a Value>) -> Option<String> {
    let parts: Vec<_> = values.into_iter().map(Value::spell).collect::<Option<_>>()?;
    Some(forebay::join_key(&parts))
}
