//! Spells a column's stored bytes as a client would spell the value in a key.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::cursor::{Cursor, big_endian, little_endian};
use super::table_map::{Storage, decimal_bytes};
use crate::column::{Column, ColumnType};
use crate::feed::touched::{Part, Values};

/// How one column is spelled. The table map gives its storage, and the schema gives the rest.
#[derive(Clone, Debug)]
pub(super) enum Speller {
    Signed,
    Unsigned,
    Bit,
    Year,
    Utf8,
    /// Text in any other character set.
    Text(String),
    /// The log drops the trailing zeros of a `BINARY(n)`, so they are put back up to this length.
    Binary(usize),
    Enum(Vec<String>),
    Set(Vec<String>),
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// These three have the number of digits in their fraction.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    Uuid,
    Inet4,
    Inet6,
}

impl Speller {
    /// `None` for a column whose values cannot be spelled from their bytes.
    pub(super) fn of(column: &Column, storage: Storage) -> Option<Self> {
        Some(match (storage, column.kind) {
            (Storage::Integer(_), _) if column.unsigned => Self::Unsigned,
            (Storage::Integer(_), _) => Self::Signed,
            (Storage::Bit(_), _) => Self::Bit,
            (Storage::Year, _) => Self::Year,
            (Storage::Decimal { precision, scale }, _) => Self::Decimal { precision, scale },
            (Storage::Date, _) => Self::Date,
            (Storage::Time(digits), _) => Self::Time(digits),
            (Storage::DateTime(digits), _) => Self::DateTime(digits),
            (Storage::Timestamp(digits), _) => Self::Timestamp(digits),
            (Storage::Enum(_), _) => Self::Enum(labels(column)?),
            (Storage::Set(_), _) => Self::Set(labels(column)?),
            (Storage::Bytes(_), ColumnType::Char | ColumnType::Text) => match column.charset.as_deref()? {
                "utf8" | "utf8mb3" | "utf8mb4" => Self::Utf8,
                charset => Self::Text(charset.to_owned()),
            },
            (Storage::Bytes(_), ColumnType::Binary) => Self::Binary(column.length.try_into().ok()?),
            (Storage::Bytes(_), ColumnType::VarBinary | ColumnType::Blob) => Self::Binary(0),
            (Storage::Bytes(_), ColumnType::Uuid) => Self::Uuid,
            (Storage::Bytes(_), _) if column.declared == "inet4" => Self::Inet4,
            (Storage::Bytes(_), _) if column.declared == "inet6" => Self::Inet6,
            _ => return None,
        })
    }

    /// Appends the value to `values`, or returns `None` if it cannot be told.
    #[inline]
    pub(super) fn spell(&self, bytes: &[u8], values: &mut Values) -> Option<()> {
        let mut digits = itoa::Buffer::new();
        let text;
        values.push(Part::Spelled(match self {
            Self::Signed => {
                let unused = 64_usize.checked_sub(8 * bytes.len()).filter(|&bits| bits < 64)?;
                digits.format((little_endian(bytes) << unused).cast_signed() >> unused).as_bytes()
            }
            Self::Unsigned => digits.format(little_endian(bytes)).as_bytes(),
            Self::Utf8 => bytes,
            Self::Text(charset) if bytes.is_ascii() && extends_ascii(charset) => bytes,
            Self::Text(charset) => {
                values.push(Part::Foreign { charset: charset.as_bytes(), text: bytes });
                return Some(());
            }
            _ => {
                text = self.spell_rare(bytes)?;
                text.as_bytes()
            }
        }));
        Some(())
    }

    fn spell_rare(&self, bytes: &[u8]) -> Option<String> {
        let number = little_endian(bytes);
        Some(match self {
            Self::Signed | Self::Unsigned | Self::Utf8 | Self::Text(_) => return None,
            Self::Bit => big_endian(bytes).to_string(),
            Self::Year => (if number == 0 { 0 } else { number.checked_add(1900)? }).to_string(),
            Self::Binary(length) => format!("{:0<width$}", hex::encode(bytes), width = 2 * length),
            Self::Enum(_) if number == 0 => String::new(),
            Self::Enum(labels) => label(labels, number - 1)?.to_owned(),
            Self::Set(labels) => {
                let members = (0..64).filter(|bit| number >> bit & 1 == 1).map(|bit| label(labels, bit));
                members.collect::<Option<Vec<_>>>()?.join(",")
            }
            Self::Decimal { precision, scale } => decimal(bytes, precision.checked_sub(*scale)?, *scale)?,
            Self::Date => format!("{:04}-{:02}-{:02}", number >> 9, number >> 5 & 15, number & 31),
            Self::Time(digits) => time(bytes, *digits)?,
            Self::DateTime(digits) => {
                let (whole, fraction) = bytes.split_at_checked(5)?;
                let (date, clock) = (big_endian(whole) >> 17 & 0x3f_ffff, big_endian(whole) & 0x1_ffff);
                let (year, month, day) = ((date >> 5) / 13, (date >> 5) % 13, date & 31);
                format!("{year:04}-{month:02}-{day:02}T{}", clock_time(clock, big_endian(fraction), *digits))
            }
            Self::Timestamp(digits) => {
                let (whole, part) = bytes.split_at_checked(4)?;
                let time = jiff::Timestamp::from_second(big_endian(whole).cast_signed()).ok()?;
                match big_endian(bytes) {
                    0 => "0000-00-00T00:00:00Z".to_owned(),
                    _ => format!("{}{}Z", time.strftime("%FT%T"), fraction(big_endian(part), *digits)),
                }
            }
            Self::Uuid => uuid(&padded(bytes)?),
            Self::Inet4 => Ipv4Addr::from(padded::<4>(bytes)?).to_string(),
            Self::Inet6 => Ipv6Addr::from(padded::<16>(bytes)?).to_string(),
        })
    }
}

pub(super) fn uuid(bytes: &[u8; 16]) -> String {
    let hex = hex::encode(bytes);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn extends_ascii(charset: &str) -> bool {
    !matches!(charset, "ucs2" | "utf16" | "utf16le" | "utf32" | "swe7")
}

/// Reads the labels out of a type such as `enum('a','it''s')`.
fn labels(column: &Column) -> Option<Vec<String>> {
    column.charset.as_ref().filter(|&charset| charset != "binary")?;
    let mut letters = column.declared.chars().peekable();
    let mut labels = Vec::new();
    while letters.any(|letter| letter == '\'') {
        let mut label = String::new();
        loop {
            label.push(match letters.next()? {
                '\'' if letters.next_if_eq(&'\'').is_none() => break,
                '\\' => match letters.next()? {
                    '0' => '\0',
                    'n' => '\n',
                    'r' => '\r',
                    letter => letter,
                },
                letter => letter,
            });
        }
        labels.push(label);
    }
    Some(labels)
}

/// The server's catalog shows `?` in place of a letter that takes four bytes, so such a label is not known.
fn label(labels: &[String], index: u64) -> Option<&str> {
    labels.get(usize::try_from(index).ok()?).map(String::as_str).filter(|label| !label.contains('?'))
}

fn padded<const LENGTH: usize>(bytes: &[u8]) -> Option<[u8; LENGTH]> {
    let mut whole = [0; LENGTH];
    whole.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(whole)
}

/// Digits are stored nine to a group, outwards from the point. The first bit is the sign, and a negative number has
/// all its bits flipped.
fn decimal(bytes: &[u8], whole: u8, scale: u8) -> Option<String> {
    let negative = bytes.first()? & 0x80 == 0;
    let mut bytes: Vec<u8> = bytes.iter().map(|&byte| if negative { !byte } else { byte }).collect();
    bytes[0] ^= 0x80;
    let (mut groups, mut digits) = (Cursor(&bytes), String::new());
    let nines = std::iter::repeat_n(9, (whole / 9 + scale / 9).into());
    for count in [whole % 9].into_iter().chain(nines).chain([scale % 9]).filter(|&count| count > 0) {
        let group = big_endian(groups.take(decimal_bytes(count))?);
        write!(digits, "{group:0width$}", width = count.into()).ok()?;
    }
    let (whole, fraction) = digits.split_at_checked(whole.into())?;
    let (sign, point) = (if negative { "-" } else { "" }, if scale > 0 { "." } else { "" });
    Some(format!("{sign}{:0>1}{point}{fraction}", whole.trim_start_matches('0')))
}

/// The whole value is one number, offset by half its range so that negative times sort first.
fn time(bytes: &[u8], digits: u8) -> Option<String> {
    let fraction_bits = 8 * bytes.len().checked_sub(3).filter(|&length| length <= 3)?;
    let time = big_endian(bytes).cast_signed() - (1 << (23 + fraction_bits));
    let (sign, size) = (if time < 0 { "-" } else { "" }, time.unsigned_abs());
    Some(format!("{sign}{}", clock_time(size >> fraction_bits, size & ((1 << fraction_bits) - 1), digits)))
}

fn clock_time(clock: u64, part: u64, digits: u8) -> String {
    format!("{:02}:{:02}:{:02}{}", clock >> 12, clock >> 6 & 63, clock & 63, fraction(part, digits))
}

/// A fraction is stored with an even number of digits.
fn fraction(stored: u64, digits: u8) -> String {
    let value = if digits % 2 == 1 { stored / 10 } else { stored };
    if value == 0 { String::new() } else { format!(".{value:0width$}", width = digits.into()) }
}
