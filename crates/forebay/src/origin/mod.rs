//! The database, as the library sees it: a source of values, a feed of changes, and the limits that protect it.

pub(crate) mod admission;
pub(crate) mod breaker;
pub(crate) mod feed;
pub(crate) mod filter;
pub(crate) mod naming;
pub(crate) mod sink;
pub(crate) mod source;
