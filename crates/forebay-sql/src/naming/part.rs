//! One column of a key: which spellings it takes, their names, and the value to bind.
//!
//! The database would take `42abc` for 42, so nothing is bound that was not checked here.

use std::ops::RangeInclusive;
use std::sync::Arc;

use forebay::{Error, NameBuffer};

use crate::Database;
use crate::collation::{Collation, Told};
use crate::column::{Column, ColumnType};
use crate::value::Value;

const MAX_DECIMAL_DIGITS: usize = 65;

pub(crate) enum Part {
    Integer { unsigned: bool },
    Decimal { scale: usize },
    Text(Arc<Collation>),
    Bytes,
    Date,
    DateTime { years: RangeInclusive<i16> },
    Uuid,
}

impl Part {
    pub(crate) async fn new(database: &Database, from: &str, column: &Column) -> Result<Self, Error> {
        let mysql = !database.driver().is_sqlite();
        Ok(match column.kind {
            ColumnType::Integer => Self::Integer { unsigned: column.unsigned },
            ColumnType::Bit | ColumnType::Year => Self::Integer { unsigned: true },
            ColumnType::Char | ColumnType::Text | ColumnType::Enum => {
                Self::Text(database.collations().of_column(database.driver(), from, column).await?)
            }
            ColumnType::Binary | ColumnType::VarBinary | ColumnType::Blob => Self::Bytes,
            ColumnType::Date => Self::Date,
            ColumnType::Uuid => Self::Uuid,
            ColumnType::Decimal if mysql => Self::Decimal { scale: column.scale as usize },
            ColumnType::DateTime if mysql => Self::DateTime { years: 0..=9999 },
            ColumnType::Timestamp if mysql => Self::DateTime { years: 1970..=2106 },
            _ => {
                let kind = if column.declared.is_empty() { "not declared" } else { &column.declared };
                return Err(Error::config(format!(
                    "the column {:?} cannot be a key, since its type is {kind}: use a column of integers, text, \
                     bytes or dates",
                    column.name
                )));
            }
        })
    }

    pub(super) fn compares_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => a.name() == b.name(),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    /// What stands for the value in a statement. Where it is not compared at once it must be `typed`.
    pub(crate) fn placeholder(&self, typed: bool) -> String {
        let cast = |to: &str| format!("CAST(? AS {to})");
        match self {
            // Compared with text, a decimal would be rounded to a double.
            Self::Decimal { scale } => cast(&format!("DECIMAL({MAX_DECIMAL_DIGITS}, {scale})")),
            Self::Text(collation) if typed => collation.placeholder(),
            Self::Bytes if typed => cast("BINARY"),
            Self::Date if typed => cast("DATE"),
            Self::DateTime { .. } if typed => cast("DATETIME(6)"),
            Self::Uuid if typed => cast("UUID"),
            _ => "?".to_owned(),
        }
    }

    /// A quick test that passes the usual spellings.
    #[inline]
    pub(super) fn is_own_name(&self, text: &str) -> bool {
        match self {
            Self::Integer { .. } => !text.starts_with('0') && is_digits(text),
            Self::Text(collation) => collation.is_own_name(text),
            _ => false,
        }
    }

    /// Returns whether the column can hold the value, or `None` if the database must be asked for its name.
    pub(super) fn write_name(
        &self,
        text: &str,
        told: &Told,
        name: &mut NameBuffer,
    ) -> Result<Option<bool>, Error> {
        let wrong = |what| Error::invalid(format!("the key {text:?} is not {what}"));
        let lowercase = text.bytes().map(|byte| byte.to_ascii_lowercase());
        Ok(Some(match self {
            Self::Text(collation) => return Ok(collation.write_name(text, told, name)),
            Self::Integer { unsigned } => {
                let number = Number::parse(text).filter(|_| !text.contains('.'));
                number.ok_or_else(|| wrong("a whole decimal number"))?.write(name);
                integer(text, *unsigned).is_some()
            }
            Self::Decimal { scale } => {
                let number = Number::parse(text).ok_or_else(|| wrong("a decimal number such as 12.50"))?;
                number.write(name);
                number.fraction.len() <= *scale
                    && number.whole.trim_start_matches('0').len() + scale <= MAX_DECIMAL_DIGITS
            }
            Self::Bytes => {
                if !text.len().is_multiple_of(2) || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                    return Err(wrong("hex, with two digits for each byte"));
                }
                name.extend(lowercase);
                true
            }
            Self::Uuid => {
                if !has_form(text, "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx") {
                    return Err(wrong("a UUID with its hyphens"));
                }
                name.extend(lowercase);
                true
            }
            Self::Date => {
                year_of(text).ok_or_else(|| wrong("a date such as 2006-02-15"))?;
                name.extend_from_slice(text.as_bytes());
                true
            }
            Self::DateTime { years } => {
                let moment =
                    Moment::parse(text).ok_or_else(|| wrong("a time such as 2006-02-15T05:03:42"))?;
                moment.pieces("T").iter().for_each(|piece| name.extend_from_slice(piece.as_bytes()));
                years.contains(&moment.year)
            }
        }))
    }

    /// The value to bind for a spelling that the column can hold.
    pub(crate) fn value(&self, text: &str) -> Result<Value, Error> {
        match self {
            Self::Integer { unsigned } => integer(text, *unsigned),
            Self::Bytes => hex::decode(text).ok().map(Value::Bytes),
            Self::DateTime { .. } => {
                Moment::parse(text).map(|moment| Value::Text(moment.pieces(" ").concat()))
            }
            Self::Decimal { .. } | Self::Text(_) | Self::Date | Self::Uuid => Some(text.into()),
        }
        .ok_or_else(|| Error::invalid(format!("the key {text:?} does not fit its column")))
    }
}

fn integer(text: &str, unsigned: bool) -> Option<Value> {
    let number: i128 = text.parse().ok()?;
    if unsigned { number.try_into().ok().map(Value::UInt) } else { number.try_into().ok().map(Value::Int) }
}

#[inline]
fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// In `form`, `9` stands for a decimal digit and `x` for a hex digit.
fn has_form(text: &str, form: &str) -> bool {
    text.len() == form.len()
        && text.bytes().zip(form.bytes()).all(|(byte, wanted)| match wanted {
            b'9' => byte.is_ascii_digit(),
            b'x' => byte.is_ascii_hexdigit(),
            _ => byte == wanted,
        })
}

/// A decimal number with no zeros to spare.
struct Number<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Number<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
        if !is_digits(whole) || !is_digits(fraction) {
            return None;
        }
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let negative = text.starts_with('-') && !(whole.is_empty() && fraction.is_empty());
        Some(Self { negative, whole: if whole.is_empty() { "0" } else { whole }, fraction })
    }

    fn write(&self, name: &mut NameBuffer) {
        for piece in [if self.negative { "-" } else { "" }, self.whole, point(self.fraction), self.fraction] {
            name.extend_from_slice(piece.as_bytes());
        }
    }
}

fn point(fraction: &str) -> &'static str {
    if fraction.is_empty() { "" } else { "." }
}

/// The year of a real date. MySQL fails a whole statement that compares with any other.
fn year_of(date: &str) -> Option<i16> {
    let date: jiff::civil::Date = Some(date).filter(|date| has_form(date, "9999-99-99"))?.parse().ok()?;
    Some(date.year()).filter(|&year| year > 0)
}

/// A date and a time of day, in UTC if the column has a zone.
struct Moment<'a> {
    year: i16,
    date: &'a str,
    clock: &'a str,
    fraction: &'a str,
}

impl<'a> Moment<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (date, time) = text.strip_suffix('Z').unwrap_or(text).split_once(['T', ' '])?;
        let (clock, fraction) = time.split_once('.').unwrap_or((time, "0"));
        let real =
            has_form(clock, "99:99:99") && &clock[..2] < "24" && &clock[3..5] < "60" && &clock[6..] < "60";
        let exact = is_digits(fraction) && fraction.trim_end_matches('0').len() <= 6;
        (real && exact).then_some(Self {
            year: year_of(date)?,
            date,
            clock,
            fraction: fraction.trim_end_matches('0'),
        })
    }

    fn pieces(&self, separator: &'a str) -> [&'a str; 5] {
        [self.date, separator, self.clock, point(self.fraction), self.fraction]
    }
}
