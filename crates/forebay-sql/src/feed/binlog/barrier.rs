//! Waits until a `SELECT` can see what the binlog has shown (R6).
//!
//! A server sends a transaction to its replicas before it commits it in the storage engine. A load that an early
//! invalidation sets off reads the old row, and caches it for good. The gap has no bound, so no delay will do: the
//! server must be asked. Each way of asking needs no more than read and replication grants, and writes nothing.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use forebay::Error;

use super::event::TransactionId;
use super::poll::Poll;
use super::position::{Place, Xid};
use super::server::{self, Head};
use super::snapshot;
use crate::driver::Flavor;
use crate::feed::session::{Fault, Session, TIMEOUT};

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
        let poll = Poll::new(ATTEMPT);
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
            Self::Snapshot => snapshot::has(session, commits.end, &commits.xids, poll).await,
        }
    }

    /// A recent place before which everything is visible, apart from MariaDB's `XA COMMIT`.
    pub(super) async fn visible_head(self, session: &mut Session) -> Result<Head, Fault> {
        let mut poll = Poll::new(TIMEOUT);
        let head = if self == Self::Snapshot {
            snapshot::visible(session, None, &mut poll).await?
        } else {
            let head = server::head(session).await?;
            self.outlast_committers(session, poll).await?.then_some(head)
        };
        head.ok_or_else(invisible)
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

fn gone() -> Fault {
    Error::origin("the server no longer tells when a commit is visible").into()
}

pub(super) fn invisible() -> Fault {
    let message = format!(
        "a commit in the binlog is still not visible after {TIMEOUT:?}: the server may be waiting for a replica"
    );
    Error::origin(message).into()
}
