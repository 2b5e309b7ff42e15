//! Where a cache's writes go.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{BoxError, Error, Key};

/// A value, or some of its fields, as JSON text. It keeps every field and digit, whichever version of a program
/// passes it on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Document(String);

impl Document {
    /// Serializes `value`.
    pub fn new(value: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        serde_json::to_string(value)
            .map(Self)
            .map_err(|cause| Error::invalid(format!("the value cannot be written as JSON: {cause}")))
    }

    /// Deserializes it, or fails with [`Error::invalid`].
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        serde_json::from_str(&self.0)
            .map_err(|cause| Error::invalid(format!("the value does not fit: {cause}")))
    }
}

/// One write to one key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Write {
    /// Creates the value, or overwrites it.
    Put(Document),
    /// Sets some fields of a value that exists.
    Update(Document),
    /// Deletes the value, if there is one.
    Delete,
    /// Adds to some fields of a value that exists.
    Increment(Vec<(String, i64)>),
}

impl fmt::Display for Write {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Put(Document(json)) => write!(formatter, "put {json}"),
            Self::Update(Document(json)) => write!(formatter, "update {json}"),
            Self::Delete => formatter.write_str("delete"),
            Self::Increment(amounts) => {
                formatter.write_str("increment")?;
                amounts.iter().try_for_each(|(field, amount)| write!(formatter, " {field:?} by {amount}"))
            }
        }
    }
}

/// What the origin said of a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// Whether a delete found a value, if that is known.
    pub deleted: Option<bool>,
    /// What an increment of one field left in it, if that is known.
    pub counter: Option<i128>,
}

/// Takes the writes of a write-through cache.
///
/// An [`Error`] of kind [`Refused`](crate::ErrorKind::Refused) or [`Invalid`](crate::ErrorKind::Invalid) says that
/// nothing changed. After any other error the write may have happened.
pub trait Sink<K: Key>: Send + Sync + 'static {
    /// Makes one write, and returns once it has committed.
    fn write(&self, key: &K, write: &Write) -> impl Future<Output = Result<Written, BoxError>> + Send;

    /// Whether the feed that the cache follows tells of these writes. If so, a write succeeds while Redis is down.
    fn is_followed(&self) -> bool {
        false
    }
}

/// A move of one queue's watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advance<'a> {
    /// The queue's id: 16 hex digits.
    pub queue: &'a str,
    /// Where the watermark must be.
    pub from: u64,
    /// Where it goes. It is above `from`, and below 2⁶³.
    pub to: u64,
}

/// What a key's value will be once its pending writes are applied.
#[derive(Debug, PartialEq, Eq)]
pub enum Foreseen<V> {
    /// It will have this value.
    Found(V),
    /// It will have none.
    Missing,
    /// Only the origin can tell. The read has the writes applied first.
    Unknown,
}

/// Takes the writes of a write-behind cache, in batches and exactly once.
///
/// Beside the data it keeps one number for each queue, the watermark, which says how far the queue has been applied.
/// A watermark is never deleted.
pub trait BatchSink<K: Key>: Send + Sync + 'static {
    /// What is cached.
    type Value;

    /// Called once, as the cache is built: the place to make room for watermarks.
    fn prepare(&self) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Refuses a write before it is queued. It runs outside the origin's limits, so it should do no I/O.
    fn check(&self, key: &K, write: &Write) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = (key, write);
        async { Ok(()) }
    }

    /// Reads the committed watermark of a queue from the primary. That of a new queue is 0.
    fn watermark(&self, queue: &str) -> impl Future<Output = Result<u64, BoxError>> + Send;

    /// In one transaction, moves the watermark and makes `writes` in order; there may be none. If the watermark is
    /// not at `advance.from`, it changes nothing and returns false.
    ///
    /// An [`Error`] of kind [`Refused`](crate::ErrorKind::Refused) or [`Invalid`](crate::ErrorKind::Invalid) says that
    /// nothing changed, and that one of the writes will never be accepted: that one is found and set aside. After any
    /// other error all are tried again.
    fn apply(
        &self,
        advance: Advance<'_>,
        writes: &[(K, &Write)],
    ) -> impl Future<Output = Result<bool, BoxError>> + Send;

    /// Lays pending writes over a stored value, so that a read need not wait for them.
    fn foresee(
        &self,
        key: &K,
        stored: Option<&Self::Value>,
        writes: &[&Write],
    ) -> impl Future<Output = Foreseen<Self::Value>> + Send {
        let _ = (key, stored, writes);
        async { Foreseen::Unknown }
    }
}
