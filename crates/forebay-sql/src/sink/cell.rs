//! Turns JSON into the value for a column, and refuses what the schema shows that the column cannot hold.

use std::fmt;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use forebay::{Error, ErrorKind};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::column::{Column, ColumnType};
use crate::value::Value;

/// The members of a JSON object, in order. Numbers are not parsed, so they keep every digit.
pub(super) struct Members<'a>(pub(super) Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object of columns")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut object: M) -> Result<Self, M::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// A column, and whether it is SQLite's, whose declared sizes mean nothing.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    pub(super) column: &'a Column,
    pub(super) sqlite: bool,
}

impl Slot<'_> {
    /// Takes a value as a cached row shows it. A number may also be in quotes, and bytes an array.
    pub(super) fn value(self, json: &RawValue) -> Result<Value, Error> {
        use ColumnType::*;
        let (json, kind) = (json.get(), self.column.kind);
        if json == "null" {
            return if self.column.nullable { Ok(Value::Null) } else { Err(self.refusal("cannot be null")) };
        }
        let quoted = json.starts_with('"');
        let text: String = if quoted {
            serde_json::from_str(json).map_err(|_| self.wrong("valid text"))?
        } else {
            json.into()
        };
        match kind {
            Json => Ok(Value::Json(json.to_owned())),
            Integer | Bit | Year => self.integer(&text),
            Other if self.sqlite && !quoted => {
                self.integer(&text).or_else(|_| self.float(&text)).or(Ok(Value::Text(text)))
            }
            Float => self.float(&text),
            Decimal => self.decimal(text),
            Date | DateTime | Timestamp => self.moment(&text),
            _ if self.holds_bytes() => {
                let bytes = if quoted { BASE64.decode(text).ok() } else { serde_json::from_str(json).ok() };
                self.bytes(bytes.ok_or_else(|| self.wrong("bytes in base64"))?)
            }
            _ => self.text(text),
        }
    }

    /// The other reading of a string for a column of bytes or of JSON: as the content itself. A `String` field of
    /// the user's type is loaded that way.
    pub(super) fn verbatim(self, json: &RawValue) -> Option<Value> {
        let text = || serde_json::from_str::<String>(json.get()).ok();
        match self.column.kind {
            ColumnType::Json => text().map(Value::Json),
            _ if self.holds_bytes() => self.bytes(text()?.into_bytes()).ok(),
            _ => None,
        }
    }

    /// How a row will show `value` once it is stored, if that is sure to be as it was given.
    pub(super) fn shown(self, value: &Value) -> Option<String> {
        let Column { kind, declared, charset, length, .. } = self.column;
        match (value, kind) {
            (Value::Null, _) => Some("null".into()),
            (Value::Int(_) | Value::UInt(_), ColumnType::Integer) => value.spell().map(String::from),
            (Value::Text(text), ColumnType::Char | ColumnType::Text) => {
                let trimmed =
                    text.ends_with(' ') && (declared.starts_with("char") || text.len() as u64 > *length);
                let fits = text.is_ascii() || charset.as_deref() == Some("utf8mb4");
                let kept = if self.sqlite { declared != "uuid" } else { fits && !trimmed };
                serde_json::to_string(text).ok().filter(|_| kept)
            }
            _ => None,
        }
    }

    /// Checks a part of a new row's key.
    pub(super) fn check_key(self, part: &Value) -> Result<(), Error> {
        match (part, self.column.kind) {
            (Value::Int(_) | Value::UInt(_), _) => self.integer(&part.spell().unwrap_or_default()).map(drop),
            (Value::Text(text), ColumnType::Char | ColumnType::Enum) => self.text(text.clone()).map(drop),
            (Value::Bytes(bytes), _) => self.check_length(bytes.len(), "bytes"),
            _ => Ok(()),
        }
    }

    pub(super) fn range(self) -> RangeInclusive<i128> {
        let Column { kind, declared, length, unsigned, .. } = self.column;
        let sizes = [("tiny", 8), ("small", 16), ("medium", 24), ("int", 32)];
        let bits = sizes.iter().find(|size| declared.starts_with(size.0)).map_or(64, |size| size.1);
        match kind {
            _ if self.sqlite => i64::MIN.into()..=i64::MAX.into(),
            ColumnType::Bit => 0..=(1 << length.min(&64)) - 1,
            ColumnType::Year => 0..=2155,
            _ if *unsigned => 0..=(1 << bits) - 1,
            _ => -(1 << (bits - 1))..=(1 << (bits - 1)) - 1,
        }
    }

    fn holds_bytes(self) -> bool {
        match self.column.kind {
            ColumnType::Binary | ColumnType::VarBinary | ColumnType::Blob => true,
            ColumnType::Other => !self.sqlite && !self.column.declared.starts_with("inet"),
            _ => false,
        }
    }

    fn integer(self, text: &str) -> Result<Value, Error> {
        let number = text.parse::<i128>().or_else(|_| text.parse::<bool>().map(i128::from));
        let (number, range) = (number.map_err(|_| self.wrong("a whole number"))?, self.range());
        if !range.contains(&number) {
            return Err(self.refusal(format_args!(
                "holds numbers from {} to {}",
                range.start(),
                range.end()
            )));
        }
        Ok(i64::try_from(number).map_or(Value::UInt(number as u64), Value::Int))
    }

    fn float(self, text: &str) -> Result<Value, Error> {
        let number = text.parse().ok().filter(|number: &f64| number.is_finite());
        number.map(Value::Double).ok_or_else(|| self.wrong("a number"))
    }

    fn decimal(self, text: String) -> Result<Value, Error> {
        self.float(&text)?;
        let most = self.column.length.saturating_sub(self.column.scale.into());
        let digits = text.trim_start_matches(['-', '+', '0']).bytes().take_while(u8::is_ascii_digit).count();
        if !self.sqlite && digits as u64 > most && !text.contains(['e', 'E']) {
            return Err(self.refusal(format_args!("holds at most {most} digits before the point")));
        }
        Ok(Value::Text(text))
    }

    fn moment(self, text: &str) -> Result<Value, Error> {
        let in_utc = |instant: jiff::Timestamp| jiff::tz::Offset::UTC.to_datetime(instant);
        let format = if self.column.kind == ColumnType::Date { "%Y-%m-%d" } else { "%Y-%m-%d %H:%M:%S%.f" };
        match text.parse().map(in_utc).or_else(|_| text.parse::<jiff::civil::DateTime>()) {
            Ok(moment) => Ok(Value::Text(moment.strftime(format).to_string())),
            // Whether a zero date is allowed is the database's to say.
            Err(_) if text.starts_with("0000-00-00") => {
                Ok(Value::Text(text.trim_end_matches('Z').replace('T', " ")))
            }
            Err(_) => Err(self.wrong("a date such as 2006-02-15, or a time such as 2006-02-15T05:03:42")),
        }
    }

    fn bytes(self, bytes: Vec<u8>) -> Result<Value, Error> {
        self.check_length(bytes.len(), "bytes").map(|()| Value::Bytes(bytes))
    }

    fn text(self, text: String) -> Result<Value, Error> {
        let Column { kind, declared, .. } = self.column;
        // Other labels compare by a collation, or are escaped in the catalogue.
        let plain =
            declared.is_ascii() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if *kind == ColumnType::Enum
            && plain
            && !declared.to_lowercase().contains(&format!("'{}'", text.to_lowercase()))
        {
            return Err(self.refusal(format_args!("is {declared}")));
        }
        if matches!(kind, ColumnType::Char | ColumnType::Text) {
            self.check_length(text.trim_end_matches(' ').chars().count(), "characters")?;
        }
        Ok(Value::Text(text))
    }

    fn check_length(self, length: usize, unit: &str) -> Result<(), Error> {
        match self.column.length {
            most if most > 0 && length as u64 > most => {
                Err(self.refusal(format_args!("holds at most {most} {unit}")))
            }
            _ => Ok(()),
        }
    }

    fn wrong(self, wanted: &str) -> Error {
        Error::invalid(format!("the column {:?} takes {wanted}", self.column.name))
    }

    fn refusal(self, rule: impl fmt::Display) -> Error {
        Error::new(
            ErrorKind::Refused,
            format!("the write was refused: the column {:?} {rule}", self.column.name),
        )
    }
}
