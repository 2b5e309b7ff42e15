//! Operations on many keys, which may be of different caches.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::ops::ControlFlow;
use std::sync::Arc;

use forebay::{Answer, Error};
use forebay_sql::Json;
use futures_util::future::try_join_all;

use super::{Served, Service, size_of_rows};
use crate::budget::Budget;

/// The most keys in one request.
pub(crate) const MAX_BATCH_KEYS: usize = 100_000;
/// A long request is read in parts of this size, so that it cannot fill the origin's queue alone.
pub(crate) const KEYS_AT_ONCE: usize = 1024;
/// The most bytes of rows that one request may hold in memory. A single row may be of any size.
const MAX_REPLY_BYTES: usize = 128 << 20;

impl Service {
    /// Shows `look` the cache and key of each `cache:key`, and what memory has for it. It stops at a bad key,
    /// and when `look` breaks.
    #[inline]
    pub(crate) fn peek_many<'s, 'k>(
        &'s self,
        mut texts: impl Iterator<Item = &'k [u8]>,
        mut look: impl FnMut(&'s Served, &'k str, Option<Option<&Json>>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut next = texts.next();
        while let Some(text) = next {
            let (served, key) = self.locate(text)?;
            // The keys that follow with the same prefix need no search for their cache.
            let prefix = &text[..text.len() - key.len()];
            let alike = std::iter::from_fn(|| {
                next = texts.next();
                str::from_utf8(next?.strip_prefix(prefix)?).ok().filter(|_| !served.keyless)
            });
            let keys = std::iter::once(key).chain(alike);
            if served.cache.peek_many(keys, prefetch, |key, row| look(served, key, row)).is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// Reads a byte of each cache line at the start of a row. The processor finds the rest of a long one by itself.
#[inline]
fn prefetch(row: &Json) {
    let row = row.as_ref();
    let start = &row[..row.len().min(512)];
    black_box(start.iter().step_by(64).chain(start.last()).fold(0, |all, byte| all ^ byte));
}

/// Reads `keys`, and gives their answers in order. It fails whole.
///
/// Several rows count against `budget` while they are read. Counting a single row, and what is kept, is the caller's.
pub(crate) async fn read_many(
    keys: &[(&Served, String)],
    budget: &Arc<Budget>,
) -> Result<Vec<Answer<Json>>, Error> {
    if let [(cache, key)] = keys {
        return Ok(vec![cache.read(key).await?]);
    }
    let (mut answers, mut bytes, mut share) = (Vec::with_capacity(keys.len()), 0, budget.share());
    while answers.len() < keys.len() {
        let (part, expected) = first_part(&keys[answers.len()..], budget.stride());
        share.try_hold(bytes + expected)?;
        let reads = by_cache(part).map(|(served, places)| async move {
            let keys: Vec<&str> = places.iter().map(|place| part[*place].1.as_str()).collect();
            let answers = served.cache.read_many(keys).await?;
            served.row_size.note(&answers);
            Ok::<_, Error>(places.into_iter().zip(answers))
        });
        let mut placed: Vec<_> = try_join_all(reads).await?.into_iter().flatten().collect();
        placed.sort_by_key(|(place, _)| *place);
        answers.extend(placed.into_iter().map(|(_, answer)| answer));
        bytes += size_of_rows(&answers[answers.len() - part.len()..]);
        check_reply_size(keys.len(), bytes)?;
    }
    Ok(answers)
}

/// As many keys as have about `stride` bytes of rows, but at least one, and the size to expect.
fn first_part<'k, 's>(
    keys: &'k [(&'s Served, String)],
    stride: usize,
) -> (&'k [(&'s Served, String)], usize) {
    let (mut count, mut expected) = (0, 0);
    for size in keys.iter().take(KEYS_AT_ONCE).map(|(cache, _)| cache.row_size.get()) {
        if count > 0 && expected + size > stride {
            break;
        }
        (count, expected) = (count + 1, expected + size);
    }
    (&keys[..count], expected)
}

/// Drops `keys` from every tier of every node.
pub(crate) async fn invalidate_many(keys: &[(&Served, String)]) -> Result<(), Error> {
    let invalidations = by_cache(keys).map(|(served, places)| {
        served.doubt_rows();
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
