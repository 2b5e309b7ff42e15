//! A write, checked against the schema: names have become places among the columns, and JSON has become values.

use forebay::{Document, Error, ErrorKind, Write, join_key, split_key};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::cell::{Members, Slot};
use crate::naming::Keys;
use crate::rows::Target;
use crate::schema::{list, same_name};
use crate::value::{Fields, Value, decode_row};

/// A value for each of some columns, in the table's order.
pub(super) type Cells<T = Value> = Vec<(usize, T)>;

#[derive(Clone)]
pub(super) enum Action {
    Put(Cells),
    Update(Cells),
    Delete,
    Add(Cells<i64>),
}

#[derive(Clone)]
pub(super) struct Change {
    /// The value of each column of the key.
    pub(super) key: Vec<Value>,
    pub(super) action: Action,
}

/// A table under the schema of the moment.
#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    pub(super) target: &'a Target,
    pub(super) keys: &'a Keys,
    pub(super) counters: &'a [String],
    pub(super) sqlite: bool,
}

impl<'a> Table<'a> {
    pub(super) fn slot(self, place: usize) -> Slot<'a> {
        Slot { column: &self.target.table.columns[place], sqlite: self.sqlite }
    }

    pub(super) fn name(self, place: usize) -> &'a str {
        &self.slot(place).column.name
    }

    /// Whether what a column is set to can get another row's write refused, or be refused for another row.
    pub(super) fn is_contested(self, place: usize) -> bool {
        let mut unique = self.target.table.unique_keys.iter().flat_map(|key| &key.columns);
        unique.any(|column| column == self.name(place))
    }

    /// Only what a cache shows can be written through it.
    pub(super) fn place(self, name: &str) -> Result<usize, Error> {
        let Target { shown, key, .. } = self.target;
        shown.iter().chain(key).copied().find(|&place| same_name(self.name(place), name)).ok_or_else(|| {
            let (name, known) = (excerpt(name), list(shown.iter().map(|&place| self.name(place))));
            Error::invalid(format!("there is no column {name:?}: this cache has {known}"))
        })
    }

    pub(super) async fn change<V: Serialize + DeserializeOwned>(
        self,
        key: &str,
        write: &Write,
    ) -> Result<Change, Error> {
        let (action, key_in_body) = match write {
            Write::Delete => (Action::Delete, None),
            Write::Increment(amounts) => (Action::Add(self.amounts(amounts)?), None),
            Write::Put(row) => {
                let mut cells = self.cells(row, Some(reads_back::<V>))?;
                // They are ignored, so that a row which was read can be put back.
                cells.retain(|(place, _)| {
                    !self.slot(*place).column.generated || self.target.key.contains(place)
                });
                let key = self.take_key(key, &mut cells).await?;
                (Action::Put(cells), key)
            }
            Write::Update(fields) => {
                let mut cells = self.cells(fields, None)?;
                self.take_key(key, &mut cells).await?;
                if let Some(&(place, _)) = cells.iter().find(|(place, _)| self.slot(*place).column.generated)
                {
                    return Err(Error::invalid(format!("the column {:?} is generated", self.name(place))));
                }
                if cells.is_empty() {
                    return Err(Error::invalid("an update needs at least one column besides the key"));
                }
                (Action::Update(cells), None)
            }
        };
        let mut values = Vec::with_capacity(self.target.key.len());
        self.keys.bind(key_in_body.as_deref().unwrap_or(key), &mut values)?;
        Ok(Change { key: values, action })
    }

    fn amounts(self, amounts: &[(String, i64)]) -> Result<Cells<i64>, Error> {
        if amounts.is_empty() {
            return Err(Error::invalid("an increment needs at least one column"));
        }
        let amount = |(name, amount): &(String, i64)| {
            if !self.counters.iter().any(|counter| same_name(counter, name)) {
                let (name, counters) = (excerpt(name), list(self.counters));
                let message = format!(
                    "the column {name:?} is not a counter: list it in `counters`, which has {counters}"
                );
                return Err(Error::invalid(message));
            }
            Ok((self.place(name)?, *amount))
        };
        self.in_order(amounts.iter().map(amount).collect::<Result<_, _>>()?)
    }

    fn cells(self, document: &Document, reads_back: Option<ReadsBack>) -> Result<Cells, Error> {
        let Members(members) = document.parse()?;
        let placed = members.iter().map(|(name, json)| Ok((self.place(name)?, *json)));
        let placed: Cells<&RawValue> = placed.collect::<Result<_, Error>>()?;
        self.in_order(placed.clone())?;
        let verbatim: Vec<_> = placed.iter().map(|&(place, json)| self.slot(place).verbatim(json)).collect();
        let values = |verbatim: &[Option<Value>]| -> Result<Vec<Value>, Error> {
            let value = |(at, &(place, json)): (usize, &(usize, &RawValue))| {
                verbatim.get(at).cloned().flatten().map_or_else(|| self.slot(place).value(json), Ok)
            };
            placed.iter().enumerate().map(value).collect()
        };
        let as_loaded = reads_back.filter(|_| verbatim.iter().any(Option::is_some)).and_then(|reads_back| {
            values(&verbatim).ok().filter(|values| reads_back(&members, values, &verbatim) == Some(true))
        });
        let values = as_loaded.map_or_else(|| values(&[]), Ok)?;
        self.in_order(placed.iter().map(|cell| cell.0).zip(values).collect())
    }

    fn in_order<T>(self, mut cells: Cells<T>) -> Result<Cells<T>, Error> {
        cells.sort_by_key(|cell| cell.0);
        match cells.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => {
                Err(Error::invalid(format!("the column {:?} is given twice", self.name(pair[0].0))))
            }
            None => Ok(cells),
        }
    }

    /// Takes the key's columns out of `cells`. They must agree with `key`; returns their spelling if it is another.
    async fn take_key(self, key: &str, cells: &mut Cells) -> Result<Option<String>, Error> {
        let mut parts: Vec<String> = split_key(key, self.target.key.len())?.map(String::from).collect();
        for (part, place) in parts.iter_mut().zip(&self.target.key) {
            if let Some(at) = cells.iter().position(|cell| cell.0 == *place) {
                let value = cells.remove(at).1;
                let null =
                    || Error::invalid(format!("the key's column {:?} cannot be null", self.name(*place)));
                *part = value.spell().ok_or_else(null)?.into();
            }
        }
        let spelled = join_key(&parts);
        if spelled == key {
            return Ok(None);
        }
        match self.keys.resolve(&[key, &spelled]).await?.as_slice() {
            [Ok(one), Ok(other)] if one.name == other.name => Ok(Some(spelled)),
            _ => Err(Error::invalid(format!(
                "the row's key is {:?}, and it was written to the key {:?}: make them agree, or leave the key out \
                 of the row",
                excerpt(&spelled),
                excerpt(key)
            ))),
        }
    }
}

type ReadsBack = fn(&[(String, &RawValue)], &[Value], &[Option<Value>]) -> Option<bool>;

/// Whether a row of `values` loads as a `V` that has the same strings as `members`, wherever `verbatim` has a value.
fn reads_back<V: Serialize + DeserializeOwned>(
    members: &[(String, &RawValue)],
    values: &[Value],
    verbatim: &[Option<Value>],
) -> Option<bool> {
    let fields = Fields::new(members.iter().map(|member| member.0.clone()).collect());
    let loaded = serde_json::to_value(decode_row::<V>(&fields, values).ok()?).ok()?;
    let mut doubtful = members.iter().zip(verbatim).filter(|(_, verbatim)| verbatim.is_some());
    Some(doubtful.all(|((name, json), _)| {
        serde_json::from_str::<String>(json.get()).ok().as_deref() == loaded[name].as_str()
    }))
}

pub(super) fn no_row() -> Error {
    Error::new(ErrorKind::Refused, "the write was refused: there is no row with this key")
}

fn excerpt(text: &str) -> String {
    text.chars().take(64).collect()
}
