//! The table that a source of single rows reads, as a sink needs to know it.

use forebay::Error;

use super::definition::Definition;
use crate::query::Syntax;
use crate::schema::TableInfo;

pub(crate) struct Target {
    pub(crate) table: TableInfo,
    /// Places among the table's columns: those of the key, and those of a cached row, each in order.
    pub(crate) key: Vec<usize>,
    pub(crate) shown: Vec<usize>,
    pub(crate) filter: Option<String>,
}

impl Target {
    pub(super) fn new(
        syntax: Syntax,
        definition: &Definition,
        table: TableInfo,
        shown: &[String],
    ) -> Result<Self, Error> {
        let places = |names: &[String]| names.iter().map(|name| table.place(name)).collect::<Result<_, _>>();
        let filter = definition.filter.as_ref().map(|filter| syntax.condition(filter)).transpose()?;
        Ok(Self {
            key: places(&definition.key)?,
            shown: places(shown)?,
            filter: filter.map(|filter| filter.to_string()),
            table,
        })
    }
}
