//! Walks the raw bytes of a row event, and takes the keys that are watched.
//!
//! - Nothing is decoded but keys. Other columns are stepped over, or compared as bytes.
//! - An image may lack columns. One that the second image of an update lacks did not change. One that only the first
//!   lacks may have. A key that neither gives is unknown, and that clears its watch.

use super::cursor::{Cursor, bit};
use super::event::{Operation, Rows};
use super::spelling::Speller;
use super::table_map::{Storage, Width};
use crate::feed::touched::{Keys, Part, Touched, Values};

/// What to take from the rows of one table.
#[derive(Debug)]
pub(super) struct Plan {
    widths: Vec<Width>,
    json_columns: Vec<usize>,
    takes: Vec<Take>,
}

/// What one watch takes.
#[derive(Debug)]
pub(super) struct Take {
    pub watch: usize,
    pub inserts: bool,
    pub deletes: bool,
    /// An update counts only if it changes one of these columns.
    pub updates: Vec<usize>,
    /// With no key, any change that counts clears the watch.
    pub key: Option<Vec<(usize, Speller)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cell<'a> {
    Absent,
    Null,
    Value(&'a [u8]),
}

impl Plan {
    pub(super) fn new(columns: &[Storage], takes: Vec<Take>) -> Self {
        let widths = columns.iter().map(|column| column.width()).collect();
        let json_columns =
            (0..columns.len()).filter(|&index| matches!(columns[index], Storage::Json(_))).collect();
        Self { widths, json_columns, takes }
    }

    /// Adds what `rows` touch. If they cannot be read, every watch of the table is cleared.
    pub(super) fn walk(&self, rows: &Rows<'_>, touched: &mut Touched) {
        let wanted = |take: &&Take| take.wants(rows.operation) && !touched.is_cleared(take.watch);
        let takes: smallvec::SmallVec<[&Take; 8]> = self.takes.iter().filter(wanted).collect();
        if !takes.is_empty() && self.try_walk(rows, &takes, touched).is_none() {
            tracing::warn!("a row event could not be read, so the caches of its table are cleared");
            touched.clear(takes.iter().map(|take| take.watch));
        }
    }

    fn try_walk(&self, rows: &Rows<'_>, takes: &[&Take], touched: &mut Touched) -> Option<()> {
        let images = rows.images().filter(|_| rows.columns == self.widths.len())?;
        let mut images = Cursor(&images);
        let mut cells = smallvec::SmallVec::<[Cell; 32]>::from_elem(Cell::Absent, 2 * rows.columns);
        let (first, second) = cells.split_at_mut(rows.columns);
        let counts =
            rows.present.map(|present| (0..rows.columns).filter(|&index| bit(present, index)).count());
        // A row whose image has no columns takes no bytes, so there is one row even in no bytes.
        loop {
            let left = images.0.len();
            self.read_image(&mut images, rows.present[0], counts[0], first)?;
            if matches!(rows.operation, Operation::Insert | Operation::Delete) {
                takes.iter().for_each(|take| take.add_key(|index| first[index], touched));
            } else {
                let partial = rows.operation == Operation::PartialUpdate && self.read_partial(&mut images)?;
                self.read_image(&mut images, rows.present[1], counts[1], second)?;
                let changed = |index: &usize| {
                    second[*index] != Cell::Absent
                        && (second[*index] != first[*index] || (partial && self.json_columns.contains(index)))
                };
                // A server logs only rows that changed, so where every column matters there is nothing to compare.
                let counts =
                    |take: &Take| take.updates.len() == rows.columns || take.updates.iter().any(changed);
                for take in takes.iter().filter(|take| counts(take)) {
                    take.add_key(|index| first[index], touched);
                    if take.key.iter().flatten().any(|(index, _)| changed(index)) {
                        take.add_key(
                            |index| if changed(&index) { second[index] } else { first[index] },
                            touched,
                        );
                    }
                }
            }
            match images.0.len() {
                0 => return Some(()),
                same if same == left => return None,
                _ => {}
            }
        }
    }

    #[inline]
    fn read_image<'a>(
        &self,
        images: &mut Cursor<'a>,
        present: &[u8],
        count: usize,
        cells: &mut [Cell<'a>],
    ) -> Option<()> {
        let nulls = images.bitmap(count)?;
        let is_full = count == cells.len();
        let mut seen = 0;
        for (index, (cell, width)) in cells.iter_mut().zip(&self.widths).enumerate() {
            if is_full || bit(present, index) {
                *cell = match *width {
                    _ if bit(nulls, seen) => Cell::Null,
                    Width::Fixed(bytes) => Cell::Value(images.take(bytes)?),
                    Width::Prefixed(width) => Cell::Value(images.prefixed(width)?),
                };
                seen += 1;
            }
        }
        Some(())
    }

    /// Whether any JSON column of the next image holds differences, which cannot be compared with a value.
    fn read_partial(&self, images: &mut Cursor<'_>) -> Option<bool> {
        match images.packed()? {
            0 => Some(false),
            1 => Some(images.bitmap(self.json_columns.len())?.iter().any(|&bits| bits != 0)),
            _ => None,
        }
    }
}

impl Take {
    fn wants(&self, operation: Operation) -> bool {
        match operation {
            Operation::Insert => self.inserts,
            Operation::Delete => self.deletes,
            Operation::Update | Operation::PartialUpdate => !self.updates.is_empty(),
        }
    }

    #[inline]
    fn add_key<'a>(&self, cell: impl Fn(usize) -> Cell<'a>, touched: &mut Touched) {
        let values = self.key.as_ref().and_then(|key| {
            let mut values = Values::default();
            for (index, speller) in key {
                match cell(*index) {
                    Cell::Absent => return None,
                    Cell::Null => values.push(Part::Null),
                    Cell::Value(bytes) => speller.spell(bytes, &mut values)?,
                }
            }
            Some(values)
        });
        let keys = touched.keys(self.watch);
        match values {
            Some(values) => keys.add(values),
            None => *keys = Keys::All,
        }
    }
}

#[cfg(test)]
#[path = "rows_tests.rs"]
mod tests;
