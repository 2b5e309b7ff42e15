//! The columns that a rule takes from changed rows.

use forebay::{Error, Piece};

use crate::Database;
use crate::column::{Column, ColumnType};
use crate::schema::{TableInfo, same_name};

pub(super) struct Changed {
    tables: Vec<TableInfo>,
    /// As the first table has them, in the order in which their values come.
    pub(super) columns: Vec<Column>,
}

impl Changed {
    pub(super) async fn of(database: &Database, pattern: &str) -> Result<Self, Error> {
        let mut tables = database.matching_tables(pattern).await?;
        tables.retain(|table| table.view.is_none());
        if tables.is_empty() {
            return Err(Error::config(format!("no table matches {pattern:?}, or this user may read none")));
        }
        Ok(Self { tables, columns: Vec::new() })
    }

    /// Has the column taken. Gives its place, and what its values look like in all the shards.
    pub(super) fn take(&mut self, name: &str) -> Result<(usize, Piece), Error> {
        let pieces = self.tables.iter().map(|table| piece(table.column(name)?));
        let piece = pieces.collect::<Result<Vec<_>, _>>()?.into_iter().reduce(|a, b| match (a, b) {
            (Piece::Integer { signed: a }, Piece::Integer { signed: b }) => Piece::Integer { signed: a || b },
            _ => Piece::Text,
        });
        let taken = self.columns.iter().position(|column| same_name(&column.name, name));
        if taken.is_none() {
            self.columns.push(self.tables[0].column(name)?.clone());
        }
        Ok((taken.unwrap_or(self.columns.len() - 1), piece.unwrap_or(Piece::Text)))
    }
}

/// What a column's values look like in a key.
pub(super) fn piece(column: &Column) -> Result<Piece, Error> {
    match column.kind {
        ColumnType::Integer => Ok(Piece::Integer { signed: !column.unsigned }),
        ColumnType::Bit | ColumnType::Year => Ok(Piece::Integer { signed: false }),
        ColumnType::Float | ColumnType::Json => Err(Error::config(format!(
            "the column {:?} is {}, which has no one spelling: use a column of integers, text, bytes or dates",
            column.name, column.declared
        ))),
        _ => Ok(Piece::Text),
    }
}
