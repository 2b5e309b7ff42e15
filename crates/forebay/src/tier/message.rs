//! What nodes tell each other through the log. The log's key carries the version of this format.

use bytes::{Buf, BufMut};

use crate::Name;

/// A place in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) incarnation: u64,
    pub(crate) number: u64,
}

impl Place {
    pub(crate) fn next(self) -> Self {
        Self { number: self.number + 1, ..self }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Message {
    /// `sender` deleted these entries from the primaries of `view`.
    Changed { sender: u64, view: u64, cache: String, names: Vec<Name> },
    /// The cache's epoch, which is new if it was `cleared`.
    Epoch { cache: String, epoch: u64, cleared: bool },
    /// These leases, which someone waits for, have ended.
    Released { cache: String, names: Vec<Name> },
    /// R9: `node` asks for proof that it has heard of everything up to its `ticket`. It last made sure of who the
    /// primaries are at the ticket `checked`.
    Probe { node: u64, ticket: u64, checked: u64 },
    /// The follower of `set` has delivered all that was committed before the probe at `probe`, and is at `position`.
    Echo { set: u64, probe: Place, position: Vec<u8> },
    /// A node needs the cache's Bloom filter.
    FilterWanted { cache: String },
    /// The cache's Bloom filter is in Redis.
    FilterShared { cache: String },
}

impl Message {
    /// Its kind and its body.
    pub(crate) fn encode(&self) -> (&'static str, Vec<u8>) {
        let body = |numbers: &[u64], rest: &[u8]| {
            numbers.iter().flat_map(|number| number.to_be_bytes()).chain(rest.iter().copied()).collect()
        };
        match self {
            Self::Changed { sender, view, cache, names } => {
                ("changed", with_names(body(&[*sender, *view], &[]), cache, names))
            }
            Self::Epoch { cache, epoch, cleared } => {
                (if *cleared { "clear" } else { "epoch" }, body(&[*epoch], cache.as_bytes()))
            }
            Self::Released { cache, names } => ("released", with_names(Vec::new(), cache, names)),
            Self::Probe { node, ticket, checked } => ("probe", body(&[*node, *ticket, *checked], &[])),
            Self::Echo { set, probe, position } => {
                ("echo", body(&[*set, probe.incarnation, probe.number], position))
            }
            Self::FilterWanted { cache } => ("filter?", body(&[], cache.as_bytes())),
            Self::FilterShared { cache } => ("filter", body(&[], cache.as_bytes())),
        }
    }

    pub(crate) fn decode(kind: &[u8], mut body: &[u8]) -> Option<Self> {
        let mut number = || body.try_get_u64().ok();
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).ok();
        Some(match kind {
            b"changed" => {
                let (sender, view) = (number()?, number()?);
                Self::Changed { sender, view, cache: text(piece(&mut body)?)?, names: names(body)? }
            }
            b"epoch" | b"clear" => {
                Self::Epoch { epoch: number()?, cache: text(body)?, cleared: kind == b"clear" }
            }
            b"released" => Self::Released { cache: text(piece(&mut body)?)?, names: names(body)? },
            b"probe" => Self::Probe { node: number()?, ticket: number()?, checked: number()? },
            b"echo" => Self::Echo {
                set: number()?,
                probe: Place { incarnation: number()?, number: number()? },
                position: body.to_vec(),
            },
            b"filter?" => Self::FilterWanted { cache: text(body)? },
            b"filter" => Self::FilterShared { cache: text(body)? },
            _ => return None,
        })
    }
}

fn with_names(mut body: Vec<u8>, cache: &str, names: &[Name]) -> Vec<u8> {
    for piece in std::iter::once(cache.as_bytes()).chain(names.iter().map(|name| name.as_slice())) {
        // No entry has a longer name, so cutting one short can only invalidate more.
        let length = u16::try_from(piece.len()).unwrap_or(u16::MAX);
        body.put_u16(length);
        body.put_slice(&piece[..length.into()]);
    }
    body
}

fn piece<'a>(body: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = body.try_get_u16().ok()?;
    body.split_off(..length.into())
}

fn names(mut body: &[u8]) -> Option<Vec<Name>> {
    std::iter::from_fn(|| (!body.is_empty()).then(|| piece(&mut body).map(Name::from_slice))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_reads_back_and_no_prefix_of_one_panics() {
        let (cache, names) = (String::from("film"), vec![Name::from_slice(b"42"), Name::new()]);
        let messages = [
            Message::Changed { sender: 1, view: 2, cache: cache.clone(), names: names.clone() },
            Message::Epoch { cache: cache.clone(), epoch: 3, cleared: true },
            Message::Epoch { cache: cache.clone(), epoch: 3, cleared: false },
            Message::Released { cache: cache.clone(), names },
            Message::Probe { node: 4, ticket: 5, checked: 4 },
            Message::Echo { set: 6, probe: Place { incarnation: 7, number: 8 }, position: vec![9] },
            Message::FilterWanted { cache: cache.clone() },
            Message::FilterShared { cache },
        ];
        for message in messages {
            let (kind, body) = message.encode();
            assert_eq!(Message::decode(kind.as_bytes(), &body).as_ref(), Some(&message));
            for length in 0..body.len() {
                assert_ne!(Message::decode(kind.as_bytes(), &body[..length]).as_ref(), Some(&message));
            }
        }
    }
}
