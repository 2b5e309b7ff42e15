//! Waits until a `SELECT` can see what the binlog has shown (R6).
//!
//! A server sends a transaction to its replicas before it commits it in the storage engine. A load that an early
//! invalidation sets off reads the old row, and caches it for good. The gap has no bound, so no delay will do: the
//! server must be asked. Each way of asking needs no more than read and replication grants, and writes nothing.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use forebay::Error;
use mysql_async::{Row, Value};
use tokio::time::Instant;

use super::event::TransactionId;
use super::position::{Place, Xid, split_file_name};
use super::server::{self, Head};
use crate::driver::Flavor;
use crate::feed::session::{Fault, Session, TIMEOUT, column};

/// How long one attempt waits.
const ATTEMPT: Duration = Duration::from_secs(1);

/// The transactions that a barrier must see committed.
#[derive(Debug, Default)]
pub(super) struct Commits {
    gtids: Vec<([u8; 16], RangeInclusive<u64>)>,
    /// Whether any is missing from `gtids`.
    unnumbered: bool,
    end: Place,
    /// Those that were prepared earlier, and have now been told to commit.
    pub xids: BTreeSet<Xid>,
}

impl Commits {
    pub(super) fn add(&mut self, id: TransactionId, end: Place) {
        self.end = end;
        match (id, self.gtids.last_mut()) {
            (TransactionId::Other, _) => self.unnumbered = true,
            (TransactionId::Gtid { source, number }, Some((last, run)))
                if *last == source && run.end().checked_add(1) == Some(number) =>
            {
                *run = *run.start()..=number;
            }
            (TransactionId::Gtid { source, number }, _) => self.gtids.push((source, number..=number)),
        }
    }

    fn gtid_set(&self) -> String {
        let runs = self
            .gtids
            .iter()
            .map(|(source, run)| format!("{}:{}-{}", super::spelling::uuid(source), run.start(), run.end()));
        runs.collect::<Vec<_>>().join(",")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Barrier {
    /// MySQL adds a GTID to the executed set once its transaction is visible.
    Gtid,
    /// MySQL holds a commit lock from before a transaction is logged until it is visible.
    CommitLocks,
    /// MariaDB tells the place in the binlog that a new snapshot would match.
    Snapshot,
}

impl Barrier {
    /// The best barrier that the server and the user's grants allow.
    pub(super) async fn choose(session: &mut Session) -> Result<Option<Self>, Fault> {
        if session.flavor == Flavor::MariaDb {
            return Ok(Some(Self::Snapshot));
        }
        if session.one::<String>("SELECT @@global.gtid_mode").await? == "ON" {
            return Ok(Some(Self::Gtid));
        }
        match commit_locks(session).await {
            Err(fault) if fault.is_denied() => Ok(None),
            locks => Ok(locks?.map(|_| Self::CommitLocks)),
        }
    }

    /// Whether `commits` became visible within a second.
    pub(super) async fn pass(self, session: &mut Session, commits: &Commits) -> Result<bool, Fault> {
        let mut poll = Poll::new(ATTEMPT);
        match self {
            Self::Gtid if !commits.unnumbered => {
                let sql = format!("SELECT WAIT_FOR_EXECUTED_GTID_SET('{}', 1)", commits.gtid_set());
                Ok(session.one::<u8>(&sql).await? == 0)
            }
            // A tagged GTID, or GTIDs have been turned off.
            Self::Gtid => {
                Self::choose(session).await?.ok_or_else(gone)?.outlast_committers(session, poll).await
            }
            Self::CommitLocks => self.outlast_committers(session, poll).await,
            Self::Snapshot => {
                while !snapshot_has(session, commits).await? {
                    if !poll.again().await {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
        }
    }

    /// A recent place before which everything is visible, apart from MariaDB's `XA COMMIT`.
    pub(super) async fn visible_head(self, session: &mut Session) -> Result<Head, Fault> {
        let mut poll = Poll::new(TIMEOUT);
        if self != Self::Snapshot {
            let head = server::head(session).await?;
            return if self.outlast_committers(session, poll).await? { Ok(head) } else { Err(invisible()) };
        }
        loop {
            let snapshot = snapshot(session).await?;
            if earlier_files_are_visible(session, &snapshot).await? {
                return Ok(snapshot);
            }
            if !poll.again().await {
                return Err(invisible());
            }
        }
    }

    /// Waits for every transaction that is committing now. One that is in the binlog and not yet visible is among them.
    async fn outlast_committers(self, session: &mut Session, mut poll: Poll) -> Result<bool, Fault> {
        let mut waiting = self.committers(session).await?;
        while !waiting.is_empty() {
            if !poll.again().await {
                return Ok(false);
            }
            waiting = &waiting & &self.committers(session).await?;
        }
        Ok(true)
    }

    async fn committers(self, session: &mut Session) -> Result<BTreeSet<String>, Fault> {
        if self == Self::CommitLocks {
            return commit_locks(session).await?.ok_or_else(gone);
        }
        let owned: String = session.one("SELECT @@global.gtid_owned").await?;
        Ok(owned.split([',', ':']).filter(|owner| owner.contains('#')).map(str::to_owned).collect())
    }
}

/// The holders of commit locks. The query holds a lock itself: if that is not listed, none are, and this is `None`.
async fn commit_locks(session: &mut Session) -> Result<Option<BTreeSet<String>>, Fault> {
    const LOCKS: &str = "SELECT OBJECT_TYPE = 'COMMIT', CONCAT_WS(' ', OWNER_THREAD_ID, OWNER_EVENT_ID, \
        OBJECT_INSTANCE_BEGIN) FROM performance_schema.metadata_locks WHERE OBJECT_NAME = 'metadata_locks' \
        OR (OBJECT_TYPE = 'COMMIT' AND LOCK_TYPE = 'INTENTION_EXCLUSIVE' AND LOCK_STATUS = 'GRANTED')";
    let locks: Vec<(bool, String)> = session.all(LOCKS).await?;
    let is_kept = locks.iter().any(|(is_commit, _)| !is_commit);
    Ok(is_kept
        .then(|| locks.into_iter().filter_map(|(is_commit, holder)| is_commit.then_some(holder)).collect()))
}

async fn snapshot(session: &mut Session) -> Result<Head, Fault> {
    let mut status: Vec<(String, String)> = session.all("SHOW STATUS LIKE 'binlog_snapshot_%'").await?;
    status.sort();
    let value = |index: usize| status.get(index).map_or("", |(_, value)| value);
    Head::parse(value(0), value(1))
}

async fn snapshot_has(session: &mut Session, commits: &Commits) -> Result<bool, Fault> {
    let snapshot = snapshot(session).await?;
    Ok(snapshot.place >= commits.end
        && (snapshot.place.file == commits.end.file || earlier_files_are_visible(session, &snapshot).await?)
        // The snapshot passes an XA COMMIT too early, but the transaction stays prepared until it is visible.
        && (commits.xids.is_empty() || prepared(session).await?.is_disjoint(&commits.xids)))
}

/// The snapshot moves to a new file as soon as there is one, though the transactions that filled the last may still
/// be committing. They have finished once a later one has, or once a checkpoint names the new file.
async fn earlier_files_are_visible(session: &mut Session, snapshot: &Head) -> Result<bool, Fault> {
    let file = Value::from(snapshot.file_name()).as_sql(false);
    let events: Vec<Row> = session.all(&format!("SHOW BINLOG EVENTS IN {file} LIMIT 8")).await?;
    Ok(events.iter().any(|event| proves(event, snapshot)))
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

fn gone() -> Fault {
    Error::origin("the server no longer tells when a commit is visible").into()
}

pub(super) fn invisible() -> Fault {
    let message = format!(
        "a commit in the binlog is still not visible after {TIMEOUT:?}: the server may be waiting for a replica"
    );
    Error::origin(message).into()
}

/// Paces a wait. Most end within a few round trips, which are quicker than the shortest sleep.
struct Poll {
    deadline: Instant,
    round: u64,
}

impl Poll {
    fn new(limit: Duration) -> Self {
        Self { deadline: Instant::now() + limit, round: 0 }
    }

    async fn again(&mut self) -> bool {
        self.round += 1;
        if self.round > 2 {
            tokio::time::sleep(Duration::from_millis((self.round / 4).min(20))).await;
        }
        Instant::now() < self.deadline
    }
}
