//! The names of our keys. Each starts with `<namespace>:fb1:`, where 1 is the version of the layout.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, MAX_KEY_BYTES};

const MAX_NAMESPACE_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    namespace: Arc<str>,
}

impl Layout {
    pub(crate) fn new(namespace: &str) -> Result<Self, Error> {
        // A brace would be a hash tag, which on Cluster puts every key in one slot.
        let forbidden = |letter: char| letter.is_control() || matches!(letter, '{' | '}');
        if namespace.is_empty() || namespace.len() > MAX_NAMESPACE_BYTES || namespace.contains(forbidden) {
            return Err(Error::config(format!(
                "the namespace {namespace:?} must have 1 to {MAX_NAMESPACE_BYTES} bytes, and no braces or control \
                 characters"
            )));
        }
        Ok(Self { namespace: namespace.into() })
    }

    /// An entry's name is appended to this. It has no hash tag, so entries spread over the shards.
    pub(crate) fn entry_prefix(&self, cache: &str) -> Vec<u8> {
        self.key(format_args!("c:{cache}:"))
    }

    /// The log, the epochs and the positions share one slot, so that one script can change them together.
    pub(crate) fn meta(&self, part: &str) -> Vec<u8> {
        self.key(format_args!("{{{}}}:{part}", self.namespace))
    }

    /// Any other key or channel of ours.
    pub(crate) fn key(&self, rest: impl std::fmt::Display) -> Vec<u8> {
        format!("{}:fb1:{rest}", self.namespace).into_bytes()
    }

    /// The `SCAN` pattern for the keys that start with `prefix`, which is taken as text.
    pub(crate) fn starting_with(prefix: &[u8]) -> Vec<u8> {
        prefix.iter().flat_map(|&byte| [b'\\', byte]).chain([b'*']).collect()
    }
}

/// The keys of one named thing, such as a leaderboard. They share a slot, so that one script can use them all.
#[derive(Clone)]
pub(crate) struct Family {
    prefix: Vec<u8>,
}

impl Family {
    pub(crate) fn new(layout: &Layout, kind: &str, name: &str) -> Self {
        // The tag is a digest, since the name may hold braces of its own.
        Self { prefix: layout.key(format_args!("{kind}:{{{:016x}}}:{name}:", xxh3_64(name.as_bytes()))) }
    }

    /// `part` must have no colon.
    pub(crate) fn key(&self, part: impl std::fmt::Display) -> Vec<u8> {
        [&self.prefix, part.to_string().as_bytes()].concat()
    }
}

/// Checks the size of a user's text that Redis is to store.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    if name.is_empty() || name.len() > MAX_KEY_BYTES {
        return Err(Error::invalid(format!(
            "{what} must have 1 to {MAX_KEY_BYTES} bytes, not {}",
            name.len()
        )));
    }
    Ok(())
}
