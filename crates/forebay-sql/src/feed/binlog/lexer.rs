//! Splits a logged statement into names and punctuation.
//!
//! A SQL parser will not do here. The statement is bytes in the client's character set, it may hold binary strings,
//! it may be in any server's dialect, and the inside of a `/*! ... */` comment is code.

/// How the session that ran a statement read it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    /// Whether `"` quotes a name.
    pub ansi: bool,
    /// Whether `\` escapes in a string.
    pub backslash: bool,
    /// Whether it is in UTF-8. If not, only names in ASCII can be read.
    pub utf8: bool,
}

impl Default for Dialect {
    fn default() -> Self {
        Self { ansi: false, backslash: true, utf8: true }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A keyword, a number, or a name without quotes.
    Word(&'a [u8]),
    /// A name, with its quotes.
    Quoted(&'a [u8]),
    Text,
    Mark(u8),
    /// A quote or a comment that never ends, or a name that cannot be read.
    Broken,
}

impl Token<'_> {
    /// Whether this is one of `keywords`, which are separated by spaces.
    pub(super) fn is(self, keywords: &str) -> bool {
        let Self::Word(word) = self else { return false };
        keywords.split(' ').any(|keyword| word.eq_ignore_ascii_case(keyword.as_bytes()))
    }

    pub(super) fn name(self) -> Option<String> {
        match self {
            Self::Word(word) => Some(String::from_utf8_lossy(word).into_owned()),
            Self::Quoted([b'`', name @ .., _]) => Some(String::from_utf8_lossy(name).replace("``", "`")),
            Self::Quoted([_, name @ .., _]) => Some(String::from_utf8_lossy(name).replace("\"\"", "\"")),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    rest: &'a [u8],
    dialect: Dialect,
    in_code_comment: bool,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a [u8], dialect: Dialect) -> Self {
        Self { rest: text, dialect, in_code_comment: false }
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub(super) fn peek(&self) -> Option<Token<'a>> {
        self.clone().next()
    }

    /// Passes the next token if it is one of `keywords`.
    pub(super) fn eat(&mut self, keywords: &str) -> bool {
        self.peek().is_some_and(|token| token.is(keywords)) && self.next().is_some()
    }

    /// Passes any run of `keywords`.
    pub(super) fn eat_all(&mut self, keywords: &str) {
        while self.eat(keywords) {}
    }

    fn advance(&mut self, count: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(count.min(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn advance_while(&mut self, test: impl Fn(u8) -> bool) -> &'a [u8] {
        self.advance(self.rest.iter().take_while(|&&byte| test(byte)).count())
    }

    fn quoted(&mut self, quote: u8) -> Token<'a> {
        let is_name = quote == b'`' || (quote == b'"' && self.dialect.ansi);
        let mut at = 1;
        while let Some(&byte) = self.rest.get(at) {
            if byte == quote && self.rest.get(at + 1) != Some(&quote) {
                let quoted = self.advance(at + 1);
                return if is_name { self.checked(quoted, Token::Quoted) } else { Token::Text };
            }
            let escapes = byte == quote || (byte == b'\\' && !is_name && self.dialect.backslash);
            at += 1 + usize::from(escapes);
        }
        self.broken()
    }

    fn checked(&mut self, name: &'a [u8], token: fn(&'a [u8]) -> Token<'a>) -> Token<'a> {
        if self.dialect.utf8 || name.is_ascii() { token(name) } else { self.broken() }
    }

    fn broken(&mut self) -> Token<'a> {
        self.rest = &[];
        Token::Broken
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            match self.rest {
                [] => return None,
                [..=b' ', ..] => self.advance(1),
                [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ', ..] => {
                    self.advance_while(|byte| byte != b'\n')
                }
                [b'/', b'*', b'!', code @ ..] | [b'/', b'*', b'M', b'!', code @ ..] => {
                    (self.rest, self.in_code_comment) = (code, true);
                    self.advance_while(|byte| byte.is_ascii_digit())
                }
                [b'*', b'/', ..] if self.in_code_comment => {
                    self.in_code_comment = false;
                    self.advance(2)
                }
                [b'/', b'*', comment @ ..] => match comment.windows(2).position(|pair| pair == b"*/") {
                    Some(length) => self.advance(length + 4),
                    None => return Some(self.broken()),
                },
                &[quote @ (b'`' | b'"' | b'\''), ..] => return Some(self.quoted(quote)),
                &[byte, ..] if in_word(byte) => {
                    let word = self.advance_while(in_word);
                    return Some(self.checked(word, Token::Word));
                }
                [_, ..] => return Some(Token::Mark(self.advance(1)[0])),
            };
        }
    }
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}
