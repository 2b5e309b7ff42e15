//! How the origin tells of its changes. The core drives a feed: it elects the follower, saves positions, delivers
//! invalidations and proves freshness. A feed only reads.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

use crate::{Error, Name, Naming};

/// A watch on a feed: the changes that concern one cache or one evict rule.
#[derive(Clone)]
pub struct Changes {
    /// Where changes come from.
    pub feed: Arc<dyn Feed>,
    /// Which of them matter.
    pub watch: Arc<dyn Watch>,
}

/// The part of a feed that matters to one target. Only its feed looks inside, by downcasting.
pub trait Watch: Any + Send + Sync {
    /// Describes the watch. Watches that yield the same changes have the same id, on every node.
    fn id(&self) -> &str;

    /// The naming that this watch's names follow.
    fn naming(&self) -> Option<Arc<dyn Naming>>;
}

/// A watch, with the cache or rule that it serves.
#[derive(Clone)]
pub struct Watched {
    /// The name of the cache or rule.
    pub target: String,
    /// What it watches.
    pub watch: Arc<dyn Watch>,
}

/// A stream of changes, such as a binlog.
///
/// Any number of nodes may read it at once, each from its own position, and each must see every change.
#[async_trait]
pub trait Feed: Send + Sync + 'static {
    /// Tells this feed from others, and is the same on every node that follows it. It holds no secret.
    fn id(&self) -> &str;

    /// Starts to read at `from`, a [`Batch::position`] from any node.
    ///
    /// With `None` it starts at the head: a change that is not yet visible when this returns must be reported.
    /// If `from` can no longer be used it does the same, and the first batch has [`Change::All`] for every watch.
    async fn open(&self, watches: &[Watched], from: Option<&[u8]>) -> Result<Box<dyn Tail>, Error>;

    /// Is told, on every node, of each position at which the follower answers. It returns true, once, if that shows
    /// that this node has been loading from the wrong server, such as a former primary. Its caches are then cleared.
    fn strayed_from(&self, position: &[u8]) -> bool {
        let _ = position;
        false
    }
}

/// An open feed. After an error or a cancelled call it is dropped, and the feed is opened again.
#[async_trait]
pub trait Tail: Send {
    /// Waits until there are changes, or until an ask can be answered.
    ///
    /// `asks` is a number that rises each time someone wants proof of freshness. To answer it: read the number,
    /// then the origin's head, and set [`Batch::answers`] to it in the batch that reaches that head.
    async fn next(&mut self, asks: &mut watch::Receiver<u64>) -> Result<Batch, Error>;
}

/// Changes that a `SELECT` can already see.
#[derive(Debug, Default)]
pub struct Batch {
    /// What changed, each with the index of its watch.
    pub changes: Vec<(usize, Change)>,
    /// Where to resume so that nothing after this batch is missed. It is stored, so it carries a format version.
    pub position: Vec<u8>,
    /// The highest ask such that all that was committed before it is in this batch or an earlier one; or 0.
    pub answers: u64,
}

/// What happened to the keys of one watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// These keys changed.
    Names(Vec<Name>),
    /// Any key may have changed.
    All,
}
