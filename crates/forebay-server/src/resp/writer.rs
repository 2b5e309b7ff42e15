//! Replies in RESP2 and RESP3.

use forebay::{Error, ErrorKind};

/// An error reply: a code that clients can match, and a message for people.
pub(super) struct Failure {
    code: &'static str,
    message: String,
}

impl Failure {
    pub(super) fn new(code: &'static str, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    pub(super) fn err(message: impl ToString) -> Self {
        Self::new("ERR", message)
    }
}

/// Redis's own `READONLY` and `TRYAGAIN` are avoided: they make stock clients reconnect or retry at once.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Overloaded => "OVERLOADED",
            ErrorKind::Origin | ErrorKind::Redis => "UNAVAILABLE",
            _ => "ERR",
        };
        Self::new(code, error)
    }
}

#[derive(Default)]
pub(super) struct Writer {
    pub(super) bytes: Vec<u8>,
    pub(super) resp3: bool,
}

impl Writer {
    pub(super) fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    pub(super) fn integer(&mut self, value: impl itoa::Integer) {
        self.header(b':', value);
    }

    #[inline]
    pub(super) fn bulk(&mut self, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        self.bytes.reserve(value.len() + 32);
        self.header(b'$', value.len());
        self.raw(value);
        self.raw(b"\r\n");
    }

    #[inline]
    pub(super) fn bulk_or_nil(&mut self, value: Option<impl AsRef<[u8]>>) {
        match value {
            Some(value) => self.bulk(value),
            None if self.resp3 => self.raw(b"_\r\n"),
            None => self.raw(b"$-1\r\n"),
        }
    }

    pub(super) fn array(&mut self, items: usize) {
        self.header(b'*', items);
    }

    pub(super) fn map(&mut self, pairs: usize) {
        if self.resp3 { self.header(b'%', pairs) } else { self.array(pairs * 2) }
    }

    /// A message may quote a key, so its line breaks are blanked: they would start another reply.
    pub(super) fn failure(&mut self, Failure { code, message }: &Failure) {
        self.raw(format!("-{code} {}\r\n", message.replace(char::is_control, " ")).as_bytes());
    }

    #[inline]
    pub(super) fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    fn header(&mut self, marker: u8, number: impl itoa::Integer) {
        self.bytes.push(marker);
        self.raw(itoa::Buffer::new().format(number).as_bytes());
        self.raw(b"\r\n");
    }
}
