//! Writes: through to the origin at once, or behind, by way of a queue in Redis. docs/writes.md has the formats.
//!
//! Invariants of write-behind (G6):
//! - A write is acknowledged only once Redis has confirmed that it is as durable as was promised.
//! - A queue id and a number name one write for good. A primary that may have lost writes starts a new id.
//! - The watermark moves by compare-and-set, in the transaction that applies the writes. That alone makes flushing
//!   exactly-once: the election only saves work, and any node may flush at any time.
//! - A write leaves the queue only after the watermark has passed it and its key has been invalidated.

pub(crate) mod behind;
pub(crate) mod durability;
mod enqueue;
pub(crate) mod entry;
pub(crate) mod erased;
mod flusher;
mod queue;

use crate::{Error, ErrorKind};

/// Whether a sink's error says that nothing changed, and that trying again would not help.
pub(crate) fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Refused | ErrorKind::Invalid)
}

/// Adds to an error that the write may have happened all the same.
pub(crate) fn in_doubt(cause: &Error) -> Error {
    Error::new(cause.kind(), format!("the write may or may not have been made: {cause}"))
}
