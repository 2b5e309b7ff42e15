//! The events of a binlog, as far as they matter to a cache.
//!
//! The client library frames events, but passes over MariaDB's own and decodes every column of every row. So their
//! bodies are read here. An event is harmless only if it is listed as harmless: any other is [`Event::Unreadable`].

use std::borrow::Cow;
use std::io::Read;

use super::cursor::{Cursor, big_endian};
use super::lexer::Dialect;
use super::position::Xid;

/// The largest event that a server sends, and so the most that a compressed one may inflate to.
const MAX_EVENT_BYTES: usize = 1 << 30;

/// Set on events that a replica may skip if it does not know them.
const IGNORABLE: u16 = 0x80;

pub(super) enum Event<'a> {
    /// The first event of a file.
    Format,
    /// What follows comes from the file with this name.
    Rotate(&'a [u8]),
    /// The server has nothing more to send.
    Heartbeat,
    /// A transaction or a lone statement follows. On MariaDB this event also stands for `BEGIN`.
    Start {
        id: TransactionId,
        begins: bool,
    },
    /// The statement `BEGIN`, which is too frequent to be lexed.
    Begin,
    Query(Query<'a>),
    /// Gives a number to a table, and describes its columns.
    TableMap {
        table: u64,
        map: &'a [u8],
    },
    Rows(Rows<'a>),
    Commit,
    Prepare(Xid),
    /// The next events, of this many bytes, were inflated from this one.
    Payload(usize),
    Harmless,
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TransactionId {
    Gtid {
        source: [u8; 16],
        number: u64,
    },
    /// Anonymous, tagged, or MariaDB's.
    Other,
}

pub(super) struct Query<'a> {
    /// The session's default schema.
    pub schema: Cow<'a, str>,
    pub text: Cow<'a, [u8]>,
    pub dialect: Dialect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Insert,
    Update,
    /// An update whose JSON columns may hold differences in place of values.
    PartialUpdate,
    Delete,
}

pub(super) struct Rows<'a> {
    pub table: u64,
    pub operation: Operation,
    pub columns: usize,
    /// Which columns the first image of each row has, and which the second has.
    pub present: [&'a [u8]; 2],
    pub images: &'a [u8],
    pub compressed: bool,
}

impl<'a> Rows<'a> {
    /// The rows' bytes. They are inflated only here, so tables that nobody watches cost nothing.
    pub(super) fn images(&self) -> Option<Cow<'a, [u8]>> {
        plain(self.images, self.compressed)
    }
}

impl<'a> Event<'a> {
    /// Reads the body of an event, which has no header and no checksum.
    pub(super) fn parse(code: u8, flags: u16, body: &'a [u8]) -> Self {
        Self::try_parse(code, flags, Cursor(body)).unwrap_or(Self::Unreadable)
    }

    fn try_parse(code: u8, flags: u16, mut body: Cursor<'a>) -> Option<Self> {
        use Operation::{Delete, Insert, PartialUpdate, Update};
        Some(match code {
            2 if is_begin(body) => Self::Begin,
            2 => Self::Query(query(body, 0, false)?),
            // LOAD DATA in statement format.
            18 => Self::Query(query(body, 13, false)?),
            165 => Self::Query(query(body, 0, true)?),
            4 => Self::Rotate(body.0.get(8..)?),
            15 => Self::Format,
            16 => Self::Commit,
            19 => Self::TableMap { table: body.number(6)?, map: body.0.get(2..)? },
            23 | 30 | 166 | 169 => Self::Rows(rows(body, code, Insert)?),
            24 | 31 | 167 | 170 => Self::Rows(rows(body, code, Update)?),
            25 | 32 | 168 | 171 => Self::Rows(rows(body, code, Delete)?),
            39 => Self::Rows(rows(body, code, PartialUpdate)?),
            27 | 41 => Self::Heartbeat,
            33 => {
                let source = body.take(17)?[1..].try_into().ok()?;
                Self::Start { id: TransactionId::Gtid { source, number: body.number(8)? }, begins: false }
            }
            34 | 42 => Self::Start { id: TransactionId::Other, begins: false },
            162 => Self::Start { id: TransactionId::Other, begins: body.0.get(12)? & 1 == 0 },
            38 => prepare(body)?,
            40 => Self::Payload(inflated_size(body)?),
            // The end of a file, the context of a statement, the data of LOAD DATA, comments, and the books that
            // servers keep for replication and recovery.
            3 | 5 | 9 | 11 | 13 | 14 | 17 | 28 | 29 | 35 | 36 | 37 | 160 | 161 | 163 | 164 => Self::Harmless,
            _ if flags & IGNORABLE != 0 => Self::Harmless,
            _ => return None,
        })
    }
}

fn query(body: Cursor<'_>, more_header: usize, compressed: bool) -> Option<Query<'_>> {
    let [status, schema, text] = query_parts(body, more_header)?;
    let (schema, dialect) = (String::from_utf8_lossy(schema), dialect(Cursor(status)));
    Some(Query { schema, text: plain(text, compressed)?, dialect })
}

fn is_begin(body: Cursor<'_>) -> bool {
    matches!(query_parts(body, 0), Some([.., b"BEGIN"]))
}

/// The session's settings, its default schema, and the statement.
fn query_parts(mut body: Cursor<'_>, more_header: usize) -> Option<[&[u8]; 3]> {
    let schema_length = body.take(11)?[8];
    let status_length = body.number(2)?;
    body.take(more_header)?;
    let (status, schema) = (body.take(status_length as usize)?, body.take(schema_length.into())?);
    body.byte()?;
    Some([status, schema, body.0])
}

/// Reads the session's settings. Every server writes these five before any other.
fn dialect(mut status: Cursor<'_>) -> Dialect {
    let mut dialect = Dialect { utf8: false, ..Dialect::default() };
    let mut read_one = || match status.byte()? {
        0 | 3 => status.take(4).map(drop),
        6 => status.prefixed(1).map(drop),
        1 => status
            .number(8)
            .map(|mode| (dialect.ansi, dialect.backslash) = (mode & 4 != 0, mode >> 20 & 1 == 0)),
        4 => status.number(6).map(|collations| {
            dialect.utf8 =
                matches!(collations as u16, 33 | 45 | 46 | 76 | 83 | 192..=247 | 255..=323 | 2048..2560);
        }),
        _ => None,
    };
    while read_one().is_some() {}
    dialect
}

fn rows(mut body: Cursor<'_>, code: u8, operation: Operation) -> Option<Rows<'_>> {
    let table = body.number(6)?;
    body.take(2)?;
    if matches!(code, 30..=39 | 169..) {
        let length = body.number(2)?.checked_sub(2)?;
        body.take(length as usize)?;
    }
    let columns = body.packed()?;
    let first = body.bitmap(columns)?;
    let second = match operation {
        Operation::Insert | Operation::Delete => first,
        Operation::Update | Operation::PartialUpdate => body.bitmap(columns)?,
    };
    Some(Rows {
        table,
        operation,
        columns,
        present: [first, second],
        images: body.0,
        compressed: code >= 166,
    })
}

fn prepare(mut body: Cursor<'_>) -> Option<Event<'_>> {
    if body.byte()? != 0 {
        // XA COMMIT ... ONE PHASE.
        return Some(Event::Commit);
    }
    let (format, global, branch) = (body.number(4)?, body.number(4)?, body.number(4)?);
    Some(Event::Prepare(Xid::new(body.take(global as usize)?, body.take(branch as usize)?, format)))
}

/// A payload opens with a list of fields, each a type, a length and a number.
fn inflated_size(mut body: Cursor<'_>) -> Option<usize> {
    let mut size = None;
    loop {
        let field = body.packed()?;
        if field == 0 {
            return size;
        }
        let length = body.packed()?;
        let mut value = Cursor(body.take(length)?);
        match field {
            1 => size = size.or(value.packed()),
            3 => size = value.packed(),
            _ => {}
        }
    }
}

/// MariaDB compresses with zlib, after a byte that holds the width of the inflated length, and that length.
fn plain(bytes: &[u8], compressed: bool) -> Option<Cow<'_, [u8]>> {
    if !compressed {
        return Some(Cow::Borrowed(bytes));
    }
    let mut bytes = Cursor(bytes);
    let width = bytes.byte().filter(|header| header & 0xf8 == 0x80)? & 7;
    let length = big_endian(bytes.take(width.into())?).min(MAX_EVENT_BYTES as u64);
    let mut inflated = Vec::new();
    flate2::bufread::ZlibDecoder::new(bytes.0).take(length + 1).read_to_end(&mut inflated).ok()?;
    (inflated.len() as u64 == length).then_some(Cow::Owned(inflated))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_event_is_unreadable_unless_it_says_that_it_may_be_skipped() {
        let incident = 26;
        for code in [0, incident, 43, 172, 255] {
            assert!(matches!(Event::parse(code, 0, &[0; 64]), Event::Unreadable), "{code}");
        }
        assert!(matches!(Event::parse(200, IGNORABLE, &[]), Event::Harmless));
    }

    #[test]
    fn compressed_bytes_must_inflate_to_their_stated_length() {
        let mut deflated = vec![0x81, 5];
        flate2::read::ZlibEncoder::new(&b"hello"[..], flate2::Compression::fast())
            .read_to_end(&mut deflated)
            .unwrap();
        assert_eq!(plain(&deflated, true).unwrap(), &b"hello"[..]);
        assert_eq!(plain(&deflated[..6], true), None);
        for wrong in [4, 6] {
            deflated[1] = wrong;
            assert_eq!(plain(&deflated, true), None);
        }
    }

    #[test]
    fn no_bytes_make_the_parser_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut readable = 0;
        for _ in 0..100_000 {
            let most = random.choice([3, 255]).unwrap();
            let body: Vec<u8> = (0..random.usize(..48)).map(|_| random.u8(..=most)).collect();
            if let Event::Rows(rows) = Event::parse(random.u8(..), 0, &body) {
                readable += usize::from(rows.images().is_some());
            }
        }
        assert!(readable > 100);
    }
}
