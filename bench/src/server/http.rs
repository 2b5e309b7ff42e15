//! As little of an HTTP client as Forebay's answers need, so that it takes little of the machine.

use anyhow::{Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

pub struct Http(BufReader<TcpStream>);

impl Http {
    pub async fn connect(port: u16) -> Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    /// `request` is a method and a path. Gives the body of a success.
    pub async fn send(&mut self, request: &str, json: &str) -> Result<String> {
        let head = "HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length:";
        self.0.write_all(format!("{request} {head} {}\r\n\r\n{json}", json.len()).as_bytes()).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.0.read_line(&mut head).await? > 0, "the server closed the connection");
        }
        ensure!(!head.contains("transfer-encoding"), "the body came in chunks");
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(Ok(0), str::parse)?];
        self.0.read_exact(&mut body).await?;
        let body = String::from_utf8(body)?;
        ensure!(head.starts_with("HTTP/1.1 2"), "{request:.100} gave {head:.12} {body}");
        Ok(body)
    }
}
