//! Where entries are kept: this node's memory, and Redis with its leases and its log.

pub(crate) mod entry;
pub(crate) mod flight;
pub(crate) mod ident;
pub(crate) mod local;
pub(crate) mod log;
pub(crate) mod memory;
pub(crate) mod message;
pub(crate) mod shared;

/// A cached value of any type.
pub(crate) type Value = std::sync::Arc<dyn std::any::Any + Send + Sync>;
