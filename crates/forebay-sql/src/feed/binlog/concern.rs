//! Which changes to a table matter to a watch, directly or because they cascade to a table that does.

use std::collections::BTreeSet;

use super::definition::{Action, ForeignKey, Table};
use super::rows::Take;
use super::spelling::Speller;
use super::table_map::Storage;
use crate::column::ColumnType;
use crate::feed::Interest;

/// Column names are in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Concern {
    pub watch: usize,
    /// Whether the watch reads this table itself. If not, inserts and `TRUNCATE` do not matter.
    pub is_direct: bool,
    deletes: bool,
    /// The columns whose updates matter. With none, all do.
    updates: Option<BTreeSet<String>>,
    /// The columns that hold the watch's key.
    key: Option<Vec<String>>,
}

impl Concern {
    pub(super) fn direct(watch: usize, interest: &Interest) -> Self {
        let lower = |names: &Vec<String>| names.iter().map(|name| name.to_lowercase()).collect::<Vec<_>>();
        let key = interest.key.as_ref().map(lower);
        let updates = interest
            .columns
            .as_ref()
            .map(|columns| lower(columns).into_iter().chain(key.iter().flatten().cloned()).collect());
        Self { watch, is_direct: true, deletes: true, updates, key }
    }

    /// Any update or delete clears the watch.
    pub(super) fn any_cascade(watch: usize) -> Self {
        Self { watch, is_direct: false, deletes: true, updates: None, key: None }
    }

    /// The columns of `table` whose updates matter, or `None` for all. A generated column may follow any other.
    fn updated_columns(&self, table: &Table) -> Option<Vec<usize>> {
        let index =
            |name: &String| table.column(name).filter(|(_, column)| !column.generated).map(|found| found.0);
        self.updates.as_ref()?.iter().map(index).collect()
    }

    /// What matters in the parent of `table`, if any change there can cascade to what matters here.
    pub(super) fn through(&self, table: &Table, link: &ForeignKey) -> Option<Self> {
        let linked = |index: &usize| link.columns.contains(&table.columns[*index].name.to_lowercase());
        let link_matters = self.updated_columns(table).is_none_or(|columns| columns.iter().any(linked));
        let deletes = match link.on_delete {
            Action::Cascade => self.deletes,
            Action::Set => link_matters,
            Action::Nothing => false,
        };
        let updates = link_matters && link.on_update != Action::Nothing;
        // If the link holds the whole key, the parent's row names it. Only integers are stored alike in both tables.
        // A rule is told of the NULL that SET leaves, which no parent holds.
        let in_parent = |name: &String| {
            let index = link.columns.iter().position(|column| column == name)?;
            table.column(name).filter(|(_, column)| column.kind == ColumnType::Integer)?;
            link.parent_columns.get(index).cloned()
        };
        let sets = link.on_delete == Action::Set || link.on_update == Action::Set;
        (deletes || updates).then(|| Self {
            watch: self.watch,
            is_direct: false,
            deletes,
            updates: Some(link.parent_columns.iter().filter(|_| updates).cloned().collect()),
            key: self.key.as_ref().filter(|_| !sets).and_then(|key| key.iter().map(in_parent).collect()),
        })
    }

    pub(super) fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// What to take from rows stored as `columns`. Without a `table` that matches them, whatever may matter clears.
    pub(super) fn take(&self, table: Option<&Table>, columns: &[Storage]) -> Take {
        let key = table.zip(self.key.as_ref()).and_then(|(table, key)| {
            let part = |name: &String| {
                let (index, column) = table.column(name)?;
                Some((index, Speller::of(column, *columns.get(index)?)?))
            };
            key.iter().map(part).collect()
        });
        let updates = table.and_then(|table| self.updated_columns(table));
        let updates = updates.unwrap_or_else(|| (0..columns.len()).collect());
        Take { watch: self.watch, inserts: self.is_direct, deletes: self.deletes, updates, key }
    }
}
