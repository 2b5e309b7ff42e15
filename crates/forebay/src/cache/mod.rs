//! Caches: one untyped engine, and a thin typed face. The read path starts in `read.rs`.

pub(crate) mod answer;
#[doc(hidden)]
pub mod attributes;
pub(crate) mod audit;
mod bloom;
pub(crate) mod builder;
pub(crate) mod codec;
mod core;
mod counters;
mod engine;
mod hit;
pub(crate) mod host;
mod hot;
mod invalidator;
mod lease;
pub(crate) mod load;
mod lookup;
mod names;
mod pending;
mod policy;
mod put;
mod read;
mod refresh;
mod shape;
mod source;
pub(crate) mod typed;
mod write;
mod writer;
pub(crate) mod writing;
