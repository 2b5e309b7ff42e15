//! What a command is given, and what it gives back.

use forebay::{Document, Error};
use futures_util::future::BoxFuture;

use super::gaps::Load;
use super::writer::Failure;
use crate::access::Access;
use crate::service::{Served, Service};

/// What one connection has said of itself.
pub(super) struct Session<'s> {
    pub(super) service: &'s Service,
    pub(super) access: Access,
    pub(super) id: u64,
    pub(super) name: Option<Vec<u8>>,
}

impl<'s> Session<'s> {
    pub(super) fn new(service: &'s Service, id: u64) -> Self {
        Self { service, access: service.tokens.anonymous(), id, name: None }
    }
}

/// What is left to do after a command has run as far as it can without waiting.
pub(super) enum Step<'s> {
    Done,
    /// Its reply has gaps, for rows that are not in memory.
    Load(Load<'s>),
    /// Neither of these has begun.
    Barrier(BoxFuture<'s, Result<Reply, Error>>),
    Change(Change<'s>),
    Close,
}

pub(super) enum Change<'s> {
    Invalidate(Vec<(&'s Served, String)>),
    Row(&'s Served, String, Edit),
}

pub(super) enum Edit {
    Put(Document),
    Update(Vec<(String, String)>),
    Increment(String, i64),
    Delete,
}

pub(super) enum Reply {
    Ok,
    Integer(i128),
    Nil,
}

pub(super) type Outcome<'s> = Result<Step<'s>, Failure>;
