//! Reads the outbox by its sequence, stamps new rows, and purges old ones.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use forebay::{Batch, Change, Error, Tail, Watched, split_key};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;

use super::FORMAT;
use crate::driver::IS_READ_ONLY;
use crate::feed::session::{Fault, Session};
use crate::feed::touched::{Keys, Part, Touched, Values};
use crate::feed::watch::{TableWatch, Target};

/// The pause between polls of an idle outbox.
const PAUSE: Duration = Duration::from_millis(10);

/// The most rows that get one number, and the most numbers that are read for one batch or purged at once.
const STAMP_ROWS: usize = 500;
const BATCH_NUMBERS: u64 = 20;
const PURGE_ROWS: usize = 5000;

/// How long a row is kept once it is stamped. A reader that has been away for longer clears.
const KEEP: &str = "INTERVAL 1 HOUR";
const PURGE_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    format: u32,
    /// A promoted replica gives out numbers again that only its primary had seen, and so does a new outbox.
    pub(super) server: u64,
    epoch: u64,
    seq: u64,
}

/// The outbox at one moment.
struct Head {
    position: Position,
    /// The highest id that has committed and has no number.
    unstamped: Option<u64>,
}

pub(super) struct OutboxTail {
    session: Session,
    watches: Vec<(String, Arc<TableWatch>)>,
    /// `None` if the saved position was of no use.
    position: Option<Position>,
    /// The ask being answered, and the highest id that had committed without a number when it was read.
    ask: Option<(u64, Option<u64>)>,
    answered: u64,
    next_purge: Instant,
}

impl OutboxTail {
    pub(super) async fn open(
        mut session: Session,
        watches: &[Watched],
        from: Option<&[u8]>,
    ) -> Result<Self, Fault> {
        let position = match from {
            Some(from) => serde_json::from_slice(from).ok(),
            None => Some(head(&mut session).await?.position),
        };
        let targets = watches.iter().map(|watched| watched.target.clone());
        let watches = targets.zip(TableWatch::all_of(watches)?).collect();
        Ok(Self { session, watches, position, ask: None, answered: 0, next_purge: Instant::now() })
    }

    async fn batch(&mut self, asks: &mut watch::Receiver<u64>) -> Result<Batch, Fault> {
        loop {
            let number = *asks.borrow_and_update();
            // It fails on an outbox of another format, so it comes before anything is deleted.
            let Head { position: mut end, unstamped } = head(&mut self.session).await?;
            if Instant::now() >= self.next_purge && !purge(&mut self.session).await? {
                self.next_purge = Instant::now() + PURGE_PAUSE;
            }
            if self.ask.is_none() && number > self.answered {
                self.ask = Some((number, unstamped));
            }
            // Rows are stamped lowest id first, so an ask has only so many to wait for, however fast others come.
            let mut lowest_left = None;
            if unstamped.is_some() {
                (end.seq, lowest_left) = stamp(&mut self.session, end.seq).await?;
            }
            let touched = self.read_towards(end).await?;
            let is_covered =
                |waited: &Option<u64>| waited.zip(lowest_left).is_none_or(|(last, left)| left > last);
            let answer = self.ask.take_if(|(_, waited)| self.position == Some(end) && is_covered(waited));
            if answer.is_some() || !touched.is_empty() {
                let answers = answer.map_or(0, |(number, _)| number);
                self.answered = self.answered.max(answers);
                let position = serde_json::to_vec(&self.position).map_err(Error::origin)?;
                return Ok(Batch { changes: self.name(touched).await, position, answers });
            }
            if unstamped.is_none() && self.position == Some(end) {
                crate::feed::pause(asks, PAUSE).await;
            }
        }
    }

    /// Moves the position up to a batch nearer to `end`.
    async fn read_towards(&mut self, end: Position) -> Result<Touched, Fault> {
        let mut touched = Touched::default();
        if let Some(from) =
            self.position.filter(|&from| from.seq <= end.seq && from == Position { seq: from.seq, ..end })
        {
            if from == end {
                return Ok(touched);
            }
            let last = end.seq.min(from.seq + BATCH_NUMBERS);
            let sql = format!(
                "SELECT seq, cache_name, cache_key FROM forebay_outbox WHERE seq > {} AND seq <= {last} ORDER BY seq",
                from.seq
            );
            let rows: Vec<(u64, String, Option<String>)> = self.session.all(&sql).await?;
            if rows.chunk_by(|a, b| a.0 == b.0).count() as u64 == last - from.seq {
                rows.iter().for_each(|(_, cache, key)| self.add(cache, key.as_deref(), &mut touched));
                self.position = Some(Position { seq: last, ..end });
                return Ok(touched);
            }
        }
        tracing::warn!(
            "the outbox was purged or replaced since the saved position, so every cache is cleared"
        );
        touched.clear(0..self.watches.len());
        self.position = Some(end);
        Ok(touched)
    }

    fn add(&self, cache: &str, key: Option<&str>, touched: &mut Touched) {
        for (index, (_, watch)) in self.watches.iter().enumerate().filter(|(_, (target, _))| target == cache)
        {
            let parts = match &watch.target {
                Target::Cache(_) => 1,
                Target::Rule(_) => {
                    watch.interests.iter().flat_map(|interest| &interest.key).flatten().count()
                }
            };
            let Some(Ok(parts)) = key.map(|key| split_key(key, parts)) else {
                *touched.keys(index) = Keys::All;
                continue;
            };
            let mut values = Values::default();
            parts.for_each(|part| values.push(Part::Spelled(part.as_bytes())));
            touched.keys(index).add(values);
        }
    }

    async fn name(&self, touched: Touched) -> Vec<(usize, Change)> {
        let mut changes = Vec::new();
        for (index, keys) in touched.into_keys() {
            let change = match keys {
                Keys::All => Change::All,
                Keys::Some { values, .. } => self.watches[index].1.name(&Vec::from_iter(values)).await,
            };
            changes.push((index, change));
        }
        changes
    }
}

#[async_trait]
impl Tail for OutboxTail {
    async fn next(&mut self, asks: &mut watch::Receiver<u64>) -> Result<Batch, Error> {
        Ok(self.batch(asks).await?)
    }
}

async fn head(session: &mut Session) -> Result<Head, Fault> {
    let sql = format!(
        "SELECT epoch, seq, (SELECT MAX(id) FROM forebay_outbox WHERE forebay_outbox.seq IS NULL), \
         {IS_READ_ONLY} FROM forebay_outbox_head WHERE id = 1 AND format = {FORMAT}"
    );
    let (epoch, seq, unstamped, is_read_only) = session.one(&sql).await?;
    if is_read_only {
        // Its outbox stays empty, whatever is written to the primary.
        return Err(Error::origin("the outbox is on a read-only server: give the primary's address").into());
    }
    Ok(Head { position: Position { format: FORMAT, server: session.server, epoch, seq }, unstamped })
}

/// Gives committed rows the number after `seq`, unless another reader is quicker. Returns the head's number, and an
/// id below which every row that had committed before the call has a number no higher than that.
async fn stamp(session: &mut Session, seq: u64) -> Result<(u64, Option<u64>), Fault> {
    let sql = format!("SELECT id FROM forebay_outbox WHERE seq IS NULL ORDER BY id LIMIT {STAMP_ROWS}");
    let ids: Vec<u64> = session.all(&sql).await?;
    if !ids.is_empty() {
        // Going by primary key, it never waits for a row that has not committed.
        let (next, ids) = (seq + 1, list(&ids));
        let sql = format!(
            "UPDATE forebay_outbox_head h STRAIGHT_JOIN forebay_outbox o FORCE INDEX (PRIMARY) \
             SET h.seq = {next}, o.seq = {next}, o.stamped = UTC_TIMESTAMP() \
             WHERE h.id = 1 AND h.seq = {seq} AND o.id IN ({ids}) AND o.seq IS NULL"
        );
        session.run(&sql).await?;
    }
    let sql = "SELECT seq, (SELECT MIN(id) FROM forebay_outbox WHERE forebay_outbox.seq IS NULL) \
               FROM forebay_outbox_head WHERE id = 1";
    session.one(sql).await
}

/// Deletes the oldest rows that have been kept long enough. Returns whether there may be more.
async fn purge(session: &mut Session) -> Result<bool, Fault> {
    let sql = format!(
        "SELECT id, seq, stamped < UTC_TIMESTAMP() - {KEEP} FROM forebay_outbox WHERE seq > 0 ORDER BY seq \
         LIMIT {PURGE_ROWS}"
    );
    let rows: Vec<(u64, u64, bool)> = session.all(&sql).await?;
    // The limit may have cut the last number's rows in two.
    let cut = rows.get(PURGE_ROWS - 1).map(|row| row.1);
    let ids: Vec<u64> = rows.iter().take_while(|row| row.2 && Some(row.1) != cut).map(|row| row.0).collect();
    if !ids.is_empty() {
        let sql =
            format!("DELETE o FROM forebay_outbox o FORCE INDEX (PRIMARY) WHERE o.id IN ({})", list(&ids));
        session.run(&sql).await?;
    }
    Ok(ids.len() + STAMP_ROWS >= PURGE_ROWS)
}

fn list(ids: &[u64]) -> String {
    ids.iter().map(u64::to_string).collect::<Vec<_>>().join(",")
}
