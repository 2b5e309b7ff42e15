//! What a run of changes has touched, in bounded memory, before it is turned into names.

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

/// The most distinct keys of one watch that are held at once. Past it, clearing is quicker than deleting each.
pub(super) const MAX_KEYS: usize = 50_000;

/// The same bound in bytes, for long keys.
const MAX_BYTES: usize = 16 << 20;

/// The value of one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part<'a> {
    Null,
    /// UTF-8, as a client would spell the value.
    Spelled(&'a [u8]),
    /// Text in another character set, which only the server can convert.
    Foreign {
        charset: &'a [u8],
        text: &'a [u8],
    },
}

/// The values of a watch's columns in one row, packed so that short ones need no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Values(SmallVec<[u8; INLINE]>);

const INLINE: usize = 24;

impl Values {
    #[inline]
    pub(super) fn push(&mut self, part: Part<'_>) {
        // A lone short value, the usual key, is laid out with one copy.
        if let (Part::Spelled(text), true) = (part, self.0.is_empty())
            && text.len() <= INLINE - 5
        {
            let mut bytes = [0; INLINE];
            (bytes[0], bytes[1]) = (1, text.len() as u8);
            bytes[5..5 + text.len()].copy_from_slice(text);
            self.0 = SmallVec::from_buf_and_len(bytes, 5 + text.len());
            return;
        }
        let (tag, fields): (u8, &[&[u8]]) = match part {
            Part::Null => (0, &[]),
            Part::Spelled(text) => (1, &[text]),
            Part::Foreign { charset, text } => (2, &[charset, text]),
        };
        self.0.push(tag);
        for field in fields {
            self.0.extend_from_slice(&(field.len() as u32).to_le_bytes());
            self.0.extend_from_slice(field);
        }
    }

    #[inline]
    pub(super) fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        fn field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
            let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            rest.split_off(..length as usize)
        }
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || match rest.split_off_first()? {
            0 => Some(Part::Null),
            1 => field(&mut rest).map(Part::Spelled),
            _ => Some(Part::Foreign { charset: field(&mut rest)?, text: field(&mut rest)? }),
        })
    }
}

/// The keys of one watch.
#[derive(Clone, Debug)]
pub(super) enum Keys {
    Some { values: HashSet<Values>, bytes: usize },
    All,
}

impl Keys {
    #[inline]
    pub(super) fn add(&mut self, new: Values) {
        let Self::Some { values, bytes } = self else { return };
        let length = new.0.len();
        *bytes += if values.insert(new) { length } else { 0 };
        if values.len() > MAX_KEYS || *bytes > MAX_BYTES {
            *self = Self::All;
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Some { values, .. } => values.len(),
            Self::All => 1,
        }
    }
}

/// Keys, by the index of their watch.
#[derive(Clone, Debug, Default)]
pub(super) struct Touched(HashMap<usize, Keys>);

impl Touched {
    #[inline]
    pub(super) fn keys(&mut self, watch: usize) -> &mut Keys {
        self.0.entry(watch).or_insert_with(|| Keys::Some { values: HashSet::default(), bytes: 0 })
    }

    pub(super) fn clear(&mut self, watches: impl IntoIterator<Item = usize>) {
        self.0.extend(watches.into_iter().map(|watch| (watch, Keys::All)));
    }

    pub(super) fn is_cleared(&self, watch: usize) -> bool {
        matches!(self.0.get(&watch), Some(Keys::All))
    }

    /// Leaves `other` empty.
    pub(super) fn merge(&mut self, other: &mut Self) {
        if self.is_empty() {
            return std::mem::swap(self, other);
        }
        for (watch, keys) in other.0.drain() {
            let own = self.keys(watch);
            match keys {
                Keys::Some { values, .. } => values.into_iter().for_each(|values| own.add(values)),
                Keys::All => *own = Keys::All,
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many keys there are. A cleared watch counts as one.
    pub(super) fn len(&self) -> usize {
        self.0.values().map(Keys::len).sum()
    }

    pub(super) fn watches(&self) -> impl Iterator<Item = usize> {
        self.0.keys().copied()
    }

    pub(super) fn into_keys(self) -> impl Iterator<Item = (usize, Keys)> {
        self.0.into_iter()
    }
}
