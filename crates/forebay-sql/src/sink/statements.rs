//! The statements that make changes. Names come from the schema, and values are always bound.

use std::collections::BTreeSet;

use forebay::{Error, ErrorKind, Written};

use super::change::{Action, Cells, Change, Table, no_row};
use crate::driver::{Failure, Transaction, padded, quote};
use crate::value::Value;

/// The most rows that one statement changes, and about the most values that it binds.
const MAX_ROWS: usize = 128;
const MAX_VALUES: usize = 8192;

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
        match self.insert(&[(key, cells)]).await {
            Err(Failure::Duplicate(_)) if self.update(key, cells).await? => Ok(()),
            inserted => inserted,
        }
    }

    /// The rows must all have the same columns.
    pub(super) async fn insert(&mut self, rows: &[(&[Value], &Cells)]) -> Result<(), Failure> {
        let places = self.table.target.key.iter().copied().chain(rows[0].1.iter().map(|cell| cell.0));
        let columns: Vec<_> = places.map(|place| self.column(place)).collect();
        let marks = vec![format!("({})", vec!["?"; columns.len()].join(", ")); rows.len()].join(", ");
        let sql =
            format!("{} INTO {} ({}) VALUES {marks}", self.verb("INSERT"), self.name(), columns.join(", "));
        let values = rows.iter().flat_map(|(key, cells)| key.iter().chain(cells.iter().map(|cell| &cell.1)));
        self.transaction.run(&sql, values.cloned().collect()).await.map(drop)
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
        for changes in changes.chunks(self.rows_at_once(places.len())) {
            let cases = self.cases("CAST(? AS SIGNED)", changes.len());
            let sums = places.iter().map(|&place| (place, self.sum(place, &cases))).collect();
            let amount = |change: &Change, place| {
                amounts(change)
                    .iter()
                    .find(|cell| cell.0 == place)
                    .map_or(Value::Null, |cell| Value::Int(cell.1))
            };
            if !self.update_by_cases(changes, sums, amount).await? {
                return Err(no_row().into());
            }
            if self.table.sqlite {
                self.refuse_overflow(changes).await?;
            }
        }
        Ok(())
    }

    /// How many rows may share a statement that sets so many columns.
    pub(super) fn rows_at_once(&self, columns: usize) -> usize {
        (MAX_VALUES / ((columns + 1) * (self.table.target.key.len() + 1))).clamp(1, MAX_ROWS)
    }

    /// An expression that is `value` for each of `count` keys. It takes each key, and then its value.
    pub(super) fn cases(&self, value: &str, count: usize) -> String {
        format!("CASE {}END", format!("WHEN {} THEN {value} ", self.key()).repeat(padded(count)))
    }

    /// Sets columns to expressions that each hold one of [`cases`](Self::cases). Says whether every row was there.
    pub(super) async fn update_by_cases(
        &mut self,
        changes: &[Change],
        settings: Cells<String>,
        value: impl Fn(&Change, usize) -> Value,
    ) -> Result<bool, Failure> {
        let (count, mut values) = (padded(changes.len()), Vec::new());
        let rows = || changes.iter().cycle().take(count);
        for (place, _) in &settings {
            values
                .extend(rows().flat_map(|change| change.key.iter().cloned().chain([value(change, *place)])));
        }
        values.extend(rows().flat_map(|change| change.key.iter().cloned()));
        let settings: Vec<_> =
            settings.iter().map(|(place, to)| format!("{} = {to}", self.column(*place))).collect();
        let sql = format!(
            "{} {} SET {} WHERE {}",
            self.verb("UPDATE"),
            self.name(),
            settings.join(", "),
            self.rows(count)
        );
        Ok(self.transaction.run(&sql, values).await?.matched >= changes.len() as u64)
    }

    /// NULL counts as 0, but stays NULL in a row whose amount is NULL, which adds only to other columns.
    fn sum(&self, place: usize, cases: &str) -> String {
        format!("COALESCE(COALESCE({0}, 0) + {cases}, {0})", self.column(place))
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

    pub(super) fn name(&self) -> String {
        let table = &self.table.target.table;
        format!("{}.{}", quote(&table.schema), quote(&table.name))
    }

    fn column(&self, place: usize) -> String {
        quote(self.table.name(place))
    }

    pub(super) fn key(&self) -> String {
        let parts = self.table.target.key.iter().zip(self.table.keys.placeholders(false));
        parts
            .map(|(&place, mark)| format!("{} = {mark}", self.column(place)))
            .collect::<Vec<_>>()
            .join(" AND ")
    }

    /// The rows of the cache that have any of `count` keys.
    pub(super) fn rows(&self, count: usize) -> String {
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
