//! Bare clients, which send exactly what they are given.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::Value;

/// Only a failing test waits this long.
const DEADLINE: Duration = Duration::from_secs(90);

pub(crate) struct Wire(BufReader<TcpStream>);

impl Wire {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_write_timeout(Some(DEADLINE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_send(bytes).unwrap();
    }

    pub(crate) fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> std::io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    /// Sends one inline command, and returns its [`reply`](Self::reply).
    pub(crate) fn ask(&mut self, command: &str) -> String {
        self.send(format!("{command}\r\n"));
        self.reply()
    }

    /// The next reply: a bulk string as its text, an array as `[a, b]`, a map as `{k, v}`, any other as its line.
    pub(crate) fn reply(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        let line = line.strip_suffix("\r\n").unwrap_or_else(|| panic!("the connection ended with {line:?}"));
        let mut items = |count| (0..count).map(|_| self.reply()).collect::<Vec<_>>().join(", ");
        match (&line[..1], line[1..].parse::<usize>()) {
            ("*", Ok(count)) => format!("[{}]", items(count)),
            ("%", Ok(count)) => format!("{{{}}}", items(count * 2)),
            ("$", Ok(length)) => {
                let mut bytes = vec![0; length + 2];
                self.0.read_exact(&mut bytes).unwrap();
                assert_eq!(bytes.split_off(length), b"\r\n");
                String::from_utf8(bytes).unwrap()
            }
            _ => line.to_owned(),
        }
    }

    /// Returns once something has come or the connection has ended, and takes nothing.
    pub(crate) fn wait_for_reply(&self) {
        let _ = self.0.get_ref().peek(&mut [0]);
    }

    /// All that comes until the server closes the connection.
    pub(crate) fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        String::from_utf8(bytes).unwrap()
    }
}

/// A command as clients send it.
pub(crate) fn frame<S: AsRef<str>>(words: &[S]) -> String {
    let bulks: String =
        words.iter().map(S::as_ref).map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
    format!("*{}\r\n{bulks}", words.len())
}

#[derive(Debug)]
pub(crate) struct Response {
    pub(crate) status: u16,
    head: String,
    pub(crate) body: String,
}

impl Response {
    pub(crate) fn parse(text: &str) -> Self {
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("not HTTP: {text:?}"));
        Self { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub(crate) fn source(&self) -> &str {
        self.header("Forebay-Source").unwrap_or_else(|| panic!("no source: {self:?}"))
    }

    pub(crate) fn json(&self) -> Value {
        assert_eq!(self.header("Content-Type"), Some("application/json"), "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_error(&self, status: u16, part: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert_has(self.json()["error"].as_str().unwrap(), part);
    }
}

/// Sends a request such as `GET /healthz` on a new connection.
pub(crate) fn request(address: SocketAddr, line: &str, headers: &[&str], body: &str) -> Response {
    let mut head = format!("{line} HTTP/1.1\r\nConnection: close\r\n");
    let defaults = [("Host:", address.to_string()), ("Content-Length:", body.len().to_string())];
    for (name, value) in
        defaults.iter().filter(|(name, _)| !headers.iter().any(|given| given.starts_with(name)))
    {
        head += &format!("{name} {value}\r\n");
    }
    head.extend(headers.iter().map(|header| format!("{header}\r\n")));
    let mut wire = Wire::connect(address);
    wire.send(format!("{head}\r\n{body}"));
    Response::parse(&wire.rest())
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in: {text}");
}
