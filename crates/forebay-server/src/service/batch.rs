//! Operations on many keys, which may be of different caches.

use std::collections::BTreeMap;

use forebay::{Answer, Error, MAX_LOAD_KEYS};
use forebay_sql::Json;
use futures_util::future::try_join_all;

use super::Served;

/// The most keys in one request.
pub(crate) const MAX_BATCH_KEYS: usize = 100_000;
/// A long request is read in parts of this size, so that it cannot fill the origin's queue alone.
pub(crate) const KEYS_AT_ONCE: usize = 1024;
/// The most bytes of rows that one request may hold in memory. A single row may be of any size.
const MAX_REPLY_BYTES: usize = 128 << 20;

/// Reads `keys`, and gives their answers in order. It fails whole.
pub(crate) async fn read_many(keys: &[(&Served, String)]) -> Result<Vec<Answer<Json>>, Error> {
    if let [(cache, key)] = keys {
        return Ok(vec![cache.read(key).await?]);
    }
    let (mut answers, mut bytes) = (Vec::with_capacity(keys.len()), 0_usize);
    while answers.len() < keys.len() {
        // Large rows are read fewer at a time, so that little more than the limit is ever held.
        let size = bytes
            .checked_div(answers.len())
            .map_or(MAX_LOAD_KEYS, |each: usize| MAX_REPLY_BYTES / 4 / each.max(1));
        let part = &keys[answers.len()..keys.len().min(answers.len() + size.clamp(1, KEYS_AT_ONCE))];
        let reads = by_cache(part).map(|(served, places)| async move {
            let keys: Vec<&str> = places.iter().map(|place| part[*place].1.as_str()).collect();
            served.cache.read_many(keys).await.map(|answers| places.into_iter().zip(answers))
        });
        let mut placed: Vec<_> = try_join_all(reads).await?.into_iter().flatten().collect();
        placed.sort_by_key(|(place, _)| *place);
        for (_, answer) in placed {
            bytes += answer.value.as_deref().map_or(0, |row| row.as_ref().len());
            answers.push(answer);
        }
        check_reply_size(keys.len(), bytes)?;
    }
    Ok(answers)
}

/// Drops `keys` from every tier of every node.
pub(crate) async fn invalidate_many(keys: &[(&Served, String)]) -> Result<(), Error> {
    let invalidations = by_cache(keys).map(|(served, places)| {
        served.cache.invalidate_many(places.iter().map(|place| keys[*place].1.as_str()).collect::<Vec<_>>())
    });
    try_join_all(invalidations).await.map(drop)
}

pub(crate) fn check_reply_size(items: usize, bytes: usize) -> Result<(), Error> {
    if items > 1 && bytes > MAX_REPLY_BYTES {
        return Err(Error::invalid(format!(
            "the reply would pass {} MiB: ask for less",
            MAX_REPLY_BYTES >> 20
        )));
    }
    Ok(())
}

/// Each cache of `keys`, with the places of its keys.
fn by_cache<'s>(keys: &[(&'s Served, String)]) -> impl Iterator<Item = (&'s Served, Vec<usize>)> + use<'s> {
    let mut groups = BTreeMap::new();
    for (place, (served, _)) in keys.iter().enumerate() {
        groups.entry(served.name()).or_insert((*served, Vec::new())).1.push(place);
    }
    groups.into_values()
}
