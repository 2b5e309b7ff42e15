//! Gives each key one name, whichever way it is spelled, and the values that find it in the database.
//!
//! Invariant: two spellings have the same name exactly when the database's `=` takes them for the same key. Reads,
//! the follower and the matching of loaded rows to their keys all name by this code.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod live;
mod part;

use std::borrow::Cow;
use std::sync::Arc;

use forebay::{Error, Name, NameBuffer, Named, Naming, split_key};

pub(crate) use self::live::{Live, Reader};
pub(crate) use self::part::Part;
use crate::Database;
use crate::collation::Told;
use crate::column::Column;
use crate::driver::quote;
use crate::schema;
use crate::value::Value;

/// The columns of a key. With none, the only key is the empty one.
pub(crate) struct Keys {
    database: Database,
    parts: Vec<Part>,
}

/// A key that has been named.
pub(crate) struct Resolved {
    pub(crate) name: Name,
    /// False if its columns cannot hold it, so that it is missing without a statement.
    pub(crate) possible: bool,
}

impl Keys {
    /// Describes the key `columns` of `from`, which is a quoted table or a query in parentheses.
    pub(crate) async fn new(database: &Database, from: &str, columns: &[&Column]) -> Result<Self, Error> {
        let mut parts = Vec::new();
        for column in columns {
            parts.push(Part::new(database, from, column).await?);
        }
        Ok(Self { database: database.clone(), parts })
    }

    /// Describes key columns of a table.
    pub(crate) async fn of_table(
        database: &Database,
        table: &schema::TableInfo,
        key: &[String],
    ) -> Result<Self, Error> {
        let columns: Vec<_> = key.iter().map(|name| table.column(name)).collect::<Result<_, _>>()?;
        Self::new(database, &format!("{}.{}", quote(&table.schema), quote(&table.name)), &columns).await
    }

    /// Whether the values of `other`'s columns compare as these do.
    pub(crate) fn compares_like(&self, other: &Self) -> bool {
        self.parts.len() == other.parts.len()
            && self.parts.iter().zip(&other.parts).all(|(a, b)| a.compares_like(b))
    }

    /// What stands for each column's value in a statement; if `typed`, with its type and collation spelled out.
    pub(crate) fn placeholders(&self, typed: bool) -> Vec<String> {
        self.parts.iter().map(|part| part.placeholder(typed)).collect()
    }

    /// Appends the values to bind for a key that is [`Resolved::possible`].
    pub(crate) fn bind(&self, spelling: &str, params: &mut Vec<Value>) -> Result<(), Error> {
        for (part, text) in self.parts.iter().zip(self.split(spelling)?) {
            params.push(part.value(&text)?);
        }
        Ok(())
    }

    pub(crate) fn is_valid(&self, spelling: &str) -> bool {
        self.name(spelling, &mut NameBuffer::new()).is_ok()
    }

    /// Names a key without I/O.
    #[inline]
    fn name(&self, spelling: &str, buffer: &mut NameBuffer) -> Result<Named, Error> {
        if let [only] = self.parts.as_slice()
            && only.is_own_name(spelling)
        {
            return Ok(Named::AsSpelled);
        }
        let start = buffer.len();
        let known = self.write_name(spelling, &Told::default(), buffer)?.is_some();
        if !known {
            buffer.truncate(start);
        }
        Ok(if known { Named::Written } else { Named::Unknown })
    }

    /// Names keys, asking the database about the text that is not known here.
    pub(crate) async fn resolve(&self, spellings: &[&str]) -> Result<Vec<Result<Resolved, Error>>, Error> {
        let mut told = Told::default();
        let mut resolved: Vec<_> =
            spellings.iter().map(|spelling| self.resolve_one(spelling, &told)).collect();
        let unknown: Vec<_> = (0..spellings.len()).filter(|&at| matches!(resolved[at], Ok(None))).collect();
        if !unknown.is_empty() {
            for (index, part) in self.parts.iter().enumerate() {
                let Part::Text(collation) = part else { continue };
                let texts = unknown.iter().filter_map(|&at| self.split(spellings[at]).ok()?.nth(index));
                collation.ask(self.database.driver(), texts.collect(), &mut told).await?;
            }
            for at in unknown {
                resolved[at] = self.resolve_one(spellings[at], &told);
            }
        }
        let unanswered = || Error::origin("the database did not give the weight of a text key");
        Ok(resolved.into_iter().map(|key| key?.ok_or_else(unanswered)).collect())
    }

    fn resolve_one(&self, spelling: &str, told: &Told) -> Result<Option<Resolved>, Error> {
        let mut buffer = NameBuffer::new();
        let possible = self.write_name(spelling, told, &mut buffer)?;
        Ok(possible.map(|possible| Resolved { name: Name::from_slice(&buffer), possible }))
    }

    /// Writes the parts' names, joined and escaped as a spelling is. Returns whether the key is possible, or `None`
    /// if the database must be asked.
    fn write_name(
        &self,
        spelling: &str,
        told: &Told,
        buffer: &mut NameBuffer,
    ) -> Result<Option<bool>, Error> {
        let mut outcome = Some(true);
        for (index, (part, text)) in self.parts.iter().zip(self.split(spelling)?).enumerate() {
            if index > 0 {
                buffer.push(b':');
            }
            let start = buffer.len();
            let possible = part.write_name(&text, told, buffer)?;
            outcome = outcome.zip(possible).map(|(all, this)| all && this);
            if self.parts.len() > 1 {
                escape(buffer, start);
            }
        }
        Ok(outcome)
    }

    fn split<'a>(&self, spelling: &'a str) -> Result<impl Iterator<Item = Cow<'a, str>> + use<'a>, Error> {
        if self.parts.is_empty() && !spelling.is_empty() {
            return Err(Error::invalid("this cache holds one result, and takes no key"));
        }
        split_key(spelling, self.parts.len().max(1))
    }
}

fn escape(buffer: &mut NameBuffer, start: usize) {
    if buffer[start..].iter().any(|byte| matches!(byte, b':' | b'%')) {
        let plain: NameBuffer = buffer.drain(start..).collect();
        for byte in plain {
            match byte {
                b':' => buffer.extend_from_slice(b"%3A"),
                b'%' => buffer.extend_from_slice(b"%25"),
                _ => buffer.push(byte),
            }
        }
    }
}

/// The naming of keys that are held in the columns `key` of a table.
pub(crate) async fn of_columns(
    database: &Database,
    schema: &str,
    table: &str,
    key: &[String],
) -> Result<Arc<dyn Naming>, Error> {
    let reader = KeyColumns { table: [(schema.to_owned(), table.to_owned())], key: key.to_vec() };
    let keys = reader.read(database).await?;
    Ok(Arc::new(Live::new(database, reader, keys)))
}

struct KeyColumns {
    table: [(String, String); 1],
    key: Vec<String>,
}

impl Reader for KeyColumns {
    type Output = Keys;

    async fn read(&self, database: &Database) -> Result<Keys, Error> {
        let [(schema, table)] = &self.table;
        Keys::of_table(database, &schema::require(database, schema, table).await?, &self.key).await
    }

    fn tables<'a>(&'a self, _: &'a Keys) -> &'a [(String, String)] {
        &self.table
    }

    fn keys(keys: &Keys) -> &Keys {
        keys
    }
}
