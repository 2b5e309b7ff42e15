//! The names of our keys. Each starts with `<namespace>:fb1:`, where 1 is the version of the layout.

use std::sync::Arc;

use crate::Error;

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
