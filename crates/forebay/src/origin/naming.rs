//! Names: the identity of a key, shared by all of its spellings.

use async_trait::async_trait;
use smallvec::SmallVec;

use crate::Error;

/// The identity of a key. The tiers, the log and the filter know keys only by name.
pub type Name = SmallVec<[u8; 16]>;

/// Room on the stack to write a name in.
pub type NameBuffer = SmallVec<[u8; 512]>;

/// The outcome of naming a key without I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Named {
    /// The spelling is the name.
    AsSpelled,
    /// The name is in the buffer.
    Written,
    /// Only the origin can tell: use [`Naming::ask`].
    Unknown,
}

/// Gives one name to all the spellings that the origin takes for one key, such as `alice` and `ALICE`.
#[async_trait]
pub trait Naming: Send + Sync + 'static {
    /// Names a key, or refuses it with [`Error::invalid`]. Every read calls this, so it must not block or allocate.
    fn name(&self, spelling: &str, buffer: &mut NameBuffer) -> Result<Named, Error>;

    /// Names keys with the origin's help, in order. The call counts against the origin's limits.
    async fn ask(&self, spellings: &[&str]) -> Result<Vec<Result<Name, Error>>, Error>;

    /// Called just before the cache is cleared. The origin's schema may have changed, so the next name and the next
    /// load must not rest on what was known of it.
    fn reset(&self);
}
