//! An open binlog: gathers what has committed, passes one barrier for all of it, and names the keys.
//!
//! A batch is whatever has arrived, with no timer. A lone commit goes out at once, and while one batch is being
//! applied the next piles up in the socket.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use forebay::{Batch, Change, Error, Tail};
use mysql_async::binlog::events::Event as RawEvent;
use tokio::sync::watch;
use tokio::time::Instant;

use super::barrier::{self, Barrier};
use super::catalog::Catalog;
use super::event::Event;
use super::position::{Place, Position, Xid};
use super::reader::Reader;
use super::server::{self, Head};
use super::stream::Stream;
use super::{Binlog, charset, checks, snapshot};
use crate::feed::session::{Fault, Session, TIMEOUT};
use crate::feed::touched::Keys;
use crate::feed::watch::TableWatch;

/// A batch ends at the first commit that brings it to this many keys, or after this many bytes of events.
const BATCH_KEYS: usize = 10_000;
const BATCH_BYTES: usize = 4 << 20;

/// How many heartbeats in a row show that the server is not sending what it has logged, as after a reset.
const MAX_IDLE_BEATS: u32 = 10;

/// How often the server is checked for having been demoted.
const ROLE_CHECK: Duration = Duration::from_secs(1);

pub(super) struct BinlogTail {
    binlog: Binlog,
    watches: Vec<Arc<TableWatch>>,
    session: Session,
    barrier: Barrier,
    stream: Stream,
    reader: Reader,
    /// The end of the last whole transaction.
    reached: Place,
    /// The last place that can be resumed from, and when its file was created.
    resume: (Place, u32),
    /// The ask being answered, and the head that answers it.
    ask: Option<(u64, Place)>,
    answered: u64,
    idle_beats: u32,
    /// MariaDB's XA transactions that were prepared at the head. The commit of one may be before it, and invisible.
    in_doubt: BTreeSet<Xid>,
    role_checked: Instant,
    /// Whether changes were skipped, so that the next batch must clear.
    skipped: bool,
}

impl BinlogTail {
    pub(super) async fn open(
        binlog: &Binlog,
        watches: &[Arc<TableWatch>],
        from: Option<&[u8]>,
    ) -> Result<Self, Fault> {
        let resumed = match from.map(Position::decode) {
            Some(None) => Err(Fault::Lost("the saved position is in an unknown format".to_owned())),
            from => Self::start(binlog, watches, from.flatten()).await,
        };
        match resumed {
            Err(Fault::Lost(cause)) => Self::skip_to_head(binlog, watches, &cause).await,
            other => other,
        }
    }

    async fn skip_to_head(binlog: &Binlog, watches: &[Arc<TableWatch>], cause: &str) -> Result<Self, Fault> {
        tracing::warn!(
            cause,
            "the binlog cannot be resumed, so every cache is cleared and following starts anew"
        );
        Ok(Self { skipped: true, ..Self::start(binlog, watches, None).await? })
    }

    async fn start(
        binlog: &Binlog,
        watches: &[Arc<TableWatch>],
        from: Option<Position>,
    ) -> Result<Self, Fault> {
        let (mut session, replica) = tokio::try_join!(binlog.connect(), binlog.connect())?;
        if session.server != replica.server {
            let message = "two connections reached different servers: connect to the primary, not to a proxy that \
                           spreads reads";
            return Err(Error::config(message).into());
        }
        let barrier = checks::before_following(&mut session).await?;
        // Columns are read through the pool, which must be on this server too.
        if let Some(pool) = binlog.database.driver().mysql() {
            pool.follow_address().await?;
        }
        let (start, mut in_doubt) =
            (Self::starting_place(&mut session, barrier, from.as_ref()).await?, BTreeSet::new());
        if from.is_none() && barrier == Barrier::Snapshot {
            in_doubt = snapshot::prepared(&mut session).await?;
        }
        let catalog = Catalog::read(&binlog.database, watches, &mut session).await?;
        let stream = Stream::open(replica, &start, binlog.patience.clone()).await?;
        if from.as_ref().is_some_and(|from| from.created != stream.created) {
            return Err(reset());
        }
        Ok(Self {
            binlog: binlog.clone(),
            watches: watches.to_vec(),
            reader: Reader::new(catalog, watches, &from.unwrap_or_default().prepared),
            reached: start.place,
            resume: (start.place, stream.created),
            session,
            barrier,
            stream,
            ask: None,
            answered: 0,
            idle_beats: 0,
            in_doubt,
            role_checked: Instant::now(),
            skipped: false,
        })
    }

    async fn starting_place(
        session: &mut Session,
        barrier: Barrier,
        from: Option<&Position>,
    ) -> Result<Head, Fault> {
        let Some(from) = from else { return barrier.visible_head(session).await };
        let head = server::head(session).await?;
        match from {
            _ if from.server != session.server => Err(Fault::Lost("the primary was replaced".to_owned())),
            _ if from.place > head.place => Err(reset()),
            _ => Ok(Head { place: from.place, ..head }),
        }
    }

    async fn batch(&mut self, asks: &mut watch::Receiver<u64>) -> Result<Batch, Fault> {
        let mut deadline = None;
        loop {
            self.gather(asks).await?;
            let transactions = &self.reader.transactions;
            if transactions.committed.is_empty()
                || self.barrier.pass(&mut self.session, &transactions.commits).await?
            {
                return self.finish().await;
            }
            // Reading on may show that the wait is over: an XA id that is still listed may have been used again.
            if *deadline.get_or_insert(Instant::now() + TIMEOUT) < Instant::now() {
                return Err(barrier::invisible());
            }
        }
    }

    /// Reads until there is something to report, and then on while more is at hand.
    async fn gather(&mut self, asks: &mut watch::Receiver<u64>) -> Result<(), Fault> {
        while !self.skipped {
            let number = *asks.borrow_and_update();
            if self.ask.is_none() && number > self.answered {
                self.ask = Some((number, self.head().await?));
            }
            let is_drained = self.drain().await?;
            if !self.reader.transactions.committed.is_empty() || self.answer().is_some() {
                break;
            }
            // New definitions call for a new head.
            if !is_drained || (self.ask.is_none() && number > self.answered) {
                tokio::task::yield_now().await;
                continue;
            }
            tokio::select! {
                biased;
                raw = self.stream.next() => {
                    // Only a heartbeat that was waited for counts: those that piled up are older than the ask.
                    self.idle_beats += u32::from(self.ask.is_some());
                    self.read(&raw?).await?;
                }
                Ok(()) = asks.changed(), if self.ask.is_none() => {}
            }
        }
        Ok(())
    }

    /// Reads up to a batch of the events that have arrived. Returns whether there are no more.
    async fn drain(&mut self) -> Result<bool, Fault> {
        let mut bytes = 0;
        while bytes < BATCH_BYTES {
            let Some(raw) = self.stream.ready()? else { return Ok(true) };
            bytes += raw.header().event_size() as usize;
            self.read(&raw).await?;
            let transactions = &self.reader.transactions;
            if transactions.is_between() && transactions.committed.len() >= BATCH_KEYS {
                break;
            }
        }
        Ok(false)
    }

    async fn read(&mut self, raw: &RawEvent) -> Result<(), Fault> {
        let event = self.stream.read(raw)?;
        if !matches!(event, Event::Heartbeat) {
            self.idle_beats = 0;
        }
        if self.idle_beats > MAX_IDLE_BEATS {
            return Err(Error::origin("the server has logged more than it sends").into());
        }
        let place = self.stream.place;
        self.reader.read(event, place, &mut self.session).await?;
        if self.reader.take_news() {
            self.ask = None;
        }
        if self.reader.transactions.is_between() {
            self.reached = place;
            // A request for the binlog has 32 bits for the offset, and a new file has no offset until its first event.
            if (1..=u32::MAX.into()).contains(&place.offset) {
                self.resume = (place, self.stream.created);
            }
        }
        Ok(())
    }

    /// A demoted primary goes on answering, with a binlog in which nothing happens. So while the server is read-only,
    /// it must still be the one at the address, and must not have become a replica.
    async fn check_role(&mut self) -> Result<(), Fault> {
        if !checks::is_read_only(&mut self.session).await? {
            return Ok(());
        }
        checks::before_following(&mut self.session).await?;
        if self.binlog.connect().await?.server != self.session.server {
            // An error would hand the feed to another node, whose address may not have moved yet.
            return Err(Fault::Lost("the database's address has moved to another server".to_owned()));
        }
        Ok(())
    }

    async fn head(&mut self) -> Result<Place, Fault> {
        if self.role_checked.elapsed() >= ROLE_CHECK {
            self.check_role().await?;
            self.role_checked = Instant::now();
        }
        if !self.in_doubt.is_empty() {
            let before = self.in_doubt.len();
            self.in_doubt = &self.in_doubt & &snapshot::prepared(&mut self.session).await?;
            self.skipped |= self.in_doubt.len() < before;
        }
        let head = server::head(&mut self.session).await?.place;
        if head < self.reached { Err(reset()) } else { Ok(head) }
    }

    fn answer(&self) -> Option<u64> {
        let (number, head) = self.ask?;
        (self.reached >= head.max(self.reader.programs.read_at())).then_some(number)
    }

    async fn finish(&mut self) -> Result<Batch, Fault> {
        let transactions = &mut self.reader.transactions;
        let mut touched = mem::take(&mut transactions.committed);
        transactions.commits = Default::default();
        if mem::take(&mut self.skipped) {
            touched.clear(0..self.watches.len());
        }
        let (place, created) = self.resume;
        let position =
            Position { server: self.session.server, place, created, prepared: transactions.saved() };
        let mut batch = Batch { position: position.encode(), ..Batch::default() };
        if let Some(number) = self.answer() {
            (self.ask, self.answered, batch.answers) = (None, number, number);
        }
        for (watch, keys) in touched.into_keys() {
            let change = match keys {
                Keys::All => Change::All,
                Keys::Some { values, .. } => {
                    let keys = charset::to_utf8(values.into_iter().collect(), &mut self.session).await?;
                    self.watches[watch].name(&keys).await
                }
            };
            batch.changes.push((watch, change));
        }
        Ok(batch)
    }
}

#[async_trait]
impl Tail for BinlogTail {
    async fn next(&mut self, asks: &mut watch::Receiver<u64>) -> Result<Batch, Error> {
        match self.batch(asks).await {
            Err(Fault::Lost(cause)) => {
                *self = Self::skip_to_head(&self.binlog, &self.watches, &cause).await?;
                Ok(self.finish().await?)
            }
            batch => Ok(batch?),
        }
    }
}

fn reset() -> Fault {
    Fault::Lost("the binlog was reset".to_owned())
}
