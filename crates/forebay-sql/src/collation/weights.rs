//! Turns the weights that a collation gives to text into a name, and names ASCII text without them.
//!
//! Invariants:
//! - A name depends only on the weight, and different weights have different names. A weight that some ASCII text
//!   would have, letter by letter, is named by that text in its folded form; any other by its bytes after `0xFF`.
//! - Text is named locally only if each of its letters, and each pair of neighbours, was seen on the server to
//!   weigh as the letters do alone. So a contraction, such as Czech `ch`, or an ignorable letter, is always asked.

use foldhash::HashMap;
use forebay::NameBuffer;

/// Starts a name that is a weight. No UTF-8 text has this byte.
const WEIGHED: u8 = 0xFF;

/// The ASCII letters that may be named locally.
pub(super) const PRINTABLE: std::ops::RangeInclusive<u8> = b' '..=b'~';

/// The weight of a text at each level of its collation: letters, then accents, then case.
pub(super) type Weight = Vec<Vec<u8>>;

pub(super) struct Alphabet {
    /// Whether trailing spaces are ignored.
    pads: bool,
    /// The weight of a space, and so the width of one letter's weight at each level.
    space: Weight,
    /// The folded letter that has each weight, with the levels joined.
    letters: HashMap<Vec<u8>, u8>,
    /// The folded form of each byte, or 0 if it is not named locally.
    folded: [u8; 256],
    /// For each letter, a bit for each letter that weighs differently after it.
    joined: [u128; 128],
}

impl Alphabet {
    /// `weigh` gives the weight of one or two printable letters, or `None` if the character set lacks them.
    pub(super) fn learn<'a>(pads: bool, weigh: impl Fn(&[u8]) -> Option<&'a Weight>) -> Self {
        let space = weigh(b" ").cloned().unwrap_or_default();
        let mut alphabet =
            Self { pads, space, letters: HashMap::default(), folded: [0; 256], joined: [0; 128] };
        // Of the letters that weigh the same, a space or else a lowercase letter stands for all.
        for letter in [b' '].into_iter().chain(b'a'..=b'z').chain(PRINTABLE) {
            let Some(weight) = weigh(&[letter]) else { continue };
            let single = weight.iter().map(Vec::len).eq(alphabet.space.iter().map(Vec::len));
            if single && weight.iter().all(|level| !level.is_empty()) {
                alphabet.folded[usize::from(letter)] =
                    *alphabet.letters.entry(weight.concat()).or_insert(letter);
            }
        }
        for pair in PRINTABLE.flat_map(|first| PRINTABLE.map(move |second| [first, second])) {
            let (mut local, mut weighed) = (NameBuffer::new(), NameBuffer::new());
            alphabet.fold(&pair, &mut local);
            let weight = weigh(&pair).inspect(|weight| alphabet.name_weight(weight, &mut weighed));
            if weight.is_none() || local != weighed {
                alphabet.joined[usize::from(pair[0])] |= 1 << pair[1];
            }
        }
        alphabet
    }

    #[inline]
    pub(super) fn is_own_name(&self, text: &str) -> bool {
        let text = text.as_bytes();
        text.iter().all(|&letter| self.folded[usize::from(letter)] == letter)
            && !(self.pads && text.ends_with(b" "))
            && self.is_local(text)
    }

    /// Names `text` if that needs no weight.
    pub(super) fn name_text(&self, text: &str, name: &mut NameBuffer) -> bool {
        let local = self.is_local(text.as_bytes());
        if local {
            self.fold(text.as_bytes(), name);
        }
        local
    }

    #[inline]
    fn is_local(&self, text: &[u8]) -> bool {
        text.iter().all(|&letter| self.folded[usize::from(letter)] != 0)
            && text.windows(2).all(|pair| self.joined[usize::from(pair[0])] >> pair[1] & 1 == 0)
    }

    fn fold(&self, text: &[u8], name: &mut NameBuffer) {
        let start = name.len();
        name.extend(text.iter().map(|&letter| self.folded[usize::from(letter)]));
        while self.pads && name[start..].ends_with(b" ") {
            name.pop();
        }
    }

    pub(super) fn name_weight(&self, weight: &Weight, name: &mut NameBuffer) {
        let levels: Vec<_> =
            weight.iter().zip(&self.space).map(|(level, space)| self.trim(level, space)).collect();
        if let Some(text) = self.spell(&levels) {
            return name.extend(text);
        }
        name.push(WEIGHED);
        for level in levels {
            name.extend((level.len() as u32).to_be_bytes());
            name.extend_from_slice(level);
        }
    }

    fn trim<'a>(&self, mut level: &'a [u8], space: &[u8]) -> &'a [u8] {
        while self.pads && !space.is_empty() && level.ends_with(space) {
            level = &level[..level.len() - space.len()];
        }
        level
    }

    /// The folded ASCII text that has these trimmed weights, if there is one.
    fn spell(&self, levels: &[&[u8]]) -> Option<Vec<u8>> {
        let mut length = 0;
        for (level, space) in levels.iter().zip(&self.space) {
            length = length.max(level.len().checked_div(space.len())?);
            if level.len() % space.len() != 0 {
                return None;
            }
        }
        let mut weight = Vec::new();
        let letter = |index: usize| {
            weight.clear();
            for (level, space) in levels.iter().zip(&self.space) {
                let own = level.get(index * space.len()..(index + 1) * space.len());
                weight.extend_from_slice(own.or(self.pads.then_some(space.as_slice()))?);
            }
            self.letters.get(&weight).copied()
        };
        (0..length).map(letter).collect()
    }
}
