//! Lays pending changes over a stored row, where the schema shows what the database will make of them.
//!
//! That leaves out values that are converted as they are stored, defaults, generated columns, columns of a unique
//! key, and columns that the cache's `where` looks at. Triggers and `ON UPDATE` show once the change is applied.

use forebay::Document;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cell::Members;
use super::change::{Action, Cells, Change, Table};
use crate::schema::same_name;

/// Each column's name, and its value in JSON.
type Row = Vec<(String, String)>;

/// The outer `None` says that only the database can tell.
pub(super) fn foresee<V>(table: Table<'_>, stored: Option<&V>, changes: &[Change]) -> Option<Option<V>>
where
    V: Serialize + DeserializeOwned + PartialEq,
{
    if table.target.table.columns.iter().any(|column| column.generated) {
        return None;
    }
    let mut row = match stored {
        Some(stored) => Some(take_apart(stored)?),
        None => None,
    };
    for change in changes {
        match (&change.action, &mut row) {
            (Action::Delete, _) => row = None,
            (Action::Put(cells), None) => row = Some(insert(table, change, cells)?),
            (Action::Update(_) | Action::Add(_), None) => {}
            (Action::Put(cells) | Action::Update(cells), Some(row)) => {
                for (place, value) in cells {
                    *field(table, row, *place)? = table.slot(*place).shown(value)?;
                }
            }
            (Action::Add(amounts), Some(row)) => {
                for &(place, amount) in amounts {
                    let json = field(table, row, place)?;
                    let sum =
                        if json == "null" { 0 } else { json.parse::<i128>().ok()? } + i128::from(amount);
                    *json = table.slot(place).range().contains(&sum).then(|| sum.to_string())?;
                }
            }
        }
    }
    row.map_or(Some(None), |row| put_together(&row).map(Some))
}

/// `None` unless the value comes back whole from its JSON.
fn take_apart<V: Serialize + DeserializeOwned + PartialEq>(value: &V) -> Option<Row> {
    let document = Document::new(value).ok()?;
    let Members(members) = document.parse().ok()?;
    let row = members.into_iter().map(|(name, json)| (name, json.get().to_owned())).collect();
    (put_together::<V>(&row)? == *value).then_some(row)
}

fn put_together<V: DeserializeOwned>(row: &Row) -> Option<V> {
    let members = row.iter().map(|(name, json)| format!("{}:{json}", serde_json::Value::from(name.as_str())));
    serde_json::from_str(&format!("{{{}}}", members.collect::<Vec<_>>().join(","))).ok()
}

fn field<'a>(table: Table<'_>, row: &'a mut Row, place: usize) -> Option<&'a mut String> {
    let name = table.name(place);
    let filters = |filter: &String| filter.to_lowercase().contains(&name.to_lowercase().replace('`', "``"));
    if table.is_contested(place) || table.target.filter.as_ref().is_some_and(filters) {
        return None;
    }
    row.iter_mut().find(|field| same_name(&field.0, name)).map(|field| &mut field.1)
}

fn insert(table: Table<'_>, change: &Change, cells: &Cells) -> Option<Row> {
    let target = table.target;
    let whole = cells.len() + target.key.len() == target.table.columns.len();
    if !whole || target.filter.is_some() || cells.iter().any(|cell| table.is_contested(cell.0)) {
        return None;
    }
    let given =
        || target.key.iter().zip(&change.key).chain(cells.iter().map(|(place, value)| (place, value)));
    let field = |place: &usize| {
        let (_, value) = given().find(|cell| cell.0 == place)?;
        Some((table.name(*place).to_owned(), table.slot(*place).shown(value)?))
    };
    target.shown.iter().map(field).collect()
}
