//! The kinds of value that settings take. An error says what is expected, and never what was found.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::tz::TimeZone;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;

const DURATION: &str = "a time with its unit, such as \"500ms\", \"30s\", \"5m\" or \"1h\"";
const ADDRESS: &str = "a host and a port, such as \"127.0.0.1:6380\"";
const DEFAULT_BLOOM_RATE: f64 = 0.005;

/// What a setting's deserializer returns.
type Setting<'de, T, D> = Result<Option<T>, <D as Deserializer<'de>>::Error>;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Follow {
    Binlog,
    Outbox,
    None,
}

/// One column or several.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Columns(pub(crate) Vec<String>);

impl<'de> Deserialize<'de> for Columns {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        read(input, "a column's name in quotes, or a list of them", |value| match value {
            Value::String(column) => Some(Self(vec![column])),
            list => list.try_into().ok().filter(|list: &Vec<_>| !list.is_empty()).map(Self),
        })
    }
}

fn read<'de, D: Deserializer<'de>, T>(
    input: D,
    expected: &str,
    convert: impl FnOnce(Value) -> Option<T>,
) -> Result<T, D::Error> {
    convert(Value::deserialize(input)?).ok_or_else(|| D::Error::custom(format!("expected {expected}")))
}

/// Spans are capped at a century, so that adding one to the clock cannot overflow.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    // humantime takes "M" for months, where most people mean minutes.
    let span = humantime::parse_duration(text).ok().filter(|_| !text.contains('M'));
    span.map(|span| span.min(CENTURY)).ok_or_else(|| format!("expected {DURATION}"))
}

pub(crate) fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| format!("expected {ADDRESS}"))
}

fn span(value: &Value) -> Option<Duration> {
    parse_duration(value.as_str()?).ok()
}

pub(super) fn duration<'de, D: Deserializer<'de>>(input: D) -> Setting<'de, Duration, D> {
    read(input, &format!("{DURATION}, above zero"), |value| span(&value).filter(|span| !span.is_zero()))
        .map(Some)
}

pub(super) fn duration_or_zero<'de, D: Deserializer<'de>>(input: D) -> Setting<'de, Duration, D> {
    read(input, DURATION, |value| span(&value)).map(Some)
}

pub(super) fn duration_or_forever<'de, D: Deserializer<'de>>(input: D) -> Setting<'de, Duration, D> {
    read(input, &format!("{DURATION}, or \"forever\""), |value| {
        if value.as_str() == Some("forever") { Some(Duration::MAX) } else { span(&value) }
    })
    .map(Some)
}

pub(super) fn templates<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    read(input, "a list of keys in quotes, such as [\"users::{id}\"]", |value| match value {
        Value::String(key) => Some(vec![key]),
        list => list.try_into().ok(),
    })
}

pub(super) fn days<'de, D: Deserializer<'de>>(input: D) -> Setting<'de, u32, D> {
    const DAY: u64 = 24 * 3600;
    read(input, "a whole number of days up to 3660, such as \"90d\"", |value| {
        let seconds = span(&value)?.as_secs();
        u32::try_from(seconds / DAY).ok().filter(|days| (1..=3660).contains(days) && seconds % DAY == 0)
    })
    .map(Some)
}

pub(super) fn address<'de, D: Deserializer<'de>>(input: D) -> Setting<'de, SocketAddr, D> {
    read(input, ADDRESS, |value| parse_address(value.as_str()?).ok()).map(Some)
}

pub(super) fn size<'de, D: Deserializer<'de>>(input: D) -> Setting<'de, u64, D> {
    read(input, "a size with its unit, such as \"256MB\" or \"2GiB\"", |value| {
        let text = value.as_str().filter(|text| text.ends_with(char::is_alphabetic))?;
        text.parse::<ByteSize>().ok().map(|size| size.as_u64())
    })
    .map(Some)
}

pub(super) fn count<'de, D: Deserializer<'de>, T: TryFrom<NonZeroU32>>(input: D) -> Setting<'de, T, D> {
    read(input, "a whole number from 1 to 4294967295, without quotes", |value| {
        T::try_from(value.try_into::<NonZeroU32>().ok()?).ok()
    })
    .map(Some)
}

pub(super) fn share<'de, D: Deserializer<'de>>(input: D) -> Setting<'de, f64, D> {
    read(input, "a share from 0 up to 1, such as 0.1, without quotes", |value| {
        value.try_into().ok().filter(|share| (0.0..1.0).contains(share))
    })
    .map(Some)
}

pub(super) fn bloom<'de, D: Deserializer<'de>>(input: D) -> Setting<'de, f64, D> {
    read(input, "true, false, or a rate of false positives between 0 and 1, such as 0.005", |value| {
        match value {
            Value::Boolean(wanted) => Some(wanted.then_some(DEFAULT_BLOOM_RATE)),
            Value::Float(rate) if rate > 0.0 && rate < 1.0 => Some(Some(rate)),
            _ => None,
        }
    })
}

pub(super) fn time_zone<'de, D: Deserializer<'de>>(input: D) -> Setting<'de, TimeZone, D> {
    read(
        input,
        "the name of a zone in this machine's tzdata, such as \"Asia/Shanghai\" or \"UTC\"",
        |value| TimeZone::get(value.as_str()?).ok(),
    )
    .map(Some)
}
