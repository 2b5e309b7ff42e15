//! Requests in the Redis protocol: an array of bulk strings, or one line of words.
//!
//! - A request is flat, so nothing recurses.
//! - The parser keeps its place between calls, and looks again at no more than one header. Time is linear in the
//!   input, however that is split.
//! - A size past the limits is refused when it is announced, and no memory is set aside on a client's word.
//! - What a browser can be made to send (HTTP, TLS, STUN) is a fault on its first line, before anything in it runs.

use std::ops::Range;

use crate::service::{MAX_BATCH_KEYS, MAX_REQUEST_BYTES};

/// A marker, up to ten digits, and CRLF.
const MAX_HEADER_BYTES: usize = 13;
const MAX_INLINE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) words: usize,
    pub(super) bytes: usize,
}

impl Limits {
    pub(super) const AUTHENTICATED: Self = Self { words: MAX_BATCH_KEYS + 1, bytes: MAX_REQUEST_BYTES };
    /// Enough for `HELLO 3 AUTH user token SETNAME name`.
    pub(super) const BEFORE_AUTH: Self = Self { words: 16, bytes: 4 << 10 };
}

/// Input after which the next request cannot be found, so the connection must close.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    #[error("a request must be an array of bulk strings, or one line of text")]
    Malformed,
    #[error("a request may have at most {0} arguments")]
    TooManyWords(usize),
    #[error("this request may have at most {0} bytes")]
    TooLong(usize),
    #[error("a quote is not closed, or no space follows it")]
    Quotes,
    #[error("this port speaks the Redis protocol: send HTTP to the `http` address")]
    Http,
}

#[derive(Default)]
pub(super) struct Parser {
    /// Where to go on. While a bulk string is arriving this is past the end of the input.
    at: usize,
    /// The length of the array being read.
    count: usize,
    words: Vec<Range<usize>>,
}

/// A command and its arguments, or some of them.
#[derive(Clone, Copy)]
pub(super) struct Words<'a> {
    input: &'a [u8],
    ranges: &'a [Range<usize>],
}

impl<'a> Words<'a> {
    pub(super) fn len(self) -> usize {
        self.ranges.len()
    }

    pub(super) fn get(self, index: usize) -> Option<&'a [u8]> {
        self.ranges.get(index).map(|range| &self.input[range.clone()])
    }

    pub(super) fn split_first(self) -> Option<(&'a [u8], Self)> {
        Some((self.get(0)?, Self { ranges: &self.ranges[1..], ..self }))
    }

    pub(super) fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        self.ranges.iter().map(move |range| &self.input[range.clone()])
    }
}

impl Parser {
    /// How far into the input it will not look again, but for one header.
    #[cfg(any(test, fuzzing))]
    pub(super) fn settled(&self) -> usize {
        self.at + MAX_HEADER_BYTES
    }

    /// The bytes that it keeps of the request being read.
    pub(super) fn size(&self) -> usize {
        size_of_val(self.words.as_slice())
    }

    /// Reads on in the request that starts `input`. Once that is whole, returns its size and its words.
    ///
    /// Until then, each call must pass the same input with more at its end.
    pub(super) fn parse<'a>(
        &'a mut self,
        input: &'a mut [u8],
        limits: Limits,
    ) -> Result<Option<(usize, Words<'a>)>, Fault> {
        if self.at == 0 {
            self.words.clear();
            self.words.shrink_to(1024);
        }
        let whole = match input.first() {
            None => false,
            Some(b'*') => self.array(input, limits)?,
            Some(_) => self.line(input, limits)?,
        };
        Ok(whole.then(|| (std::mem::take(&mut self.at), Words { input, ranges: &self.words })))
    }

    fn array(&mut self, input: &[u8], limits: Limits) -> Result<bool, Fault> {
        if self.at == 0 {
            let Some((count, size)) = header(b'*', input)? else { return Ok(false) };
            if count > limits.words {
                return Err(Fault::TooManyWords(limits.words - 1));
            }
            (self.count, self.at) = (count, size);
        }
        while let Some(rest) = input.get(self.at..) {
            if input[self.at - 2..self.at] != *b"\r\n" {
                return Err(Fault::Malformed);
            }
            if self.words.len() == self.count {
                return Ok(true);
            }
            let Some((length, size)) = header(b'$', rest)? else { break };
            let start = self.at + size;
            self.at = start.saturating_add(length).saturating_add(2);
            if self.at > limits.bytes {
                return Err(Fault::TooLong(limits.bytes));
            }
            self.words.push(start..start + length);
        }
        Ok(false)
    }

    fn line(&mut self, input: &mut [u8], limits: Limits) -> Result<bool, Fault> {
        let limit = limits.bytes.min(MAX_INLINE_BYTES);
        let visible = input.len().min(limit);
        let stop = input[self.at..visible].iter().position(|byte| *byte < b' ' && !b"\t\r".contains(byte));
        let Some(end) = stop.map(|stop| self.at + stop) else {
            self.at = visible;
            return if visible == limit { Err(Fault::TooLong(limit)) } else { Ok(false) };
        };
        if input[end] != b'\n' {
            return Err(Fault::Malformed);
        }
        if is_http(input[..end].trim_ascii_end()) {
            return Err(Fault::Http);
        }
        split_line(&mut input[..end], &mut self.words)?;
        if self.words.len() > limits.words {
            return Err(Fault::TooManyWords(limits.words - 1));
        }
        self.at = end + 1;
        Ok(true)
    }
}

/// The command of the request that starts `input`, if that is an array and has come so far.
pub(super) fn next_command(input: &[u8]) -> Option<&[u8]> {
    let (_, start) = header(b'*', input).ok()?.filter(|&(count, _)| count > 0)?;
    let (length, size) = header(b'$', &input[start..]).ok()??;
    input[start + size..].get(..length)
}

/// Reads a line such as `$5\r\n`, and returns its number and its size.
fn header(marker: u8, input: &[u8]) -> Result<Option<(usize, usize)>, Fault> {
    let mut number = 0_usize;
    for (at, &byte) in input.iter().enumerate() {
        match byte {
            _ if at == 0 && byte == marker => {}
            b'0'..=b'9' if (1..MAX_HEADER_BYTES - 2).contains(&at) => {
                number = number.saturating_mul(10).saturating_add(usize::from(byte - b'0'));
            }
            b'\r' if at > 1 => {
                return match input.get(at + 1) {
                    None => Ok(None),
                    Some(b'\n') => Ok(Some((number, at + 2))),
                    Some(_) => Err(Fault::Malformed),
                };
            }
            _ => return Err(Fault::Malformed),
        }
    }
    Ok(None)
}

fn is_http(line: &[u8]) -> bool {
    matches!(line, [.., b' ', b'H', b'T', b'T', b'P', b'/', _, b'.', _])
        || line.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"host:"))
}

/// Splits a line at its spaces. A word in quotes is unescaped where it lies, as it can only shrink.
fn split_line(line: &mut [u8], words: &mut Vec<Range<usize>>) -> Result<(), Fault> {
    let mut at = 0;
    while let Some(&first) = line.get(at) {
        let start = at;
        if first.is_ascii_whitespace() {
            at += 1;
        } else if first == b'"' || first == b'\'' {
            let mut end = start;
            at += 1;
            while let Some((byte, size)) = quoted_byte(first, &line[at..])? {
                line[end] = byte;
                (end, at) = (end + 1, at + size);
            }
            words.push(start..end);
            at += 1;
        } else {
            at += line[at..].iter().take_while(|byte| !byte.is_ascii_whitespace()).count();
            words.push(start..at);
        }
    }
    Ok(())
}

/// The next byte inside quotes and the size of its spelling, or `None` at the closing quote.
fn quoted_byte(quote: u8, rest: &[u8]) -> Result<Option<(u8, usize)>, Fault> {
    let digit = |byte: u8| char::from(byte).to_digit(16).unwrap_or_default() as u8;
    Ok(Some(match (quote, rest) {
        (_, []) => return Err(Fault::Quotes),
        (_, [byte, after @ ..]) if *byte == quote => {
            return if after.first().is_none_or(u8::is_ascii_whitespace) {
                Ok(None)
            } else {
                Err(Fault::Quotes)
            };
        }
        (b'"', &[b'\\', b'x', high, low, ..]) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
            (digit(high) << 4 | digit(low), 4)
        }
        (b'"', [b'\\', b'n', ..]) => (b'\n', 2),
        (b'"', [b'\\', b'r', ..]) => (b'\r', 2),
        (b'"', [b'\\', b't', ..]) => (b'\t', 2),
        (b'"', &[b'\\', byte, ..]) | (_, &[b'\\', byte @ b'\'', ..]) => (byte, 2),
        (_, &[byte, ..]) => (byte, 1),
    }))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::resp::fuzz::{encode, feed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6380), ..ProptestConfig::default() })]

        #[test]
        fn requests_survive_any_split(
            sent in vec((vec(vec(any::<u8>(), 0..20), 0..6), any::<bool>()), 1..6),
            step in 1..40_usize,
        ) {
            let input: Vec<u8> = sent.iter().flat_map(|(request, inline)| encode(request, *inline)).collect();
            let requests = sent.into_iter().map(|(request, _)| request).collect();
            prop_assert_eq!(feed(&input, step, Limits::AUTHENTICATED), (requests, None));
        }
    }

    #[test]
    fn splits_a_line_as_people_type_it() {
        let (requests, fault) =
            feed(b" GET\t\"a b\\n\\\"\"  'it\\'s \\n' O'Neil\n", 3, Limits::AUTHENTICATED);
        assert_eq!(requests, [[&b"GET"[..], b"a b\n\"", b"it's \\n", b"O'Neil"]]);
        assert_eq!(fault, None);
    }

    #[test]
    fn refuses_bad_input_as_soon_as_it_shows() {
        let long_line = [b'a'; MAX_INLINE_BYTES];
        let cases: [(&[u8], Fault); 12] = [
            (b"*1\r\n*", Fault::Malformed),
            (b"*-", Fault::Malformed),
            (b"*1\r\n$1\r\nabc", Fault::Malformed),
            (b"*00000000000", Fault::Malformed),
            (b"\x16", Fault::Malformed),
            (b"*100002\r\n", Fault::TooManyWords(MAX_BATCH_KEYS)),
            (b"*1\r\n$9999999999\r\n", Fault::TooLong(MAX_REQUEST_BYTES)),
            (&long_line, Fault::TooLong(MAX_INLINE_BYTES)),
            (b"GET \"a\n", Fault::Quotes),
            (b"GET \"a\"b\n", Fault::Quotes),
            (b"POST / HTTP/1.1\r\n", Fault::Http),
            (b"Host: example.com\r\n", Fault::Http),
        ];
        for (input, fault) in cases {
            assert_eq!(feed(input, 1, Limits::AUTHENTICATED), (vec![], Some(fault)));
        }
    }
}
