//! A column, of a table or of a result.

/// A column of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// Its name.
    pub name: String,
    /// The family of its type.
    pub kind: ColumnType,
    /// Its type as declared, such as `smallint unsigned`.
    pub declared: String,
    /// Whether it is a number with no sign.
    pub unsigned: bool,
    /// The most characters, bytes, bits or digits that it holds.
    pub length: u64,
    /// The digits after the point, of a decimal or of seconds.
    pub scale: u32,
    /// The character set of text.
    pub charset: Option<String>,
    /// The collation of text. It is not known on SQLite.
    pub collation: Option<String>,
    /// Whether it may be null.
    pub nullable: bool,
    /// Whether it is computed from other columns.
    pub generated: bool,
    /// Whether `SELECT *` leaves it out.
    pub invisible: bool,
}

/// A family of column types that are rendered and compared alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColumnType {
    /// `TINYINT` to `BIGINT`.
    Integer,
    /// `BIT(n)`.
    Bit,
    /// `YEAR`.
    Year,
    /// `DECIMAL`.
    Decimal,
    /// `FLOAT` and `DOUBLE`.
    Float,
    /// `CHAR` and `VARCHAR`.
    Char,
    /// `TINYTEXT` to `LONGTEXT`, which includes MariaDB's `JSON`.
    Text,
    /// `ENUM`.
    Enum,
    /// `SET`.
    Set,
    /// `BINARY(n)`, which pads with zero bytes.
    Binary,
    /// `VARBINARY`.
    VarBinary,
    /// `TINYBLOB` to `LONGBLOB`.
    Blob,
    /// `DATE`.
    Date,
    /// `DATETIME`.
    DateTime,
    /// `TIMESTAMP`.
    Timestamp,
    /// `TIME`.
    Time,
    /// MySQL's `JSON`.
    Json,
    /// MariaDB's `UUID`.
    Uuid,
    /// Any other, such as `GEOMETRY`.
    Other,
}

impl Column {
    pub(crate) fn new(name: &str, kind: ColumnType) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            declared: format!("{kind:?}").to_lowercase(),
            unsigned: false,
            length: 0,
            scale: 0,
            charset: None,
            collation: None,
            nullable: true,
            generated: false,
            invisible: false,
        }
    }
}
