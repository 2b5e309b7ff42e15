//! What the follower must know of a table: its columns, and the foreign keys through which its rows change unlogged.

use mysql_async::Row;

use super::lexer::{Dialect, Lexer, Token};
use super::statement::Object;
use super::table_map::Storage;
use crate::Database;
use crate::column::{Column, ColumnType};
use crate::driver::quote;
use crate::feed::session::{Fault, Session, TIMEOUT, column};
use crate::schema;

/// The codes of a shutdown, a kill, a deadlock and timeouts, which say nothing of the table.
const INTERRUPTED: [u16; 7] = [1053, 1205, 1213, 1317, 1927, 1969, 3024];

#[derive(Debug, PartialEq)]
pub(super) enum Definition {
    Table(Table),
    /// There is no such table, or it is a view.
    NoRows,
    /// The user may not read all of it.
    Hidden,
}

#[derive(Debug, PartialEq)]
pub(super) struct Table {
    pub columns: Vec<Column>,
    pub foreign_keys: Vec<ForeignKey>,
}

/// A foreign key. Its column names are in lower case.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: Object,
    pub parent_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
}

/// What happens to a row when its parent is deleted or given another key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Nothing,
    Cascade,
    /// `SET NULL` or `SET DEFAULT`.
    Set,
}

impl Definition {
    pub(super) async fn read(
        table: &Object,
        database: &Database,
        session: &mut Session,
    ) -> Result<Self, Fault> {
        // This comes first because it waits for DDL that is in the binlog and not yet finished. And unlike MariaDB's
        // information_schema, it shows foreign keys to a user who may only read.
        let sql = format!("SHOW CREATE TABLE {}.{}", quote(&table.schema), quote(&table.name));
        let create = match session.one::<Row>(&sql).await {
            Ok(row) => Some(column(&row, 1)),
            Err(fault) if fault.is_missing_table() => return Ok(Self::NoRows),
            // A damaged table must not stop the others from being followed.
            Err(fault) if fault.code().is_some_and(|code| !INTERRUPTED.contains(&code)) => None,
            Err(fault) => return Err(fault),
        };
        let info = tokio::time::timeout(TIMEOUT, schema::table(database, &table.schema, &table.name)).await;
        Ok(match (info.map_err(forebay::Error::origin)??, create) {
            (Some(info), _) if info.view.is_some() => Self::NoRows,
            (Some(info), Some(create)) => foreign_keys(&create, &table.schema)
                .map_or(Self::Hidden, |foreign_keys| {
                    Self::Table(Table { columns: info.columns, foreign_keys })
                }),
            (None, Some(_)) => Self::NoRows,
            (_, None) => Self::Hidden,
        })
    }
}

impl Table {
    /// Whether a table map may be of this definition. Servers add hidden columns at the end, for some indexes.
    pub(super) fn is_stored_as(&self, stored: &[Storage]) -> bool {
        use ColumnType::*;
        let fits = |(column, storage): (&Column, &Storage)| match storage {
            Storage::Integer(_) => column.kind == Integer,
            Storage::Float(_) => column.kind == Float,
            Storage::Decimal { .. } => column.kind == Decimal,
            Storage::Bit(_) => column.kind == Bit,
            Storage::Year => column.kind == Year,
            Storage::Date => column.kind == Date,
            Storage::Time(_) => column.kind == Time,
            Storage::DateTime(_) => column.kind == DateTime,
            Storage::Timestamp(_) => column.kind == Timestamp,
            Storage::Enum(_) => column.kind == Enum,
            Storage::Set(_) => column.kind == Set,
            Storage::Json(_) => column.kind == Json,
            Storage::Bytes(_) | Storage::Opaque(_) => {
                matches!(column.kind, Char | Text | Binary | VarBinary | Blob | Uuid | Other)
            }
        };
        stored.len() >= self.columns.len() && self.columns.iter().zip(stored).all(fits)
    }

    /// Finds a column by its name in lower case.
    pub(super) fn column(&self, name: &str) -> Option<(usize, &Column)> {
        self.columns.iter().enumerate().find(|(_, column)| column.name.to_lowercase() == name)
    }
}

fn foreign_keys(create: &str, schema: &str) -> Option<Vec<ForeignKey>> {
    let mut tokens = Lexer::new(create.as_bytes(), Dialect::default());
    let mut keys = Vec::new();
    while tokens.any(|token| token.is("FOREIGN")) {
        let columns = column_list(&mut tokens)?;
        tokens.eat("REFERENCES");
        let mut parent = Object::new(schema, &tokens.next()?.name()?);
        if tokens.peek() == Some(Token::Mark(b'.')) {
            parent = Object { schema: parent.name, name: tokens.nth(1)?.name()? };
        }
        let parent_columns = column_list(&mut tokens)?;
        let mut key = ForeignKey {
            columns,
            parent,
            parent_columns,
            on_delete: Action::Nothing,
            on_update: Action::Nothing,
        };
        while tokens.eat("ON") {
            let action = if tokens.next()?.is("DELETE") { &mut key.on_delete } else { &mut key.on_update };
            *action = match tokens.next()? {
                word if word.is("CASCADE") => Action::Cascade,
                word if word.is("SET") => Action::Set,
                _ => Action::Nothing,
            };
            tokens.eat("NULL DEFAULT ACTION");
        }
        keys.push(key);
    }
    Some(keys)
}

fn column_list(tokens: &mut Lexer<'_>) -> Option<Vec<String>> {
    tokens.find(|&token| token == Token::Mark(b'('))?;
    let names = tokens.take_while(|&token| token != Token::Mark(b')')).filter_map(Token::name);
    Some(names.map(|name| name.to_lowercase()).collect())
}
