//! A client's socket, with bounds on what is buffered and on every wait.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::writer::Writer;

const READ_BYTES: usize = 16 << 10;
/// A buffer that one large request or reply grew past this is given back.
const KEPT_BYTES: usize = 1 << 20;

pub(super) struct Socket {
    pub(super) stream: TcpStream,
    pub(super) input: BytesMut,
    /// How much input to take in while the client is not reading.
    pub(super) backlog: usize,
    patience: Duration,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, patience: Duration) -> Self {
        Self { stream, input: BytesMut::new(), backlog: 0, patience }
    }

    /// Waits for more input. Returns false at its end.
    pub(super) async fn receive(&mut self) -> io::Result<bool> {
        if self.input.is_empty() && self.input.try_reclaim(KEPT_BYTES) {
            self.input = BytesMut::new();
        }
        self.input.reserve(READ_BYTES);
        Ok(self.stream.read_buf(&mut self.input).await? > 0)
    }

    /// Sends all that `writer` holds, and empties it.
    pub(super) async fn send(&mut self, writer: &mut Writer) -> io::Result<()> {
        let mut rest = writer.bytes.as_slice();
        while !rest.is_empty() {
            match self.stream.try_write(rest) {
                Ok(sent) => rest = &rest[sent..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    timeout(self.patience, self.writable()).await??;
                }
                Err(error) => return Err(error),
            }
        }
        writer.bytes.clear();
        writer.bytes.shrink_to(KEPT_BYTES);
        Ok(())
    }

    /// Many clients send a whole pipeline before they read any of its replies, so input is taken in meanwhile.
    /// Otherwise each side would wait for the other.
    async fn writable(&mut self) -> io::Result<()> {
        let (mut reader, writer) = self.stream.split();
        while self.input.len() < self.backlog {
            self.input.reserve(READ_BYTES);
            tokio::select! {
                biased;
                ready = writer.writable() => return ready,
                read = reader.read_buf(&mut self.input) => if read? == 0 { break },
            }
        }
        writer.writable().await
    }
}
