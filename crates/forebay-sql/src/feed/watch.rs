//! A watch: the tables and columns that matter to one cache or rule, and the step from their values to names.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use forebay::{
    Change, Error, ErrorKind, MAX_LOAD_KEYS, Name, NameBuffer, Named, Naming, Watch, Watched, join_key,
};

use super::session::TIMEOUT;
use super::touched::{Part, Values};
pub(super) use crate::query::Read as Interest;

/// Turns the values of changed rows into names, for [`Database::changed_rows`](crate::Database::changed_rows).
#[async_trait]
pub trait Resolve: Send + Sync + 'static {
    /// Describes what it does. Resolvers that give the same names have the same id, on every node.
    fn id(&self) -> &str;

    /// Is given the distinct values that changed rows had and have, once a `SELECT` can see the change.
    ///
    /// Values are as stored, with bytes in hex and `None` for NULL. An error, or no answer within ten seconds,
    /// counts as [`Change::All`].
    async fn resolve(&self, rows: &[Vec<Option<String>>]) -> Result<Change, Error>;
}

/// How a watch gets from values to names.
pub(super) enum Target {
    /// The values are the parts of a cache's key.
    Cache(Arc<dyn Naming>),
    /// The values go to a resolver, and a `*` in the table's name matches any text.
    Rule(Arc<dyn Resolve>),
}

pub(super) struct TableWatch {
    id: String,
    pub interests: Vec<Interest>,
    pub target: Target,
}

impl Watch for TableWatch {
    fn id(&self) -> &str {
        &self.id
    }

    fn naming(&self) -> Option<Arc<dyn Naming>> {
        match &self.target {
            Target::Cache(naming) => Some(naming.clone()),
            Target::Rule(_) => None,
        }
    }
}

impl TableWatch {
    pub(super) fn new(interests: Vec<Interest>, target: Target) -> Self {
        let resolver = match &target {
            Target::Cache(_) => None,
            Target::Rule(resolver) => Some(resolver.id()),
        };
        let tables: Vec<_> =
            interests.iter().map(|one| (&one.schema, &one.table, &one.key, &one.columns)).collect();
        Self { id: serde_json::json!([tables, resolver]).to_string(), interests, target }
    }

    pub(super) fn all_of(watches: &[Watched]) -> Result<Vec<Arc<Self>>, Error> {
        let own = |watched: &Watched| {
            (watched.watch.clone() as Arc<dyn Any + Send + Sync>).downcast().map_err(|_| {
                Error::config(format!("the watch of {:?} was not made by a Database", watched.target))
            })
        };
        watches.iter().map(own).collect()
    }

    /// Names keys whose parts are all [`Part::Spelled`] or [`Part::Null`]. What cannot be named clears.
    pub(super) async fn name(&self, keys: &[Values]) -> Change {
        let outcome = tokio::time::timeout(TIMEOUT, self.try_name(keys)).await;
        outcome.map_err(Error::origin).flatten().unwrap_or_else(|error| {
            tracing::warn!(%error, watch = self.id, "changed keys could not be named, so all count as changed");
            Change::All
        })
    }

    async fn try_name(&self, keys: &[Values]) -> Result<Change, Error> {
        match &self.target {
            Target::Cache(naming) => name_keys(&**naming, keys).await.map(Change::Names),
            Target::Rule(resolver) => {
                let row = |key: &Values| key.parts().map(|part| Ok(text(part)?.map(str::to_owned))).collect();
                resolver.resolve(&keys.iter().map(row).collect::<Result<Vec<_>, Error>>()?).await
            }
        }
    }
}

async fn name_keys(naming: &dyn Naming, keys: &[Values]) -> Result<Vec<Name>, Error> {
    // A key that the naming refuses, such as a zero date, is refused to readers too, so nothing is cached under it.
    let mut is_told = false;
    let mut refuse = |error: Error| {
        if error.kind() != ErrorKind::Invalid {
            return Err(error);
        }
        if !std::mem::replace(&mut is_told, true) {
            tracing::warn!(%error, "a changed key is passed over, since nobody can read it");
        }
        Ok(())
    };
    let (mut names, mut unknown) = (Vec::with_capacity(keys.len()), Vec::new());
    let mut buffer = NameBuffer::new();
    for key in keys {
        let Some(spelling) = spelling(key)? else { continue };
        buffer.clear();
        match naming.name(&spelling, &mut buffer) {
            Ok(Named::AsSpelled) => names.push(Name::from_slice(spelling.as_bytes())),
            Ok(Named::Written) => names.push(Name::from_slice(&buffer)),
            Ok(Named::Unknown) => unknown.push(spelling),
            Err(error) => refuse(error)?,
        }
    }
    for spellings in unknown.chunks(MAX_LOAD_KEYS) {
        for name in naming.ask(&spellings.iter().map(AsRef::as_ref).collect::<Vec<_>>()).await? {
            name.map(|name| names.push(name)).or_else(&mut refuse)?;
        }
    }
    Ok(names)
}

/// A key with a NULL in it equals no key, so it has no spelling.
#[inline]
fn spelling(key: &Values) -> Result<Option<Cow<'_, str>>, Error> {
    let mut parts = key.parts();
    if let (Some(only), None) = (parts.next(), parts.next()) {
        return Ok(text(only)?.map(Cow::from));
    }
    let parts: Option<Vec<&str>> = key.parts().map(text).collect::<Result<_, _>>()?;
    Ok(parts.map(|parts| join_key(&parts).into()))
}

#[inline]
fn text(part: Part<'_>) -> Result<Option<&str>, Error> {
    match part {
        Part::Null => Ok(None),
        Part::Spelled(text) => str::from_utf8(text).map(Some).map_err(Error::invalid),
        Part::Foreign { .. } => Err(Error::invalid("the text could not be converted to UTF-8")),
    }
}

/// Whether `name` fits a pattern that has at least one `*`.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let ends = pieces.next().zip(pieces.next_back());
    let middle = ends.and_then(|(first, last)| name.strip_prefix(first)?.strip_suffix(last));
    middle.and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_star_matches_any_text() {
        for (pattern, name) in [("*", "a"), ("order_*", "order_"), ("a*b*c", "abcbc"), ("*_log", "x_log")] {
            assert!(super::matches(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [("order_*", "orders"), ("ab*ba", "aba"), ("a*b*c", "ac"), ("*_log", "x_logs")]
        {
            assert!(!super::matches(pattern, name), "{pattern} {name}");
        }
    }
}
