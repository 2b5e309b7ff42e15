//! A client's socket, with bounds on what is buffered and on every wait.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use forebay::Error;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::HIGH_WATER;
use super::writer::Writer;
use crate::budget::{ALLOWANCE, Share};

const READ_BYTES: usize = 16 << 10;

pub(super) struct Socket {
    pub(super) stream: TcpStream,
    pub(super) input: BytesMut,
    /// How much input to take in while the client is not reading.
    pub(super) backlog: usize,
    patience: Duration,
    /// It holds `filled` and `taken`.
    share: Share,
    /// The most that `input` has had since it was allocated.
    filled: usize,
    /// What the requests under way and their replies take.
    pub(super) taken: usize,
}

/// How a wait for input ended.
pub(super) enum Received {
    More,
    End,
    Refused(Error),
}

impl Socket {
    pub(super) fn new(stream: TcpStream, patience: Duration, share: Share) -> Self {
        Self { stream, input: BytesMut::new(), backlog: 0, patience, share, filled: 0, taken: 0 }
    }

    /// Counts `bytes` more for the reply that began at `start` in `out`. If they do not fit, a refusal replaces it.
    pub(super) fn admit(&mut self, bytes: usize, out: &mut Writer, start: usize) -> bool {
        let outcome = self.take(bytes).map_err(|refusal| {
            out.bytes.truncate(start);
            out.failure(&refusal.into());
            out.bytes.shrink_to(2 * HIGH_WATER);
        });
        outcome.is_ok()
    }

    /// Counts `bytes` more, until they are given back.
    pub(super) fn take(&mut self, bytes: usize) -> Result<(), Error> {
        let total = self.filled + self.taken + bytes;
        if bytes > ALLOWANCE {
            self.share.try_hold(total)?;
        } else {
            self.share.hold(total);
        }
        self.taken += bytes;
        Ok(())
    }

    pub(super) fn give_back(&mut self, bytes: usize) {
        self.taken -= bytes;
        self.share.hold(self.filled + self.taken);
    }

    /// Waits for more input. `parsed` is what the parser keeps of a request that is not whole.
    pub(super) async fn receive(&mut self, parsed: usize) -> io::Result<Received> {
        if self.filled > ALLOWANCE && self.input.len() < self.filled / 2 {
            (self.input, self.filled) = (BytesMut::from(&self.input[..]), self.input.len());
        }
        if let Err(refusal) = self.share.try_hold(self.filled + parsed) {
            return Ok(Received::Refused(refusal));
        }
        self.input.reserve(READ_BYTES);
        let read = tokio::select! {
            biased;
            read = self.stream.read_buf(&mut self.input) => read?,
            refusal = self.share.overstayed() => return Ok(Received::Refused(refusal)),
        };
        self.filled = self.filled.max(self.input.len());
        Ok(if read > 0 { Received::More } else { Received::End })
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
        writer.bytes.shrink_to(2 * HIGH_WATER);
        Ok(())
    }

    /// Many clients send a whole pipeline before they read any of its replies, so input is taken in meanwhile, while
    /// there is room. Otherwise each side would wait for the other.
    async fn writable(&mut self) -> io::Result<()> {
        let (mut reader, writer) = self.stream.split();
        let mut open = true;
        loop {
            open &= self.input.len() < self.backlog && self.share.try_hold(self.filled + self.taken).is_ok();
            if open {
                self.input.reserve(READ_BYTES);
            }
            tokio::select! {
                biased;
                refusal = self.share.overstayed() => return Err(io::Error::other(refusal)),
                ready = writer.writable() => return ready,
                read = reader.read_buf(&mut self.input), if open => open = read? > 0,
            }
            self.filled = self.filled.max(self.input.len());
        }
    }
}
