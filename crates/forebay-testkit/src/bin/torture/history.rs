//! What clients saw, in the order of one monotonic clock. The checker is given nothing else.
//!
//! A row is a key and a version. Each key has one writer, who numbers its writes from 1, waits for each, and gives
//! the key up after one that fails. So the order of a key's versions is known, and only its last can be in doubt.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Microseconds since the run began.
pub(crate) type Time = u64;
pub(crate) type Key = u32;
pub(crate) type Version = u32;
/// One process. A node that is started again gets a new id.
pub(crate) type NodeId = u32;
/// A key and the version that it showed, or `None` for "no such row".
pub(crate) type Row = (Key, Option<Version>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Table {
    /// Follows the binlog, has a Bloom filter, and writes through.
    Followed,
    /// Follows nothing, so only calls tell of its changes.
    Called,
    /// Follows the binlog, and writes behind.
    Queued,
}

impl Table {
    pub(crate) const ALL: [Self; 3] = [Self::Followed, Self::Called, Self::Queued];

    pub(crate) fn name(self) -> &'static str {
        ["followed", "called", "queued"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cache {
    /// The cache that every node has of a table.
    Of(Table),
    /// A second cache of [`Table::Followed`], which some nodes have.
    Twin,
}

impl Cache {
    pub(crate) fn table(self) -> Table {
        match self {
            Self::Of(table) => table,
            Self::Twin => Table::Followed,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Of(table) => table.name(),
            Self::Twin => "twin",
        }
    }
}

/// The tier that a reply named. For several keys it is the farthest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// The Redis protocol names none.
    Unnamed,
    Filter,
    Memory,
    Redis,
    Database,
    Stale,
}

#[derive(Clone, Debug)]
pub(crate) struct Op {
    pub(crate) began: Time,
    pub(crate) ended: Time,
    pub(crate) what: What,
}

/// Only writes are recorded when they fail.
#[derive(Clone, Debug)]
pub(crate) enum What {
    Read(Read),
    Write(Write),
    /// With no key, a clear.
    Invalidate {
        node: NodeId,
        table: Table,
        key: Option<Key>,
    },
    Sync {
        node: NodeId,
    },
    Flush,
    /// A `SELECT` on the primary.
    Stored {
        table: Table,
        rows: Vec<Row>,
    },
    /// What a node has counted, over all its caches.
    Counters {
        node: NodeId,
        stale: u64,
        failed_loads: u64,
    },
    /// The lock was asked for at `asked`, and held throughout the operation. `kept` is its holder's belief.
    Hold {
        asked: Time,
        token: u64,
        kept: bool,
    },
    /// Every node was asked at once for `keys` that none had, with Redis in reach. The keys of each statement.
    Stampede {
        keys: Vec<Key>,
        statements: Vec<Vec<Key>>,
    },
    /// A node was flooded while the table was locked: its most statements at once, and requests with no reply.
    Flood {
        node: NodeId,
        running: usize,
        unanswered: usize,
    },
    /// A Redis primary was replaced at some time in this span.
    Failover,
    /// Redis was erased, or an old copy was restored, at some time in this span.
    Erasure,
    /// From the end of a fault until every node did everything again, or the wait was given up.
    Recovery {
        recovered: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub(crate) node: NodeId,
    pub(crate) cache: Cache,
    /// It came after a `sync` in the same request.
    pub(crate) synced: bool,
    pub(crate) source: Source,
    pub(crate) rows: Vec<Row>,
}

#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub(crate) table: Table,
    pub(crate) key: Key,
    pub(crate) version: Version,
    pub(crate) deletes: bool,
    /// `None` is plain SQL.
    pub(crate) node: Option<NodeId>,
    pub(crate) acknowledged: bool,
}

pub(crate) struct Recorder {
    start: Instant,
    ops: Mutex<Vec<Op>>,
}

impl Recorder {
    pub(crate) fn new() -> Self {
        Self { start: Instant::now(), ops: Mutex::default() }
    }

    pub(crate) fn now(&self) -> Time {
        micros(self.start.elapsed())
    }

    /// Records an operation that ends now.
    pub(crate) fn record(&self, began: Time, what: What) {
        self.push(Op { began, ended: self.now(), what });
    }

    pub(crate) fn push(&self, op: Op) {
        self.ops.lock().push(op);
    }

    pub(crate) fn take(&self) -> Vec<Op> {
        std::mem::take(&mut self.ops.lock())
    }
}

pub(crate) fn micros(span: Duration) -> Time {
    span.as_micros() as Time
}

pub(crate) fn seconds(time: Time) -> String {
    format!("{:.3} s", time as f64 / 1e6)
}
