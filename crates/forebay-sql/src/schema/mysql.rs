//! Reads MySQL's and MariaDB's `information_schema`.

use forebay::Error;

use super::{TableInfo, unique_keys};
use crate::Database;
use crate::column::{Column, ColumnType};
use crate::driver::ResultSet;
use crate::value::Value;

pub(super) const TABLE_NAMES: &str =
    "SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? ORDER BY TABLE_NAME";
pub(super) const STORED_FUNCTIONS: &str = "SELECT ROUTINE_NAME FROM information_schema.ROUTINES \
    WHERE ROUTINE_SCHEMA = ? AND ROUTINE_TYPE = 'FUNCTION'";

/// Each lookup names one table by equality: with anything else MariaDB opens every table on the server.
const OF_TABLE: &str = "WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";

pub(super) async fn table(database: &Database, schema: &str, name: &str) -> Result<Option<TableInfo>, Error> {
    let read = async |columns: &str, from: &str, rest: &str| {
        let sql = format!("SELECT {columns} FROM information_schema.{from} {OF_TABLE} {rest}");
        database.select(&sql, vec![schema.into(), name.into()]).await
    };
    let found = read("TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, ENGINE", "TABLES", "").await?;
    let Some([schema, name, kind, engine]) = found.rows().next() else { return Ok(None) };
    let columns = read(COLUMN, "COLUMNS", "ORDER BY ORDINAL_POSITION").await?;
    let keys = "AND NON_UNIQUE = 0 ORDER BY 2 DESC, INDEX_NAME, SEQ_IN_INDEX";
    let keys = read("INDEX_NAME, INDEX_NAME = 'PRIMARY', COLUMN_NAME", "STATISTICS", keys).await?;
    let view = if kind.text() == "VIEW" {
        Some(read("VIEW_DEFINITION", "VIEWS", "").await?.rows().map(|row| row[0].text()).collect())
    } else {
        None
    };
    Ok(Some(TableInfo {
        schema: schema.text().to_owned(),
        name: name.text().to_owned(),
        columns: columns.rows().map(column).collect(),
        unique_keys: unique_keys(keys.rows()),
        view,
        engine: engine.text().to_owned(),
    }))
}

const COLUMN: &str = "COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_MAXIMUM_LENGTH, NUMERIC_PRECISION, \
    NUMERIC_SCALE, DATETIME_PRECISION, CHARACTER_SET_NAME, COLLATION_NAME, IS_NULLABLE, EXTRA";

fn column(row: &[Value]) -> Column {
    let optional = |value: &Value| Some(value.text().to_owned()).filter(|text| !text.is_empty());
    let kind = kind(row[1].text());
    let extra = row[10].text();
    Column {
        declared: row[2].text().to_owned(),
        unsigned: row[4] != Value::Null && row[2].text().contains("unsigned"),
        length: row[3].count().max(row[4].count()),
        scale: row[5].count().max(row[6].count()) as u32,
        charset: optional(&row[7]),
        collation: optional(&row[8]),
        nullable: row[9].text() == "YES",
        generated: extra.contains("VIRTUAL GENERATED") || extra.contains("STORED GENERATED"),
        invisible: extra.contains("INVISIBLE"),
        ..Column::new(row[0].text(), kind)
    }
}

fn kind(data_type: &str) -> ColumnType {
    match data_type {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => ColumnType::Integer,
        "bit" => ColumnType::Bit,
        "year" => ColumnType::Year,
        "decimal" => ColumnType::Decimal,
        "float" | "double" => ColumnType::Float,
        "char" | "varchar" => ColumnType::Char,
        "tinytext" | "text" | "mediumtext" | "longtext" => ColumnType::Text,
        "enum" => ColumnType::Enum,
        "set" => ColumnType::Set,
        "binary" => ColumnType::Binary,
        "varbinary" => ColumnType::VarBinary,
        "tinyblob" | "blob" | "mediumblob" | "longblob" => ColumnType::Blob,
        "date" => ColumnType::Date,
        "datetime" => ColumnType::DateTime,
        "timestamp" => ColumnType::Timestamp,
        "time" => ColumnType::Time,
        "json" => ColumnType::Json,
        "uuid" => ColumnType::Uuid,
        _ => ColumnType::Other,
    }
}

pub(super) async fn definitions(
    database: &Database,
    tables: &[(String, String)],
) -> Result<ResultSet, Error> {
    let of_one = format!(
        ", (SELECT GROUP_CONCAT(COLUMN_NAME, ' ', COLUMN_TYPE, ' ', IFNULL(COLLATION_NAME, ''), ' ', COLUMN_KEY, \
         ' ', IS_NULLABLE, ' ', IFNULL(EXTRA, '') ORDER BY ORDINAL_POSITION) FROM information_schema.COLUMNS {OF_TABLE}), \
         (SELECT MAX(VIEW_DEFINITION) FROM information_schema.VIEWS {OF_TABLE})"
    );
    let params = tables.iter().flat_map(|(schema, name)| [schema, name, schema, name]);
    let sql = format!("SELECT VERSION(){}", of_one.repeat(tables.len()));
    database.select(&sql, params.map(|name| name.as_str().into()).collect()).await
}
