//! The one error type of the library.

use std::fmt;
use std::sync::Arc;

/// An error of any type, as a [`Source`](crate::Source) returns it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What kind of thing went wrong, which decides what a caller can do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is wrong, here or on a server. Trying again will not help.
    Config,
    /// A key or a value cannot be used as it is.
    Invalid,
    /// The cache does not take writes.
    ReadOnly,
    /// The database or Redis refused a write, and nothing changed.
    Refused,
    /// A limit was reached, and the request was shed. Try again later.
    Overloaded,
    /// The database or the loader failed, or took too long.
    Origin,
    /// Redis failed, or took too long.
    Redis,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

impl Error {
    /// Makes an error. The message is shown to users, so it must hold no secret.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// An error of kind [`ErrorKind::Config`].
    pub fn config(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    /// An error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of kind [`ErrorKind::Origin`].
    pub fn origin(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Origin, message)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// An error of this library keeps its kind; any other is the origin's.
impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        error.downcast().map_or_else(Self::origin, |own| *own)
    }
}

/// Why a read with a loader failed.
#[derive(Debug, thiserror::Error)]
pub enum LoadError<E> {
    /// This caller's loader failed.
    #[error(transparent)]
    Loader(E),
    /// Anything else, such as a bad key, overload, or the failure of a loader that this caller waited for.
    #[error(transparent)]
    Cache(#[from] Error),
}

impl<E: From<Error>> LoadError<E> {
    /// Turns both cases into the loader's error type.
    pub fn flatten(self) -> E {
        match self {
            Self::Loader(error) => error,
            Self::Cache(error) => error.into(),
        }
    }
}
