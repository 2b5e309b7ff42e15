//! Where the writes of one cache go, and their figures.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Error;
use crate::node::Node;
use crate::origin::admission::Admission;
use crate::stats::WriteStats;
use crate::tier::local::Local;
use crate::write::behind::{Behind, Settings};
use crate::write::erased::{AnyBatchSink, AnySink};

/// How a cache was asked to write.
pub(super) enum Writes {
    Through(Box<dyn AnySink>),
    Behind(Box<dyn AnyBatchSink>, Settings),
}

pub(super) enum Mode {
    Through(Box<dyn AnySink>),
    Behind(Arc<Behind>),
}

pub(super) struct Writer {
    pub(super) mode: Mode,
    /// Within the node's limits, but with a breaker of its own: an origin that takes no writes may still be read.
    pub(super) admission: Arc<Admission>,
    pub(super) accepted: AtomicU64,
    pub(super) failed: AtomicU64,
}

impl Writer {
    pub(super) fn new(writes: Writes, node: &Arc<Node>, local: &Arc<Local>) -> Result<Self, Error> {
        let admission = Arc::new(Admission::new(&local.name, Arc::clone(&node.limits), Arc::default()));
        let mode = match writes {
            Writes::Through(sink) => Mode::Through(sink),
            Writes::Behind(sink, settings) => {
                Mode::Behind(Arc::new(Behind::new((node, local), Arc::clone(&admission), (sink, settings))?))
            }
        };
        Ok(Self { mode, admission, accepted: 0.into(), failed: 0.into() })
    }

    pub(super) fn behind(&self) -> Option<&Arc<Behind>> {
        match &self.mode {
            Mode::Through(_) => None,
            Mode::Behind(behind) => Some(behind),
        }
    }

    pub(super) fn stats(&self) -> WriteStats {
        WriteStats {
            accepted: self.accepted.load(Relaxed),
            failed: self.failed.load(Relaxed),
            origin: self.admission.stats(),
            queue: self.behind().map(|behind| behind.stats()),
        }
    }
}
