//! Properties of the binlog's parsers. Above all, what cannot be read must clear, and never pass.

use foldhash::HashSet;

use super::cursor::Cursor;
use super::event::{Event, Operation, Rows};
use super::lexer::{Dialect, Lexer, Token};
use super::position::Position;
use super::rows::{Plan, Take};
use super::spelling::Speller;
use super::statement::{Object, Statement, Write};
use super::table_map::{self, Storage};
use crate::column::{Column, ColumnType};
use crate::feed::touched::{Keys, Touched, Values};
use crate::fuzz::Target;

/// An event's code, and its body.
pub(crate) const EVENTS: Target = (
    "events",
    events,
    &[
        b"\x02fromtime\x04\0\0\x10\0\x01\x04\0\0\0\0\0\0\0\x04\x21\0\x21\0\x21\0shop\0TRUNCATE film",
        b"\xa5\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x81\x05\x78\x9c\xcb\x48\xcd\xc9\xc9\x07\0\x06\x2c\x02\x15",
        b"\x13table.\0\0\x04shop\0\x04film\0\x02\x03\x0f\x02\x10\0",
        b"\x1ftable.\0\0\x02\0\x02\x03\x03\0\x01\0\0\0\x01a\0\x02\0\0\0\x01b",
        b"\xa6table.\0\0\x01\x01\x81\x05\x78\x9c\xcb\x48\xcd\xc9\xc9\x07\0\x06\x2c\x02\x15",
        b"\x21\0sixteen bytes...\x07\0\0\0\0\0\0\0",
        b"\x26\0\x01\0\0\0\x01\0\0\0\x01\0\0\0ab",
        b"\x28\x02\x01\0\x03\x03\xfc\0\x01\x01\x01\x09\0",
    ],
);

/// A byte that picks the operation and the kind of text; a table map's columns after their length; two bitmaps of two
/// bytes; and images.
pub(crate) const ROWS: Target = (
    "rows",
    rows,
    &[
        b"\x01\x06\x02\x03\x0f\x02\x10\0\x03\0\x03\0\0\x01\0\0\0\x01a\0\x02\0\0\0\x01b",
        b"\0\x0a\x04\xf6\x12\x13\x0a\x04\x06\x02\x03\x01\x0f\0\0\0\0\x80\x13\x5a\x99\x78\x1e\x50\xea\0\x0a\x7f\xff\xff\xf6\x4f\xac\x0f",
        b"\x07\x0e\x05\xfe\xfe\x10\x11\x0d\x07\xf7\x01\xf8\x01\x03\x01\x02\x1f\0\0\0\0\x02\x03\x01\x02\x43\xf2\xb6\x2e\x07\x6a",
        b"\x0a\x06\x02\xf5\xfc\x02\x01\x01\x03\0\x02\0\0\x01j\x02\xe9a\x01\x01\0\x01b",
    ],
);

/// A byte that picks the dialect, and text.
pub(crate) const STATEMENTS: Target = (
    "statements",
    statements,
    &[
        b"6/*!40000 ALTER TABLE `shop`.`fi``lm` COMMENT 'it\\'s', RENAME TO b */ -- note",
        b"6UPDATE a JOIN (SELECT f(1) FROM b) x ON a.id = x.id, film SET n = \"1\" # note",
        b"5CREATE OR REPLACE VIEW \"v\" AS SELECT lib.f('c:\\')",
        b"6SET STATEMENT a=1 FOR INSERT IGNORE INTO t(a) VALUES (1) ON DUPLICATE KEY UPDATE a = 2",
        b"2LOAD DATA INFILE 'x' INTO TABLE t; CALL p; DELETE FROM u WHERE 1",
        b"6DROP DATABASE IF EXISTS shop",
        b"6XA COMMIT X'61',X'',1",
    ],
);

pub(crate) const POSITIONS: Target = (
    "positions",
    positions,
    &[br#"[1,{"server":18446744073709551615,"place":{"file":20,"offset":3000000000},"created":1798887600,
         "prepared":{"touches":{"500000000000":[600000000000]},"watches":[600000000000,700000000000]}}]"#],
);

/// An event that is cut short is of the same kind or unreadable. So it never turns harmless, or into a commit.
fn events(input: &[u8]) -> bool {
    let Some((&code, body)) = input.split_first() else { return false };
    let event = Event::parse(code, 0, body);
    for length in (0..body.len().min(48)).chain(body.len().checked_sub(1)) {
        let cut = Event::parse(code, 0, &body[..length]);
        assert!(
            matches!(cut, Event::Unreadable)
                || std::mem::discriminant(&cut) == std::mem::discriminant(&event)
        );
    }
    match event {
        Event::TableMap { map, .. } => {
            let mut map = Cursor(map);
            table_map::table(&mut map).and_then(|_| table_map::columns(map)).is_some()
        }
        Event::Rows(rows) => {
            assert!(rows.present.iter().all(|present| present.len() == rows.columns.div_ceil(8)));
            rows.images().is_some()
        }
        other => !matches!(other, Event::Unreadable),
    }
}

/// Rows give the same keys however they are split into events, and rows that are cut short give no other key.
fn rows(input: &[u8]) -> bool {
    let mut input = Cursor(input);
    let mut header = || {
        let (choice, columns) = (input.byte()?, table_map::columns(Cursor(input.prefixed(1)?))?);
        Some((usize::from(choice), columns, [input.take(2)?, input.take(2)?]))
    };
    let Some((choice, columns, present)) = header() else { return false };
    let operation =
        [Operation::Insert, Operation::Update, Operation::PartialUpdate, Operation::Delete][choice % 4];
    let take = |(watch, storage): (usize, &Storage)| {
        let key = Some(vec![(watch, Speller::of(&column(choice / 4), *storage)?)]);
        Some(Take { watch, inserts: true, deletes: true, updates: vec![0, watch], key })
    };
    let plan = Plan::new(&columns, columns.iter().enumerate().take(8).filter_map(take).collect());
    // The keys of each watch, or `None` for all.
    let walk = |images: &[u8]| {
        let (mut touched, mut keys) = (Touched::default(), vec![Some(HashSet::<Values>::default()); 8]);
        let rows = Rows { table: 1, operation, columns: columns.len(), present, images, compressed: false };
        plan.walk(&rows, &mut touched);
        for (watch, found) in touched.into_keys() {
            keys[watch] = if let Keys::Some { values, .. } = found { Some(values) } else { None };
        }
        keys
    };
    let (images, whole) = (input.0, walk(input.0));
    if !whole.iter().flatten().any(|keys| !keys.is_empty()) {
        return false;
    }
    assert_eq!(walk(&images.repeat(2)), whole);
    let (start, end) = images.split_at(choice % images.len());
    for ((start, end), whole) in walk(start).iter().zip(walk(end)).zip(&whole) {
        if let (Some(start), Some(end), Some(whole)) = (start, end, whole) {
            assert_eq!(&(start | &end), whole);
        }
    }
    true
}

fn column(choice: usize) -> Column {
    let (kind, charset, declared) = [
        (ColumnType::Char, "utf8mb4", "enum('a','b')"),
        (ColumnType::Binary, "utf8mb4", r"set('it''s','\\n','?')"),
        (ColumnType::Text, "latin1", "enum('"),
        (ColumnType::Uuid, "utf16", ""),
        (ColumnType::Other, "binary", "inet4"),
        (ColumnType::Other, "binary", "inet6"),
    ][choice % 6];
    let (charset, declared) = (Some(charset.to_owned()), declared.to_owned());
    Column { charset, declared, length: 4, unsigned: choice % 2 == 1, ..Column::new("key", kind) }
}

/// Comments, spaces and the insides of strings change nothing, and whatever is quoted stays one name or one string.
fn statements(input: &[u8]) -> bool {
    let Some((&choice, text)) = input.split_first() else { return false };
    let dialect = Dialect { ansi: choice & 1 != 0, backslash: choice & 2 != 0, utf8: choice & 4 != 0 };
    let read = |text: &[u8]| Statement::classify(text, "shop", dialect);
    let body = |text: &[u8]| Write::of_body(str::from_utf8(text).ok()?, "shop", dialect, choice & 8 != 0);

    if let Ok(name) = str::from_utf8(text)
        && dialect.utf8
    {
        let string = name.replace('\'', "''").replace('\\', if dialect.backslash { r"\\" } else { r"\" });
        let quoted = format!("ALTER TABLE a COMMENT '{string}', RENAME `{}`", name.replace('`', "``"));
        let tables = [Object::new("shop", "a"), Object::new("shop", name)].into();
        assert!(matches!(read(quoted.as_bytes()), Statement::Alter { tables: found, .. } if found == tables));
    }

    let (statement, mut respaced) = (read(text), Vec::new());
    for token in Lexer::new(text, dialect) {
        match token {
            Token::Word(word) | Token::Quoted(word) => respaced.extend(word),
            Token::Text => respaced.extend(b"'TABLE `'"),
            Token::Mark(mark) => respaced.push(mark),
            Token::Broken => {
                use Statement::{Harmless, Program, Unknown};
                assert!(matches!(statement, Unknown | Harmless | Program { .. }) && body(text).is_none());
                return false;
            }
        }
        respaced.extend(b" /* ' */ ");
    }
    // The id of an XA transaction is taken as it is written.
    assert!(
        matches!(statement, Statement::XaCommit(_) | Statement::XaRollback(_))
            || read(&respaced) == statement
    );
    assert!(str::from_utf8(text).is_err() || body(&respaced) == body(text));
    statement != Statement::Unknown
}

/// Only format 1 is read, and a position is saved as it was read.
fn positions(input: &[u8]) -> bool {
    let Some(position) = Position::decode(input) else { return false };
    assert!(input.trim_ascii()[1..].trim_ascii().starts_with(b"1"));
    assert_eq!(Position::decode(&position.encode()), Some(position));
    true
}
