//! Loads a batch of keys with one statement, and gives each row to the keys that have its name.

use foldhash::HashMap;
use forebay::{Error, ErrorKind, Loaded, MAX_LOAD_KEYS, Name};
use serde::de::DeserializeOwned;

use super::MAX_LIST_ROWS;
use super::plan::Plan;
use crate::driver::{ResultSet, padded};
use crate::naming::Resolved;
use crate::value::{Value, decode_list, decode_row, spell_key};

/// The most parts in the union that loads lists with a `limit`. Each costs memory in the server.
const MAX_UNION_KEYS: usize = 64;
/// Enough to single out four bad keys in a full batch. With more, the query itself is at fault.
const MAX_REFUSALS: usize = 36;

impl Plan {
    /// Fails with [`ErrorKind::Config`](forebay::ErrorKind::Config) if the schema is no longer the one planned for.
    pub(super) async fn load<V: DeserializeOwned>(
        &self,
        spellings: &[&str],
    ) -> Result<Vec<Loaded<V>>, Error> {
        let resolved = self.keys.resolve(spellings).await?;
        let mut places =
            HashMap::<&Name, usize>::with_capacity_and_hasher(spellings.len(), Default::default());
        let mut distinct = Vec::with_capacity(spellings.len());
        for (spelling, key) in spellings.iter().zip(&resolved) {
            if let Ok(Resolved { name, possible: true }) = key {
                places.entry(name).or_insert_with(|| {
                    distinct.push(*spelling);
                    distinct.len() - 1
                });
            }
        }
        let (results, failed) = self.fetch(&distinct).await?;
        let mut lists = vec![Vec::new(); distinct.len()];
        for (keys, result) in &results {
            for (row, name) in result.rows().zip(self.names_of_rows(result).await?) {
                // The database may also return a row for a key of another statement, or for none.
                if let Some(&place) =
                    name.and_then(|name| places.get(&name)).filter(|place| keys.contains(place))
                {
                    lists[place].push(row);
                }
            }
        }
        let outcome = |(spelling, key): (&&str, &Result<Resolved, Error>)| {
            let rows = match places.get(&key.as_ref().map_err(Error::clone)?.name) {
                Some(place) if failed.contains_key(place) => {
                    return Err(Error::origin(format!("the key {spelling:?} {}", failed[place])));
                }
                Some(&place) => lists[place].as_slice(),
                None => &[],
            };
            self.decode(spelling, rows)
        };
        Ok(spellings
            .iter()
            .zip(&resolved)
            .map(|key| outcome(key).map_or_else(Loaded::Failed, Loaded::from))
            .collect())
    }

    /// Returns each statement's result with the range of `keys` that it is for, and why each key failed that did.
    /// A batch that fails for the sake of some key is halved until that key is alone.
    async fn fetch(&self, keys: &[&str]) -> Result<(Vec<(Keys, ResultSet)>, HashMap<usize, String>), Error> {
        let at_once =
            self.limit.map_or(MAX_LOAD_KEYS, |limit| (MAX_LIST_ROWS / limit).clamp(1, MAX_UNION_KEYS));
        let mut pending: Vec<Keys> =
            (0..keys.len()).step_by(at_once).map(|at| at..keys.len().min(at + at_once)).collect();
        let (mut results, mut failed, mut refusals) = (Vec::new(), HashMap::default(), 0);
        while let Some(range) = pending.pop() {
            let why = match self.select(&keys[range.clone()]).await {
                Ok(result) if result.rows().len() <= MAX_LIST_ROWS => {
                    results.push((range, result));
                    continue;
                }
                Ok(_) => format!("has more than {MAX_LIST_ROWS} rows: set a `limit`"),
                Err(cause) if cause.kind() != ErrorKind::Refused => return Err(cause),
                Err(cause) if refusals == MAX_REFUSALS => return Err(Error::origin(cause)),
                Err(cause) => {
                    refusals += 1;
                    format!("cannot be loaded: {cause}")
                }
            };
            if range.len() == 1 {
                failed.insert(range.start, why);
            } else {
                let middle = range.start + range.len() / 2;
                pending.extend([range.start..middle, middle..range.end]);
            }
        }
        Ok((results, failed))
    }

    async fn select(&self, keys: &[&str]) -> Result<ResultSet, Error> {
        let (count, width) = (padded(keys.len()), self.key_at.len());
        let mut params = Vec::with_capacity(count * width);
        keys.iter().try_for_each(|key| self.keys.bind(key, &mut params))?;
        let (sql, params) = if let Some(limit) = self.limit {
            params.resize(count * width, Value::Null);
            (self.template.first_of_each(count, limit), repeat_each(params, width, self.template.holes()))
        } else {
            (keys.len()..count).for_each(|_| params.extend_from_within(..width));
            (
                self.template.batch(count, MAX_LIST_ROWS + 1),
                repeat_each(params, count * width, self.template.holes()),
            )
        };
        let result = self.database.select(&sql, params).await?;
        if result.rows().len() > 0 && result.names != self.names {
            return Err(Error::config("the columns changed while they were being read"));
        }
        Ok(result)
    }

    async fn names_of_rows(
        &self,
        result: &ResultSet,
    ) -> Result<impl Iterator<Item = Option<Name>> + use<>, Error> {
        let spelled: Vec<_> =
            result.rows().map(|row| spell_key(self.key_at.iter().map(|&at| &row[at]))).collect();
        let spellings: Vec<_> = spelled.iter().flatten().map(String::as_str).collect();
        let mut resolved = self.keys.resolve(&spellings).await?.into_iter();
        Ok(spelled.into_iter().map(move |key| Some(key.and_then(|_| resolved.next())?.ok()?.name)))
    }

    fn decode<V: DeserializeOwned>(&self, key: &str, rows: &[&[Value]]) -> Result<Option<V>, Error> {
        let decoded = match rows {
            _ if self.many => decode_list(&self.fields, rows),
            [] => return Ok(None),
            [row] => decode_row(&self.fields, row),
            _ => {
                return Err(Error::origin(format!(
                    "the key {key:?} has {} rows: set `many`, or use a key that is unique",
                    rows.len()
                )));
            }
        };
        let wanted = std::any::type_name::<V>();
        decoded
            .map(Some)
            .map_err(|cause| Error::origin(format!("the key {key:?} does not load as {wanted}: {cause}")))
    }
}

/// Repeats each run of `length` values.
fn repeat_each(params: Vec<Value>, length: usize, times: usize) -> Vec<Value> {
    if times <= 1 {
        return params;
    }
    params.chunks(length).flat_map(|run| std::iter::repeat_n(run, times).flatten().cloned()).collect()
}

/// Some of a batch's distinct keys.
type Keys = std::ops::Range<usize>;
