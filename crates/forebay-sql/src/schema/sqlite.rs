//! Reads SQLite's catalogue.

use forebay::Error;

use super::{TableInfo, unique_keys};
use crate::Database;
use crate::column::{Column, ColumnType};

pub(super) const TABLE_NAMES: &str = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY name";
pub(super) const SCHEMA_VERSION: &str = "SELECT schema_version FROM pragma_schema_version";

const TABLE: &str = "SELECT name, type, sql, rootpage FROM sqlite_schema WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE";
const COLUMNS: &str = "SELECT name, type, `notnull` OR pk, hidden FROM pragma_table_xinfo(?) ORDER BY cid";
const UNIQUE_KEYS: &str = "SELECT '', 1, name, pk FROM pragma_table_xinfo(?1) WHERE pk > 0 UNION ALL \
    SELECT i.name, 0, c.name, c.seqno FROM pragma_index_list(?1) i, pragma_index_info(i.name) c \
    WHERE i.`unique` AND NOT i.partial AND i.origin <> 'pk' ORDER BY 1, 4";

pub(super) async fn table(database: &Database, name: &str) -> Result<Option<TableInfo>, Error> {
    let read = async |sql| database.select(sql, vec![name.into()]).await;
    let found = read(TABLE).await?;
    let Some([name, kind, sql, root_page]) = found.rows().next() else { return Ok(None) };
    let is_view = kind.text() == "view";
    let columns = read(COLUMNS).await?;
    let columns = columns.rows().map(|row| Column {
        nullable: row[2].count() == 0,
        invisible: row[3].count() == 1,
        generated: row[3].count() > 1,
        ..Column::declared(row[0].text(), row[1].text())
    });
    Ok(Some(TableInfo {
        schema: database.schema().to_owned(),
        name: name.text().to_owned(),
        columns: columns.collect(),
        unique_keys: unique_keys(read(UNIQUE_KEYS).await?.rows()),
        view: is_view.then(|| sql.text().to_owned()),
        engine: if !is_view && root_page.count() == 0 { "virtual" } else { "" }.to_owned(),
    }))
}

impl Column {
    /// A column of SQLite, where any words can be a type. The first rules are SQLite's own for affinity.
    pub(crate) fn declared(name: &str, declared: &str) -> Self {
        let words = declared.to_ascii_lowercase();
        let rules = [
            ("int", ColumnType::Integer),
            ("char", ColumnType::Char),
            ("clob", ColumnType::Char),
            ("text", ColumnType::Char),
            ("blob", ColumnType::VarBinary),
            ("real", ColumnType::Float),
            ("floa", ColumnType::Float),
            ("doub", ColumnType::Float),
            ("binary", ColumnType::VarBinary),
            ("bool", ColumnType::Integer),
            ("decimal", ColumnType::Decimal),
            ("datetime", ColumnType::DateTime),
            ("timestamp", ColumnType::Timestamp),
            ("date", ColumnType::Date),
            ("uuid", ColumnType::Char),
        ];
        let kind =
            rules.iter().find(|(word, _)| words.contains(word)).map_or(ColumnType::Other, |rule| rule.1);
        let scale =
            words.split_once(',').and_then(|(_, scale)| scale.trim_matches([' ', ')']).parse::<u8>().ok());
        Self { declared: words, scale: scale.unwrap_or(0).into(), ..Self::new(name, kind) }
    }
}
