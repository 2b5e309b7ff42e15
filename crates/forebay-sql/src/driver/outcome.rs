//! How a statement of a transaction ended.

use forebay::{Error, ErrorKind};

/// Why a statement failed.
pub(crate) enum Failure {
    /// A unique key is taken. The transaction goes on.
    Duplicate(Error),
    /// The transaction was rolled back, and may be run again.
    Deadlock(Error),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Duplicate(error) | Failure::Deadlock(error) | Failure::Other(error)) = failure;
        error
    }
}

pub(super) fn refused(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Refused, format!("the database refused the write: {reason}"))
}

/// What a statement did.
pub(crate) struct Done {
    /// The rows that it matched, whether or not they changed.
    pub(crate) matched: u64,
    /// The first value that it returned, if that is an integer.
    pub(crate) number: Option<i128>,
}
