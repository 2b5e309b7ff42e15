//! The statements that make changes. Names come from the schema, and values are always bound.

use std::collections::BTreeSet;

use forebay::{Error, ErrorKind, Written};

use super::change::{Action, Cells, Change, Table, no_row};
use crate::driver::{Failure, Transaction, padded, quote};
use crate::value::Value;

/// The most rows that one statement adds to, and about the most values that it binds.
const MAX_SUM_ROWS: usize = 128;
const MAX_SUM_VALUES: usize = 8192;

pub(super) struct Statements<'a, 'b> {
    pub(super) table: Table<'a>,
    pub(super) transaction: &'a mut Transaction<'b>,
}

impl Statements<'_, '_> {
    /// Makes one change, and reads back a lone counter.
    pub(super) async fn make_and_tell(&mut self, change: &Change) -> Result<Written, Failure> {
        let mut written = self.make(change).await?;
        if let Action::Add(amounts) = &change.action
            && let [(place, _)] = amounts.as_slice()
        {
            written.counter = self.read(&self.column(*place), &change.key).await?;
        }
        Ok(written)
    }

    pub(super) async fn make(&mut self, change: &Change) -> Result<Written, Failure> {
        let Change { key, action } = change;
        match action {
            Action::Put(cells) => self.put(key, cells).await?,
            Action::Update(cells) if self.update(key, cells).await? => {}
            Action::Update(_) => return Err(no_row().into()),
            Action::Add(_) => self.add(std::slice::from_ref(change)).await?,
            Action::Delete => {
                let sql = format!("DELETE FROM {} WHERE {}", self.name(), self.rows(1));
                let deleted = self.transaction.run(&sql, key.clone()).await?.matched > 0;
                return Ok(Written { deleted: Some(deleted), counter: None });
            }
        }
        Ok(Written::default())
    }

    /// Not `ON DUPLICATE KEY UPDATE`, which would change another row that shares any unique key. And it looks before
    /// it updates, since updating a row that is not there locks a gap, and two such inserts would deadlock.
    async fn put(&mut self, key: &[Value], cells: &Cells) -> Result<(), Failure> {
        let exists = self.read("1", key).await?.is_some();
        if exists && self.update(key, cells).await? {
            return Ok(());
        }
        if exists && self.table.target.filter.is_some() && self.read_locked(key).await? {
            let message = "the write was refused: the key belongs to a row outside the cache's `where`";
            return Err(Error::new(ErrorKind::Refused, message).into());
        }
        let places = self.table.target.key.iter().copied().chain(cells.iter().map(|cell| cell.0));
        let columns: Vec<_> = places.map(|place| self.column(place)).collect();
        let marks = vec!["?"; columns.len()].join(", ");
        let sql =
            format!("{} INTO {} ({}) VALUES ({marks})", self.verb("INSERT"), self.name(), columns.join(", "));
        let values = key.iter().chain(cells.iter().map(|cell| &cell.1)).cloned().collect();
        match self.transaction.run(&sql, values).await {
            Err(Failure::Duplicate(_)) if self.update(key, cells).await? => Ok(()),
            inserted => inserted.map(drop),
        }
    }

    /// Says whether there was a row.
    async fn update(&mut self, key: &[Value], cells: &Cells) -> Result<bool, Failure> {
        let mut settings: Vec<_> = cells.iter().map(|cell| format!("{} = ?", self.column(cell.0))).collect();
        if settings.is_empty() {
            settings.push(format!("{0} = {0}", self.column(self.table.target.key[0])));
        }
        let sql = format!(
            "{} {} SET {} WHERE {}",
            self.verb("UPDATE"),
            self.name(),
            settings.join(", "),
            self.rows(1)
        );
        let values = cells.iter().map(|cell| &cell.1).chain(key).cloned().collect();
        Ok(self.transaction.run(&sql, values).await?.matched > 0)
    }

    /// Makes increments, each of another key.
    pub(super) async fn add(&mut self, changes: &[Change]) -> Result<(), Failure> {
        let places: BTreeSet<usize> = changes.iter().flat_map(amounts).map(|cell| cell.0).collect();
        let each = (places.len() + 1) * (self.table.target.key.len() + 1);
        for changes in changes.chunks((MAX_SUM_VALUES / each).clamp(1, MAX_SUM_ROWS)) {
            let rows = changes.iter().cycle().take(padded(changes.len()));
            let keys = || rows.clone().flat_map(|change| change.key.iter().cloned());
            let (mut settings, mut values) = (Vec::new(), Vec::new());
            let cases = format!("WHEN {} THEN CAST(? AS SIGNED) ", self.key()).repeat(padded(changes.len()));
            for &place in &places {
                settings.push(format!("{0} = {1}", self.column(place), self.sum(place, &cases)));
                for change in rows.clone() {
                    let amount = amounts(change).iter().find(|cell| cell.0 == place);
                    values.extend(
                        change
                            .key
                            .iter()
                            .cloned()
                            .chain([amount.map_or(Value::Null, |cell| Value::Int(cell.1))]),
                    );
                }
            }
            let condition = self.rows(padded(changes.len()));
            let sql = format!(
                "{} {} SET {} WHERE {condition}",
                self.verb("UPDATE"),
                self.name(),
                settings.join(", ")
            );
            values.extend(keys());
            if self.transaction.run(&sql, values).await?.matched < changes.len() as u64 {
                return Err(no_row().into());
            }
            if self.table.sqlite {
                self.refuse_overflow(changes).await?;
            }
        }
        Ok(())
    }

    /// NULL counts as 0, but stays NULL in a row whose amount is NULL, which adds only to other columns.
    fn sum(&self, place: usize, cases: &str) -> String {
        format!("COALESCE(COALESCE({0}, 0) + CASE {cases}END, {0})", self.column(place))
    }

    /// SQLite turns a sum that overflows into a float.
    async fn refuse_overflow(&mut self, changes: &[Change]) -> Result<(), Failure> {
        for change in changes {
            for &(place, _) in amounts(change) {
                if self.read(&self.column(place), &change.key).await?.is_none() {
                    let message = format!(
                        "the write was refused: the column {:?} would not hold a whole number",
                        self.table.name(place)
                    );
                    return Err(Error::new(ErrorKind::Refused, message).into());
                }
            }
        }
        Ok(())
    }

    /// An integer from the row that has `key`, inside the cache's `where` or not.
    async fn read(&mut self, what: &str, key: &[Value]) -> Result<Option<i128>, Failure> {
        let sql = format!("SELECT {what} FROM {} WHERE {}", self.name(), self.key());
        Ok(self.transaction.run(&sql, key.to_vec()).await?.number)
    }

    /// Whether a row has `key` now, and not only in the transaction's snapshot.
    async fn read_locked(&mut self, key: &[Value]) -> Result<bool, Failure> {
        let lock = if self.table.sqlite { "" } else { " FOR UPDATE" };
        let sql = format!("SELECT 1 FROM {} WHERE {}{lock}", self.name(), self.key());
        Ok(self.transaction.run(&sql, key.to_vec()).await?.number.is_some())
    }

    /// A table of SQLite can ask for conflicts to be ignored, or to delete the other row.
    fn verb(&self, verb: &str) -> String {
        if self.table.sqlite { format!("{verb} OR ABORT") } else { verb.to_owned() }
    }

    fn name(&self) -> String {
        let table = &self.table.target.table;
        format!("{}.{}", quote(&table.schema), quote(&table.name))
    }

    fn column(&self, place: usize) -> String {
        quote(self.table.name(place))
    }

    fn key(&self) -> String {
        let parts = self.table.target.key.iter().zip(self.table.keys.placeholders(false));
        parts
            .map(|(&place, mark)| format!("{} = {mark}", self.column(place)))
            .collect::<Vec<_>>()
            .join(" AND ")
    }

    /// The rows of the cache that have any of `count` keys.
    fn rows(&self, count: usize) -> String {
        let keys = vec![self.key(); count].join(" OR ");
        self.table.target.filter.as_ref().map_or(keys.clone(), |filter| format!("({keys}) AND ({filter})"))
    }
}

fn amounts(change: &Change) -> &[(usize, i64)] {
    match &change.action {
        Action::Add(amounts) => amounts,
        _ => &[],
    }
}
