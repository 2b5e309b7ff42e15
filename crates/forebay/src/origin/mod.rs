//! The database, as the library sees it: a source of values, a feed of changes, and the limits that protect it.

pub(crate) mod feed;
pub(crate) mod naming;
pub(crate) mod source;
