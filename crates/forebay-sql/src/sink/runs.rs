//! Lets a run of puts, or of updates, share statements.
//!
//! A run sets the same columns of different rows. None of them is unique, so the order in which one `UPDATE` takes the
//! rows does not matter. A refusal fails the whole batch, which the flusher then halves until the write is alone.

use super::change::{Action, Cells, Change, Table, no_row};
use super::statements::Statements;
use crate::column::ColumnType;
use crate::driver::{Failure, padded};
use crate::value::Value;

/// Which puts have a row comes back as the bits of one integer.
const MAX_PUTS: usize = 32;
/// A larger value costs more than its round trip.
const MAX_ROW_BYTES: usize = 16 << 10;

impl Statements<'_, '_> {
    pub(super) async fn make_all(&mut self, changes: &[Change]) -> Result<(), Failure> {
        let table = self.table;
        for run in changes.chunk_by(|one, next| are_alike(table, one, next)) {
            let is_put = matches!(run[0].action, Action::Put(_));
            let at_once = self.rows_at_once(cells(&run[0]).len());
            for run in run.chunks(if is_put { at_once.min(MAX_PUTS) } else { at_once }) {
                match run {
                    [only] => drop(self.make(only).await?),
                    _ if is_put => self.put_all(run).await?,
                    _ if self.update_all(run).await? => {}
                    _ => return Err(no_row().into()),
                }
            }
        }
        Ok(())
    }

    async fn put_all(&mut self, puts: &[Change]) -> Result<(), Failure> {
        let (present, mut start) = (self.present(puts).await?, 0);
        while start < puts.len() {
            let exists = |at: usize| present >> at & 1 == 1;
            let end = (start..puts.len()).find(|&at| exists(at) != exists(start)).unwrap_or(puts.len());
            let part = &puts[start..end];
            if !exists(start) {
                self.insert_all(part).await?;
            } else if !self.update_all(part).await? {
                // A row has been deleted since the snapshot. As after a deadlock, the transaction is run again.
                return Err(Failure::Deadlock(no_row()));
            }
            start = end;
        }
        Ok(())
    }

    /// A bit for each put whose row the cache shows.
    async fn present(&mut self, puts: &[Change]) -> Result<i128, Failure> {
        let count = padded(puts.len());
        let bits =
            String::from_iter((0..count).map(|at| format!("WHEN {} THEN {} ", self.key(), 1_u64 << at)));
        let sql = format!(
            "SELECT CAST(SUM(CASE {bits}END) AS SIGNED) FROM {} WHERE {}",
            self.name(),
            self.rows(count)
        );
        let keys = puts.iter().cycle().take(count).flat_map(|put| put.key.iter().cloned());
        Ok(self.transaction.run(&sql, keys.clone().chain(keys).collect()).await?.number.unwrap_or(0))
    }

    async fn insert_all(&mut self, puts: &[Change]) -> Result<(), Failure> {
        match self.insert(&Vec::from_iter(puts.iter().map(|put| (&put.key[..], cells(put))))).await {
            // A row is new since the snapshot, or is outside the cache's `where`.
            Err(Failure::Duplicate(_)) => {
                for put in puts {
                    self.make(put).await?;
                }
                Ok(())
            }
            inserted => inserted,
        }
    }

    async fn update_all(&mut self, changes: &[Change]) -> Result<bool, Failure> {
        let settings =
            cells(&changes[0]).iter().map(|cell| (cell.0, self.cases("?", changes.len()))).collect();
        let value = |change: &Change, place| {
            cells(change).iter().find(|cell| cell.0 == place).map_or(Value::Null, |cell| cell.1.clone())
        };
        self.update_by_cases(changes, settings, value).await
    }
}

fn cells(change: &Change) -> &Cells {
    match &change.action {
        Action::Put(cells) | Action::Update(cells) => cells,
        Action::Add(_) | Action::Delete => const { &Vec::new() },
    }
}

fn are_alike(table: Table<'_>, one: &Change, next: &Change) -> bool {
    let is_small =
        |change| cells(change).iter().map(|cell| cell.1.bytes().len()).sum::<usize>() <= MAX_ROW_BYTES;
    std::mem::discriminant(&one.action) == std::mem::discriminant(&next.action)
        && !cells(one).is_empty()
        && cells(one).iter().map(|cell| cell.0).eq(cells(next).iter().map(|cell| cell.0))
        && cells(one)
            .iter()
            .all(|cell| !table.is_contested(cell.0) && passes_through_case(table.slot(cell.0).column.kind))
        && is_small(one)
        && is_small(next)
}

/// Whether a value of this kind is stored alike, bound by itself or as an arm of a `CASE`.
fn passes_through_case(kind: ColumnType) -> bool {
    use ColumnType::*;
    matches!(kind, Integer | Decimal | Float | Char | Text | Enum | Date | DateTime | Timestamp)
}
