//! Bare blocking clients for a node's two protocols. None ever repeats a request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use crate::history::{Key, Row, Source, Version};

pub(crate) struct Wire(BufReader<TcpStream>);

pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) source: Source,
    pub(crate) date: String,
    pub(crate) body: Vec<u8>,
}

/// The strings of a reply in the Redis protocol, with `null` for each nil; or its error.
pub(crate) type Reply = Result<Vec<u8>, String>;

impl Wire {
    pub(crate) fn connect(port: u16, timeout: Duration) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), timeout)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Sends inline commands, one a line, and reads the reply to the first.
    pub(crate) fn command(&mut self, lines: &str) -> io::Result<Reply> {
        self.0.get_mut().write_all(format!("{lines}\r\n").as_bytes())?;
        self.reply()
    }

    pub(crate) fn reply(&mut self) -> io::Result<Reply> {
        let (mut strings, mut left) = (Vec::new(), 1);
        while left > 0 {
            let line = self.line()?;
            match (line.as_bytes()[0], line[1..].parse::<usize>()) {
                (b'-', _) => return Ok(Err(line)),
                (b'*', Ok(count)) => left += count,
                (b'$', Ok(length)) => self.append(length + 2, &mut strings)?,
                (b'$', Err(_)) => strings.extend_from_slice(b"null"),
                _ => {}
            }
            left -= 1;
        }
        Ok(Ok(strings))
    }

    /// Sends a request such as `GET /readyz`. Each of `headers` ends its line.
    pub(crate) fn request(&mut self, line: &str, headers: &str, body: &str) -> io::Result<Response> {
        let head = format!("{line} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {}", body.len());
        self.0.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
        let status = self.line()?[9..12].parse().expect("a status");
        let mut response =
            Response { status, source: Source::Unnamed, date: String::new(), body: Vec::new() };
        let mut length = 0;
        while let Some((name, value)) = self.line()?.split_once(':') {
            match (name, value.trim()) {
                ("content-length", value) => length = value.parse().expect("a length"),
                ("date", value) => response.date = value.into(),
                ("forebay-source", value) => response.source = source(value),
                _ => {}
            }
        }
        self.append(length, &mut response.body)?;
        Ok(response)
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        if !line.ends_with("\r\n") {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        line.truncate(line.len() - 2);
        Ok(line)
    }

    fn append(&mut self, length: usize, to: &mut Vec<u8>) -> io::Result<()> {
        let start = to.len();
        to.resize(start + length, 0);
        self.0.read_exact(&mut to[start..])
    }
}

fn source(name: &str) -> Source {
    match name {
        "filter" => Source::Filter,
        "memory" => Source::Memory,
        "redis" => Source::Redis,
        "database" => Source::Database,
        "stale" => Source::Stale,
        _ => panic!("a node named the source {name:?}"),
    }
}

/// Reads a flat JSON object or `null` for each key. Another key's row shows as a version that nobody wrote.
/// A JSON library would take most of the run's time in a build without optimisation.
pub(crate) fn rows(keys: &[Key], mut text: &[u8]) -> Vec<Row> {
    let (mut rows, mut id, mut version) = (Vec::with_capacity(keys.len()), 0, 0);
    loop {
        text = match text {
            [b'i', b'd', b'"', b':', rest @ ..] => number(rest, &mut id),
            [b'o', b'n', b'"', b':', rest @ ..] => number(rest, &mut version),
            [b'}', rest @ ..] => {
                let key = keys[rows.len()];
                rows.push((key, Some(if id == key { version } else { Version::MAX })));
                (id, version) = (0, Version::MAX);
                rest
            }
            [b'n', b'u', b'l', b'l', rest @ ..] => {
                rows.push((keys[rows.len()], None));
                rest
            }
            [_, rest @ ..] => rest,
            [] => break,
        };
    }
    assert_eq!(rows.len(), keys.len(), "a node left out some of the rows");
    rows
}

fn number<'a>(mut text: &'a [u8], number: &mut u32) -> &'a [u8] {
    *number = 0;
    while let [digit @ b'0'..=b'9', rest @ ..] = text {
        (*number, text) = (*number * 10 + u32::from(digit - b'0'), rest);
    }
    text
}

#[test]
fn rows_are_matched_with_their_keys() {
    let text = br#"[{"id":4,"version":12},null,{"spare":0,"id":6,"version":1},{"id":8,"version":1}]"#;
    assert_eq!(rows(&[4, 5, 6, 7], text), [(4, Some(12)), (5, None), (6, Some(1)), (7, Some(Version::MAX))]);
}
