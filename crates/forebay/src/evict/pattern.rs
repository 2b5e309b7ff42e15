//! Which keys a rule could ever name. A scan deletes those and no others.

use regex_lite::Regex;

use crate::Error;

/// The form of some of a rule's keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPattern {
    /// The template as it was written, for messages.
    pub template: String,
    /// What its keys are made of, in order.
    pub pieces: Vec<Piece>,
}

/// A part of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Piece {
    /// Exactly this text.
    Literal(String),
    /// A whole decimal number, with no leading zero.
    Integer {
        /// Whether it may be negative.
        signed: bool,
    },
    /// Any text.
    Text,
}

impl Piece {
    fn literal(&self) -> Option<&str> {
        if let Self::Literal(text) = self { Some(text) } else { None }
    }
}

impl KeyPattern {
    /// The one key that it stands for, if nothing in it varies.
    pub(super) fn constant(&self) -> Option<String> {
        self.pieces.iter().map(Piece::literal).collect()
    }

    /// The text that all its keys start with.
    pub(super) fn prefix(&self) -> String {
        self.pieces.iter().map_while(Piece::literal).collect()
    }

    pub(super) fn has_text(&self) -> bool {
        self.pieces.contains(&Piece::Text)
    }

    pub(super) fn has_literal(&self) -> bool {
        self.pieces.iter().filter_map(Piece::literal).any(|text| !text.is_empty())
    }

    fn regex(&self) -> String {
        let piece = |piece: &Piece| match piece {
            Piece::Literal(text) => regex_lite::escape(text),
            Piece::Integer { signed: false } => "(?:0|[1-9][0-9]{0,19})".into(),
            Piece::Integer { signed: true } => "(?:0|-?[1-9][0-9]{0,19})".into(),
            Piece::Text => ".*".into(),
        };
        self.pieces.iter().map(piece).collect()
    }
}

/// Several patterns as one, so that one scan serves them all.
pub(super) struct Matcher {
    pub(super) prefix: String,
    whole: Regex,
}

impl Matcher {
    pub(super) fn new(patterns: &[&KeyPattern]) -> Result<Option<Self>, Error> {
        let shared = |a: String, b: String| {
            a.chars().zip(b.chars()).map_while(|(a, b)| (a == b).then_some(a)).collect()
        };
        let Some(prefix) = patterns.iter().map(|pattern| pattern.prefix()).reduce(shared) else {
            return Ok(None);
        };
        let choices: Vec<String> = patterns.iter().map(|pattern| pattern.regex()).collect();
        let whole = Regex::new(&format!(r"(?s)\A(?:{})\z", choices.join("|")))
            .map_err(|_| Error::config("the keys are too many or too long for one rule: split it"))?;
        Ok(Some(Self { prefix, whole }))
    }

    pub(super) fn matches(&self, key: &str) -> bool {
        self.whole.is_match(key)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn between(before: &str, piece: Piece, after: &str) -> KeyPattern {
        let pieces = vec![Piece::Literal(before.into()), piece, Piece::Literal(after.into())];
        KeyPattern { template: String::new(), pieces }
    }

    #[test]
    fn an_integer_is_matched_whole_and_as_digits() {
        let patterns =
            [&between("user:", Piece::Integer { signed: false }, ""), &between("used:", Piece::Text, ":x")];
        let matcher = Matcher::new(&patterns).unwrap().unwrap();
        assert_eq!(matcher.prefix, "use");
        for key in ["user:0", "user:42", "user:18446744073709551615", "used:a:\nb:x"] {
            assert!(matcher.matches(key), "{key}");
        }
        let live =
            ["user:42:cart", "user:", "user:-1", "user:007", "user:4２", "user:42\n", "my:user:42", "used:a"];
        for key in live {
            assert!(!matcher.matches(key), "{key}");
        }
    }

    proptest! {
        #[test]
        fn literal_text_stays_text(before in "[ -/:-~\n]{0,8}", after in "[ -/:-~\n]{0,8}", id: i64, other in "[ -/:-~]") {
            let pattern = between(&before, Piece::Integer { signed: true }, &after);
            let matcher = Matcher::new(&[&pattern]).unwrap().unwrap();
            let (key, longer) = (format!("{before}{id}{after}"), format!("{before}{id}{other}{after}"));
            prop_assert!(matcher.matches(&key) && !matcher.matches(&longer));
        }
    }
}
