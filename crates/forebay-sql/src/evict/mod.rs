//! Evict rules: templates over changed rows, and over what a lookup finds for them.

mod changed;
mod keys;
mod lookup;
mod template;

use std::sync::Arc;

use forebay::{Error, EvictRule, KeyPattern, Piece};

use self::changed::Changed;
use self::keys::{Keys, Origin};
use self::lookup::Lookup;
use self::template::Template;
use crate::column::Column;
use crate::schema::{list, same_name};
use crate::{Database, Follow};

const MAX_KEYS: usize = 100;

impl Database {
    /// A rule for [`Forebay::evict`](forebay::Forebay::evict): when a row of `table` changes, delete the `keys` of the
    /// old row and of the new. In `table`, `*` matches any text.
    ///
    /// A key is a template such as `users::{id}`. Its names are columns of the result of `lookup`, if there is one, or
    /// else of the changed row. In `lookup`, a name is a column of the changed row, and is bound.
    ///
    /// ```no_run
    /// # async fn run(database: forebay_sql::Database, forebay: forebay::Forebay) -> Result<(), forebay::Error> {
    /// let members = "SELECT user_id FROM user_roles WHERE role_id = {id}";
    /// let rule = database.evict_rule("roles", ["roles::{id}", "rights::{user_id}"], Some(members)).await?;
    /// let eviction = forebay.evict(rule).redis("redis://127.0.0.1:6379/2").start().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn evict_rule(
        &self,
        table: &str,
        keys: impl IntoIterator<Item = impl Into<String>>,
        lookup: Option<&str>,
    ) -> Result<EvictRule, Error> {
        let keys: Vec<String> = keys.into_iter().map(Into::into).collect();
        if !(1..=MAX_KEYS).contains(&keys.len()) {
            return Err(Error::config(format!(
                "a rule needs 1 to {MAX_KEYS} keys, such as \"users::{{id}}\""
            )));
        }
        if self.follow() != Follow::Binlog {
            return Err(Error::config(
                "evict rules take rows from the binlog, so they need follow = \"binlog\"",
            ));
        }
        let id = serde_json::json!([keys, lookup]).to_string();
        let mut changed = Changed::of(self, table).await?;
        let in_lookup = |cause| Error::config(format!("the lookup: {cause}"));
        let lookup = match lookup {
            Some(text) => Some(Lookup::new(self, text, &mut changed).await.map_err(in_lookup)?),
            None => None,
        };
        let found = lookup.as_ref().map_or(&[][..], |lookup| &lookup.columns);
        let compiled = keys.into_iter().map(|key| compile(key, found, &mut changed));
        let (templates, patterns) = compiled.collect::<Result<_, _>>()?;
        let columns: Vec<String> = changed.columns.into_iter().map(|column| column.name).collect();
        let changes = self.changed_rows(table, columns, Arc::new(Keys { id, templates, lookup })).await?;
        Ok(EvictRule { table: table.to_owned(), changes, patterns })
    }
}

/// `found` has the columns of the lookup's result.
fn compile(
    key: String,
    found: &[Column],
    changed: &mut Changed,
) -> Result<(Template<Origin>, KeyPattern), Error> {
    let mut values = Vec::new();
    let template = Template::parse(&key)?.resolve(|name| {
        let (origin, piece) = locate(name, found, changed)
            .map_err(|cause| Error::config(format!("the key {key:?}: {cause}")))?;
        values.push(piece);
        Ok(origin)
    })?;
    let slots = values.into_iter().zip(&template.slots);
    let rest = slots.flat_map(|(value, (_, after))| [value, Piece::Literal(after.clone())]);
    let pieces = [Piece::Literal(template.start.clone())].into_iter().chain(rest).collect();
    Ok((template, KeyPattern { template: key, pieces }))
}

fn locate(name: &str, found: &[Column], changed: &mut Changed) -> Result<(Origin, Piece), Error> {
    let mut named = found.iter().enumerate().filter(|(_, column)| same_name(&column.name, name));
    match (named.next(), named.next()) {
        (Some((place, column)), None) => Ok((Origin::Found(place), changed::piece(column)?)),
        (Some(_), Some(_)) => {
            Err(Error::config(format!("the lookup has two columns named {name:?}: use AS")))
        }
        (None, _) => match changed.take(name) {
            Ok((place, piece)) => Ok((Origin::Changed(place), piece)),
            Err(cause) if found.is_empty() => Err(cause),
            Err(cause) => Err(Error::config(format!(
                "{cause}. The lookup has: {}",
                list(found.iter().map(|it| &it.name))
            ))),
        },
    }
}
