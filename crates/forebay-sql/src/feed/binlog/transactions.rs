//! Holds what each transaction touches until it commits.
//!
//! - Only what has committed is reported, so a huge transaction does not delay those before it.
//! - An XA transaction is logged when it is prepared, and commits later with no rows. The watches that it touches go
//!   into the position, so whoever reads its commit can clear them. A commit that nobody saw prepared clears all.

use std::collections::BTreeMap;
use std::mem;

use super::barrier::Commits;
use super::event::TransactionId;
use super::position::{Place, Prepared, Xid};
use crate::feed::touched::Touched;

/// The most prepared transactions that are remembered, and the most keys that are kept for each.
const MAX_PREPARED: usize = 1000;
const MAX_PREPARED_KEYS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Between,
    /// An id has been given, and unless `BEGIN` follows, one statement is all there is.
    Started,
    Begun,
}

pub(super) struct Transactions {
    /// A digest of each watch's id.
    watches: Vec<u64>,
    state: State,
    id: TransactionId,
    /// What the transaction being read has touched so far.
    pub open: Touched,
    prepared: BTreeMap<Xid, Touched>,
    pub committed: Touched,
    /// The transactions behind `committed`.
    pub commits: Commits,
}

impl Transactions {
    pub(super) fn new(watches: Vec<u64>, saved: &Prepared) -> Self {
        let restore = |(xid, digests): (&Xid, &Vec<u64>)| {
            let mut touched = Touched::default();
            let touches = |digest: &u64| digests.contains(digest) || !saved.watches.contains(digest);
            touched.clear((0..watches.len()).filter(|&watch| touches(&watches[watch])));
            (*xid, touched)
        };
        let prepared = saved.touches.iter().map(restore).collect();
        let (open, committed, commits) = Default::default();
        Self { watches, state: State::Between, id: TransactionId::Other, open, prepared, committed, commits }
    }

    /// The prepared transactions, as a position holds them.
    pub(super) fn saved(&self) -> Prepared {
        let digests = |touched: &Touched| touched.watches().map(|watch| self.watches[watch]).collect();
        let touches = self.prepared.iter().map(|(xid, touched)| (*xid, digests(touched))).collect();
        Prepared {
            touches,
            watches: if self.prepared.is_empty() { Vec::new() } else { self.watches.clone() },
        }
    }

    pub(super) fn is_between(&self) -> bool {
        self.state == State::Between
    }

    pub(super) fn start(&mut self, id: TransactionId) {
        (self.state, self.id) = (State::Started, id);
    }

    pub(super) fn begin(&mut self) {
        self.state = State::Begun;
    }

    pub(super) fn touch_all(&mut self) {
        self.open.clear(0..self.watches.len());
    }

    /// A statement has ended, and outside `BEGIN` that commits it.
    pub(super) fn end_statement(&mut self, end: Place) {
        if self.state != State::Begun {
            self.commit(end);
        }
    }

    pub(super) fn commit(&mut self, end: Place) {
        let id = mem::replace(&mut self.id, TransactionId::Other);
        if !self.open.is_empty() {
            self.committed.merge(&mut self.open);
            self.commits.add(id, end);
        }
        self.state = State::Between;
    }

    pub(super) fn prepare(&mut self, xid: Xid) {
        let mut touched = mem::take(&mut self.open);
        if touched.len() > MAX_PREPARED_KEYS {
            touched.clear(touched.watches().collect::<Vec<_>>());
        }
        if self.prepared.len() >= MAX_PREPARED {
            self.prepared.pop_first();
        }
        self.prepared.insert(xid, touched);
        // An id is free again only when its last transaction has finished.
        self.commits.xids.remove(&xid);
        self.state = State::Between;
    }

    pub(super) fn commit_prepared(&mut self, xid: Xid) {
        match self.prepared.remove(&xid) {
            Some(mut touched) => self.open.merge(&mut touched),
            None => self.touch_all(),
        }
        if !self.open.is_empty() {
            self.commits.xids.insert(xid);
        }
    }

    pub(super) fn roll_back_prepared(&mut self, xid: Xid) {
        self.prepared.remove(&xid);
    }
}
