//! Who may do what, for both protocols.

use subtle::ConstantTimeEq;

use crate::Config;

/// What a client may do. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    None,
    Read,
    Write,
}

/// What a client with the read token is told when it tries more.
pub(crate) const READ_TOKEN_ONLY: &str = "this is the read_token, which can only read: use `token`";

pub(crate) struct Tokens(Vec<(String, Access)>);

impl Tokens {
    pub(crate) fn new(config: &Config) -> Self {
        let tokens = [(&config.token, Access::Write), (&config.read_token, Access::Read)];
        Self(tokens.into_iter().filter_map(|(token, access)| Some((token.clone()?, access))).collect())
    }

    /// Whether clients must show a token.
    pub(crate) fn required(&self) -> bool {
        !self.0.is_empty()
    }

    /// What a client that shows no token may do.
    pub(crate) fn anonymous(&self) -> Access {
        if self.required() { Access::None } else { Access::Write }
    }

    /// What `offered` grants. The time that this takes does not show how much of it was right.
    pub(crate) fn grant(&self, offered: &[u8]) -> Access {
        let matches = self.0.iter().filter(|(token, _)| token.as_bytes().ct_eq(offered).into());
        matches.map(|(_, access)| *access).max().unwrap_or(self.anonymous())
    }
}
