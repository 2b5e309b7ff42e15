//! Lists the keys that exist, a page at a time, each page starting after the last key of the one before.

use forebay::{Error, Page};
use sqlparser::ast::Query;

use crate::Database;
use crate::column::{Column, ColumnType};
use crate::driver::quote;
use crate::naming::Keys;
use crate::query::is_limited;
use crate::value::spell_key;

const MAX_PAGE_KEYS: usize = 100_000;

pub(super) struct Scan {
    select: String,
    /// True of the keys after a given one. Its term number `n` takes that key's first `n` parts.
    after: String,
    order: String,
}

impl Scan {
    pub(super) fn new(query: &Query, key: &[&Column], keys: &Keys) -> Self {
        let mut query = query.clone();
        query.order_by = query.order_by.take().filter(|_| is_limited(&query));
        // An ENUM sorts by its number but compares with text as text.
        let expr = |column: &&Column| match column.kind {
            ColumnType::Enum => format!("CONCAT({})", quote(&column.name)),
            _ => quote(&column.name),
        };
        let exprs: Vec<_> = key.iter().map(expr).collect();
        let (mut equal, mut terms) = (String::new(), Vec::new());
        for (expr, placeholder) in exprs.iter().zip(keys.placeholders(false)) {
            terms.push(format!("{equal}{expr} > {placeholder}"));
            equal += &format!("{expr} = {placeholder} AND ");
        }
        let present: Vec<_> = exprs.iter().map(|expr| format!("{expr} IS NOT NULL")).collect();
        let order = exprs.join(", ");
        let select = format!("SELECT DISTINCT {order} FROM ({query}) AS q WHERE {}", present.join(" AND "));
        Self { select, after: terms.join(" OR "), order }
    }

    pub(super) async fn count(&self, database: &Database) -> Result<u64, Error> {
        if self.order.is_empty() {
            return Ok(1);
        }
        let found =
            database.select(&format!("SELECT COUNT(*) FROM ({}) AS k", self.select), Vec::new()).await?;
        Ok(found.rows().map(|row| row[0].count()).sum())
    }

    pub(super) async fn page(
        &self,
        database: &Database,
        key: &Keys,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<String>, Error> {
        let Self { select, after, order } = self;
        if order.is_empty() {
            return Ok(Page { keys: vec![String::new()], cursor: None });
        }
        let limit = limit.clamp(1, MAX_PAGE_KEYS);
        let (mut last, mut params) = (Vec::new(), Vec::new());
        cursor.map(|cursor| key.bind(cursor, &mut last)).transpose()?;
        (1..=last.len()).for_each(|parts| params.extend_from_slice(&last[..parts]));
        let after = cursor.map(|_| format!(" AND ({after})")).unwrap_or_default();
        let found =
            database.select(&format!("{select}{after} ORDER BY {order} LIMIT {limit}"), params).await?;
        // No reader can ask for a value that is not a key, such as a zero date.
        let keys: Vec<_> =
            found.rows().filter_map(spell_key).filter(|spelling| key.is_valid(spelling)).collect();
        if found.rows().len() < limit {
            return Ok(Page { keys, cursor: None });
        }
        let stuck = || {
            Error::origin(format!("cannot list the keys: {limit} in a row are not valid, like zero dates"))
        };
        Ok(Page { cursor: Some(keys.last().ok_or_else(stuck)?.clone()), keys })
    }
}
