//! The connection over which a server sends its binlog, and the place that it has reached.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use forebay::Error;
use futures_util::{FutureExt, StreamExt};
use mysql_async::binlog::events::Event as RawEvent;
use mysql_async::{BinlogStream, BinlogStreamRequest, IoError};
use tokio::time::Instant;

use super::event::Event;
use super::position::{Place, split_file_name};
use super::server::Head;
use crate::feed::session::{Fault, Session, bounded};

/// How often an idle server says that it is still there.
const HEARTBEAT: Duration = Duration::from_millis(500);

/// The silence after which a connection counts as dead.
const SILENCE: Duration = Duration::from_secs(3);

/// Set on events that the server makes up for this connection, and that have no place in a file.
const ARTIFICIAL: u16 = 0x20;

/// Doubles the silence allowed, each time in a row that a stream times out. A very large event on a slow link is
/// silence too, and must get through in the end.
#[derive(Clone, Default)]
pub(super) struct Patience(Arc<AtomicU32>);

pub(super) struct Stream {
    events: BinlogStream,
    /// The end of the last event.
    pub place: Place,
    /// When the file of `place` was created.
    pub created: u32,
    /// How many bytes of events inflated from a compressed transaction are still to come.
    inflating: usize,
    /// Since when it has been waited for in vain.
    silent_since: Option<Instant>,
    patience: Patience,
}

impl Stream {
    pub(super) async fn open(mut session: Session, from: &Head, patience: Patience) -> Result<Self, Fault> {
        let period = HEARTBEAT.as_nanos();
        // A MariaDB server rewrites its own events for a replica that does not claim to know them.
        let settings = format!("SET @master_heartbeat_period = {period}, @mariadb_slave_capability = 4");
        session.run(&settings).await?;
        // The server drops the older of two replicas with one id. A new id for each connection ends any clash.
        let file = from.file_name();
        let request = BinlogStreamRequest::new(fastrand::u32(1 << 31..))
            .with_filename(file.as_bytes())
            .with_pos(from.place.offset);
        let events = bounded(session.conn.get_binlog_stream(request)).await?;
        let mut stream =
            Self { events, place: from.place, created: 0, inflating: 0, silent_since: None, patience };
        loop {
            let raw = stream.next().await?;
            if matches!(parse(&raw), Event::Format) {
                stream.created = raw.header().timestamp();
                return Ok(stream);
            }
        }
    }

    /// Waits for an event. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Result<RawEvent, Fault> {
        let silence = SILENCE * (1 << self.patience.0.load(Ordering::Relaxed).min(6));
        let deadline = *self.silent_since.get_or_insert_with(Instant::now) + silence;
        let Ok(item) = tokio::time::timeout_at(deadline, self.events.next()).await else {
            self.patience.0.fetch_add(1, Ordering::Relaxed);
            return Err(
                Error::origin(format!("the binlog connection has been silent for {silence:?}")).into()
            );
        };
        self.silent_since = None;
        checked(item)
    }

    /// An event that has arrived already.
    #[inline]
    pub(super) fn ready(&mut self) -> Result<Option<RawEvent>, Fault> {
        let Some(item) = tokio::task::coop::unconstrained(self.events.next()).now_or_never() else {
            return Ok(None);
        };
        self.silent_since = None;
        match item {
            Some(Ok(raw)) => Ok(Some(raw)),
            failed => checked(failed).map(Some),
        }
    }

    /// Reads an event, and moves past it.
    #[inline]
    pub(super) fn read<'a>(&mut self, raw: &'a RawEvent) -> Result<Event<'a>, Fault> {
        let (header, event) = (raw.header(), parse(raw));
        if self.inflating > 0 {
            // The client library passes over a transaction that it fails to inflate.
            if matches!(event, Event::Start { .. } | Event::Rotate(_) | Event::Heartbeat) {
                return Err(Fault::Lost(format!(
                    "a compressed transaction before {} is damaged",
                    self.place
                )));
            }
            self.inflating = self.inflating.saturating_sub(header.event_size() as usize);
            return Ok(event);
        }
        match event {
            Event::Heartbeat => self.patience.0.store(0, Ordering::Relaxed),
            Event::Rotate(name) => {
                let file = str::from_utf8(name).ok().and_then(split_file_name).map(|(_, file)| file);
                self.place = self.place.max(Place { file: file.unwrap_or(0), offset: 0 });
            }
            // The offset in a header has 32 bits, and a huge transaction takes a file past that.
            _ if header.log_pos() != 0 && header.flags_raw() & ARTIFICIAL == 0 => {
                self.place.offset += u64::from(header.log_pos().wrapping_sub(self.place.offset as u32));
            }
            _ => {}
        }
        match event {
            Event::Format => self.created = header.timestamp(),
            Event::Payload(bytes) => self.inflating = bytes,
            _ => {}
        }
        Ok(event)
    }
}

#[inline]
fn parse(raw: &RawEvent) -> Event<'_> {
    Event::parse(raw.header().event_type_raw(), raw.header().flags_raw(), raw.data())
}

/// Tells a binlog that cannot be read from a connection that failed.
fn checked(item: Option<mysql_async::Result<RawEvent>>) -> Result<RawEvent, Fault> {
    const CANNOT_READ: u16 = 1236;
    match item.ok_or_else(|| Error::origin("the server ended the binlog connection"))? {
        // MySQL has the same code for a clash of ids.
        Err(mysql_async::Error::Server(error))
            if error.code == CANNOT_READ && !error.message.contains("same server_") =>
        {
            Err(Fault::Lost(error.message))
        }
        Err(mysql_async::Error::Io(IoError::Io(error))) if error.kind() == io::ErrorKind::InvalidData => {
            Err(Fault::Lost(format!("an event cannot be read: {error}")))
        }
        item => Ok(item?),
    }
}
