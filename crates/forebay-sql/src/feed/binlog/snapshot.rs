//! MariaDB's barrier: the place in the binlog that a new snapshot would match.
//!
//! That place runs ahead of what is visible in three cases, and each needs more proof: when the binlog moves to a new
//! file, when a checkpoint is logged, and for `XA COMMIT`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use mysql_async::{Row, Value};

use super::poll::Poll;
use super::position::{Place, Xid, split_file_name};
use super::server::Head;
use crate::feed::session::{Fault, Session, column};

/// An idle server's snapshot stays at a checkpoint for good. It is believed once no commit has waited for a replica
/// for this long: a commit that does not wait is a few instructions away from being visible.
const SETTLE: Duration = Duration::from_millis(100);

/// Whether the transactions up to `end`, of which `xids` had been prepared, became visible in time.
pub(super) async fn has(
    session: &mut Session,
    end: Place,
    xids: &BTreeSet<Xid>,
    mut poll: Poll,
) -> Result<bool, Fault> {
    if visible(session, Some(end), &mut poll).await?.is_none() {
        return Ok(false);
    }
    // An XA transaction is listed as prepared until its commit is visible.
    while !xids.is_empty() && !prepared(session).await?.is_disjoint(xids) {
        if !poll.again().await {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A place before which all is visible, and that has reached `end`, the end of a commit. `None` if time runs out.
pub(super) async fn visible(
    session: &mut Session,
    end: Option<Place>,
    poll: &mut Poll,
) -> Result<Option<Head>, Fault> {
    // A checkpoint moves the snapshot past commits that are not finished, until they are. There is one to a file, so
    // the snapshot can be trusted at the end of a commit, or once it has been in two places.
    let mut doubted: Option<(Head, Option<Instant>)> = None;
    loop {
        let snapshot = snapshot(session).await?;
        let place = snapshot.place;
        if Some(place) >= end
            && (end.is_some_and(|end| end.file == place.file)
                || earlier_files_are_visible(session, &snapshot).await?)
        {
            match &mut doubted {
                _ if end == Some(place) => return Ok(Some(snapshot)),
                None => doubted = Some((snapshot, None)),
                Some((first, _)) if first.place != place => {
                    return Ok(Some(if first.place < place { first.clone() } else { snapshot }));
                }
                Some((_, None)) if ends_a_commit(session, end, &snapshot).await? => {
                    return Ok(Some(snapshot));
                }
                Some((_, quiet)) if waits_for_replica(session).await? => *quiet = Some(Instant::now()),
                Some((_, Some(quiet))) if quiet.elapsed() >= SETTLE => return Ok(Some(snapshot)),
                Some((_, quiet)) => _ = quiet.get_or_insert_with(Instant::now),
            }
        }
        if !poll.again().await {
            return Ok(None);
        }
    }
}

async fn snapshot(session: &mut Session) -> Result<Head, Fault> {
    let mut status: Vec<(String, String)> = session.all("SHOW STATUS LIKE 'binlog_snapshot_%'").await?;
    status.sort();
    let value = |index: usize| status.get(index).map_or("", |(_, value)| value);
    Head::parse(value(0), value(1))
}

/// Whether one of the next events after `end`, or of the first in the file, ends at the snapshot and is no checkpoint.
async fn ends_a_commit(session: &mut Session, end: Option<Place>, snapshot: &Head) -> Result<bool, Fault> {
    let from = end.filter(|end| end.file == snapshot.place.file).map_or(0, |end| end.offset);
    let is_last = |event: &&Row| column(event, 4).parse() == Ok(snapshot.place.offset);
    let events = events(session, snapshot, from, 64).await?;
    Ok(events.iter().find(is_last).is_some_and(|last| column(last, 2) != "Binlog_checkpoint"))
}

async fn events(session: &mut Session, head: &Head, from: u64, count: u32) -> Result<Vec<Row>, Fault> {
    let file = Value::from(head.file_name()).as_sql(false);
    session.all(&format!("SHOW BINLOG EVENTS IN {file} FROM {from} LIMIT {count}")).await
}

async fn waits_for_replica(session: &mut Session) -> Result<bool, Fault> {
    let status: Vec<(String, u64)> =
        session.all("SHOW STATUS LIKE 'Rpl_semi_sync_master_wait_sessions'").await?;
    Ok(status.iter().any(|(_, sessions)| *sessions > 0))
}

/// The snapshot moves to a new file as soon as there is one, though the transactions that filled the last may still
/// be committing. They have finished once a later one has, or once a checkpoint names the new file.
async fn earlier_files_are_visible(session: &mut Session, snapshot: &Head) -> Result<bool, Fault> {
    Ok(events(session, snapshot, 0, 8).await?.iter().any(|event| proves(event, snapshot)))
}

fn proves(event: &Row, snapshot: &Head) -> bool {
    match column(event, 2).as_str() {
        "Gtid" => column(event, 1).parse().is_ok_and(|start: u64| start < snapshot.place.offset),
        "Binlog_checkpoint" => {
            split_file_name(&column(event, 5)).is_some_and(|(_, file)| file >= snapshot.place.file)
        }
        _ => false,
    }
}

/// The XA transactions that are prepared on MariaDB.
pub(super) async fn prepared(session: &mut Session) -> Result<BTreeSet<Xid>, Fault> {
    let rows: Vec<(u64, usize, usize, Vec<u8>)> = session.all("XA RECOVER").await?;
    let xids = rows.iter().map(|(format, global, _, data)| {
        let (global, branch) = data.split_at((*global).min(data.len()));
        Xid::new(global, branch, *format)
    });
    Ok(xids.collect())
}
