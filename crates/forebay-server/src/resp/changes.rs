//! Invalidations and writes. A run of one such command in a pipeline is made together, with the outcome that it would
//! have one at a time, so that it does not take a round trip for each.

use foldhash::{HashMap, HashSet};
use forebay::{Error, Write, Written};
use futures_util::future::join_all;

use super::columns;
use super::session::{Change, Edit, Reply};
use crate::service::{Served, Service, invalidate_many};

/// Whether a request for `command` may join the run that `first` begins.
pub(super) fn admits(first: &Change<'_>, command: &[u8]) -> bool {
    let names: &[&str] = match first {
        Change::Invalidate(_) => &["DEL", "UNLINK"],
        Change::Row(.., Edit::Put(_)) => &["SET"],
        Change::Row(.., Edit::Update(_)) => &["HSET"],
        Change::Row(.., Edit::Increment(..)) => &["HINCRBY"],
        Change::Row(.., Edit::Delete) => &["FB.DELETE"],
    };
    names.iter().any(|name| command.eq_ignore_ascii_case(name.as_bytes()))
}

/// Gives a reply to each change of a run, in order.
pub(super) async fn make(service: &Service, run: &[Change<'_>]) -> Vec<Result<Reply, Error>> {
    let (mut invalidations, mut rows) = (Vec::new(), Vec::new());
    for change in run {
        match change {
            Change::Invalidate(keys) => invalidations
                .push(async { invalidate_many(keys).await.map(|()| Reply::Integer(keys.len() as i128)) }),
            Change::Row(cache, key, edit) => rows.push((*cache, key.as_str(), edit)),
        }
    }
    let mut replies = join_all(invalidations).await;
    for rows in rows.chunk_by(|one, next| std::ptr::eq(one.0, next.0)) {
        replies.extend(write(service, rows[0].0, rows).await);
    }
    replies
}

type Row<'a> = (&'a Served, &'a str, &'a Edit);

async fn write(service: &Service, cache: &Served, rows: &[Row<'_>]) -> Vec<Result<Reply, Error>> {
    let mut writes = Vec::with_capacity(rows.len());
    for &(_, key, edit) in rows {
        let write = match edit {
            Edit::Put(row) => Ok(Write::Put(row.clone())),
            Edit::Update(fields) => cache.update_of(fields).await,
            Edit::Increment(column, amount) => Ok(Write::Increment(vec![(column.clone(), *amount)])),
            Edit::Delete => Ok(Write::Delete),
        };
        writes.push((key, write));
    }
    let mut outcomes = service.write_all(cache, writes).await;
    read_sums(cache, rows, &mut outcomes).await;
    let reply = |edit: &Edit, written: Written| match edit {
        Edit::Put(_) => Reply::Ok,
        // As Redis answers when no field is new.
        Edit::Update(_) => Reply::Integer(0),
        // An error would invite a repeat.
        Edit::Increment(..) => written.counter.map_or(Reply::Nil, Reply::Integer),
        Edit::Delete => Reply::Integer(written.deleted.unwrap_or(true).into()),
    };
    rows.iter().zip(outcomes).map(|(row, written)| Ok(reply(row.2, written?))).collect()
}

/// Written behind, a sum must be read. Each row is read once, and the run's later increments are taken off.
async fn read_sums(cache: &Served, rows: &[Row<'_>], outcomes: &mut [Result<Written, Error>]) {
    let mut unknown = Vec::new();
    for (&(_, key, edit), outcome) in rows.iter().zip(outcomes) {
        if let (Edit::Increment(column, amount), Ok(Written { counter: sum @ None, .. })) = (edit, outcome) {
            unknown.push((key, column.to_lowercase(), i128::from(*amount), sum));
        }
    }
    let keys: HashSet<&str> = unknown.iter().map(|(key, ..)| *key).collect();
    let reads = keys.into_iter().map(|key| async move { (key, cache.written_row(key).await) });
    let (read, mut totals) = (HashMap::from_iter(join_all(reads).await), HashMap::default());
    for (key, column, amount, sum) in unknown.into_iter().rev() {
        let total = totals.entry((key, column)).or_insert_with_key(|(key, column)| {
            read[key].as_ref().and_then(|row| columns::integer(row, column))
        });
        *sum = *total;
        *total = total.map(|total| total - amount);
    }
}
