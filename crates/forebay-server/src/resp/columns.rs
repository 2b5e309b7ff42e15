//! A row as a Redis hash. Text loses its JSON quotes, other values keep their JSON spelling, and NULL is nil.

use std::borrow::Cow;
use std::fmt;

use forebay_sql::Json;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::writer::{Failure, Writer};
use crate::service::{check_reply_size, excerpt};

/// The most columns that MySQL allows in a table.
pub(super) const MAX_COLUMNS: usize = 4096;

/// The columns that a command asks for.
pub(super) enum Selection {
    One(Vec<u8>),
    Several(Vec<Vec<u8>>),
    All,
}

impl Selection {
    /// Writes the reply, or nothing if it fails.
    pub(super) fn write(&self, row: Option<&Json>, out: &mut Writer) -> Result<(), Failure> {
        let columns = match row {
            Some(row) => Some(
                serde_json::Deserializer::from_slice(row.as_ref())
                    .deserialize_map(Columns)
                    .map_err(Failure::err)?,
            ),
            None => None,
        };
        let find = |name: &[u8]| columns.as_deref().map_or(Ok(None), |columns| find(columns, name));
        match self {
            Self::One(name) => out.bulk_or_nil(find(name)?),
            Self::Several(names) => {
                let values = names.iter().map(|name| find(name)).collect::<Result<Vec<_>, _>>()?;
                check_reply_size(values.len(), values.iter().flatten().map(|value| value.len()).sum())?;
                out.array(values.len());
                values.into_iter().for_each(|value| out.bulk_or_nil(value));
            }
            Self::All => {
                // A hash has no NULL, and clients fail on one.
                let present =
                    columns.iter().flatten().filter_map(|(name, value)| Some((name, value.as_deref()?)));
                out.map(present.clone().count());
                for (name, value) in present {
                    out.bulk(name.as_bytes());
                    out.bulk(value);
                }
            }
        }
        Ok(())
    }
}

/// The value of a column that was written to, which may have been named in any letter case.
pub(super) fn integer(row: &Json, name: &str) -> Option<i128> {
    let columns = serde_json::Deserializer::from_slice(row.as_ref()).deserialize_map(Columns).ok()?;
    columns.into_iter().find(|(column, _)| column.to_lowercase() == name.to_lowercase())?.1?.parse().ok()
}

type Column<'a> = (Cow<'a, str>, Option<Cow<'a, str>>);

fn find<'a>(columns: &'a [Column<'_>], name: &[u8]) -> Result<Option<&'a str>, Failure> {
    let found = columns.iter().find(|(column, _)| column.as_bytes() == name);
    found.map(|(_, value)| value.as_deref()).ok_or_else(|| {
        let known: Vec<_> = columns.iter().map(|(column, _)| column.as_ref()).collect();
        Failure::err(format!("there is no column {:?}: this cache has {}", excerpt(name), known.join(", ")))
    })
}

/// Reads a row's columns in order. Numbers are never parsed, so they keep every digit.
struct Columns;

/// A JSON string, borrowed unless it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Visitor<'a> for Columns {
    type Value = Vec<Column<'a>>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a row")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut row: M) -> Result<Self::Value, M::Error> {
        let mut columns = Vec::new();
        while let Some((Text(name), value)) = row.next_entry::<Text<'a>, Option<&'a RawValue>>()? {
            let value = match value.map(RawValue::get) {
                Some(json) if json.starts_with('"') => {
                    Some(serde_json::from_str::<Text<'a>>(json).map_err(serde::de::Error::custom)?.0)
                }
                other => other.map(Cow::Borrowed),
            };
            columns.push((name, value));
        }
        Ok(columns)
    }
}
