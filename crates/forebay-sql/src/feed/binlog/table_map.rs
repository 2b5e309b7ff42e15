//! How the columns of a table are laid out in its row events.

use super::cursor::Cursor;
use super::statement::Object;

/// How one column is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Storage {
    Integer(u8),
    Float(u8),
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit(u8),
    Year,
    Date,
    /// These three have the number of digits in their fraction.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    Enum(u8),
    Set(u8),
    /// Text or bytes, after a length of this width.
    Bytes(u8),
    Json(u8),
    /// Anything else that follows its length, such as a compressed column.
    Opaque(u8),
}

/// How many bytes a value takes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Width {
    Fixed(usize),
    Prefixed(usize),
}

impl Storage {
    pub(super) fn width(self) -> Width {
        let fraction = |digits: u8| usize::from(digits.div_ceil(2));
        Width::Fixed(match self {
            Self::Bytes(width) | Self::Json(width) | Self::Opaque(width) => {
                return Width::Prefixed(width.into());
            }
            Self::Integer(bytes)
            | Self::Float(bytes)
            | Self::Bit(bytes)
            | Self::Enum(bytes)
            | Self::Set(bytes) => bytes.into(),
            Self::Decimal { precision, scale } => {
                decimal_bytes(precision.saturating_sub(scale)) + decimal_bytes(scale)
            }
            Self::Year => 1,
            Self::Date => 3,
            Self::Time(digits) => 3 + fraction(digits),
            Self::Timestamp(digits) => 4 + fraction(digits),
            Self::DateTime(digits) => 5 + fraction(digits),
        })
    }

    /// Reads a column's type code, with what the code has in `details`.
    fn parse(code: u8, details: &mut Cursor<'_>) -> Option<Self> {
        let prefix = |longest: u64| if longest > 255 { 2 } else { 1 };
        Some(match code {
            1 | 2 => Self::Integer(code),
            9 => Self::Integer(3),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            4 | 5 => Self::Float(details.byte()?),
            246 => Self::Decimal { precision: details.byte()?, scale: details.byte()? },
            16 => Self::Bit(u8::from(details.byte()? > 0).checked_add(details.byte()?)?),
            13 => Self::Year,
            10 | 14 => Self::Date,
            17 => Self::Timestamp(details.byte().filter(|&digits| digits <= 6)?),
            18 => Self::DateTime(details.byte().filter(|&digits| digits <= 6)?),
            19 => Self::Time(details.byte().filter(|&digits| digits <= 6)?),
            15 => Self::Bytes(prefix(details.number(2)?)),
            141 => Self::Opaque(prefix(details.number(2)?)),
            252 => Self::Bytes(details.byte()?),
            245 => Self::Json(details.byte()?),
            140 | 242 | 255 => Self::Opaque(details.byte()?),
            254 => match (details.byte()?, details.byte()?) {
                (247, bytes) => Self::Enum(bytes),
                (248, bytes) => Self::Set(bytes),
                // CHAR and BINARY. Lengths past 255 borrow bits from the code.
                (code, _) => Self::Bytes(if code == 254 { 1 } else { 2 }),
            },
            // The hidden column behind a multi-valued index, described by the type of its elements.
            20 => {
                let length = match details.byte()? {
                    15 => 3,
                    246 => 2,
                    17..=19 => 1,
                    _ => 0,
                };
                details.take(length)?;
                Self::Opaque(4)
            }
            // Among these are the times of MySQL 5.5 and MariaDB 10.0, whose width the map does not give.
            _ => return None,
        })
    }
}

/// Nine digits take four bytes, and the rest as few as they fit in.
pub(super) fn decimal_bytes(digits: u8) -> usize {
    usize::from(digits / 9 * 4 + (digits % 9).div_ceil(2))
}

/// Reads the table's name from the start of a map.
pub(super) fn table(map: &mut Cursor<'_>) -> Option<Object> {
    let mut name = || {
        let name = str::from_utf8(map.prefixed(1)?).ok()?;
        (map.byte()? == 0).then_some(name)
    };
    Some(Object::new(name()?, name()?))
}

/// Reads the columns, which follow the name.
pub(super) fn columns(mut map: Cursor<'_>) -> Option<Vec<Storage>> {
    let count = map.packed()?;
    let codes = map.take(count)?;
    let length = map.packed()?;
    let mut details = Cursor(map.take(length)?);
    let columns = codes.iter().map(|&code| Storage::parse(code, &mut details)).collect();
    if details.0.is_empty() { columns } else { None }
}
