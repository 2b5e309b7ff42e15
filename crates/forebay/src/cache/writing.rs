//! The typed face of writes: the settings, and the verbs.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::Serialize;

use super::codec::spelled;
use super::writer::Writes;
use crate::write::behind::{Behind, Settings};
use crate::write::erased::{AnyBatchSink, Erased};
use crate::{
    BatchSink, Cache, CacheBuilder, Cacheable, Document, Durability, Error, Key, SetAside, Sink, Write,
    Written,
};

impl<K: Key, V: Cacheable> CacheBuilder<K, V> {
    /// Lets the cache take writes, which go to `sink` at once.
    pub fn write_through(mut self, sink: impl Sink<K>) -> Self {
        self.writes = Some(Writes::Through(Box::new(Erased(sink, PhantomData))));
        self
    }

    /// Lets the cache take writes, which are queued in Redis and go to `sink` in batches. It needs Redis and a
    /// source, and always loads from that source. Call it last.
    pub fn write_behind(self, sink: impl BatchSink<K, Value = V>) -> WriteBehindBuilder<K, V> {
        let settings = Settings {
            durability: Durability::Disk,
            flush_every: Duration::from_millis(100),
            max_batch: 4096,
            max_queued: 1_000_000,
        };
        WriteBehindBuilder { cache: self, sink: Box::new(Erased(sink, PhantomData)), settings }
    }
}

/// Builds a [`Cache`] that writes behind. It comes from [`CacheBuilder::write_behind`].
#[must_use]
pub struct WriteBehindBuilder<K, V> {
    cache: CacheBuilder<K, V>,
    sink: Box<dyn AnyBatchSink>,
    settings: Settings,
}

impl<K: Key, V: Cacheable> WriteBehindBuilder<K, V> {
    /// Where a write must be before it is acknowledged. The default is [`Durability::Disk`].
    pub fn durability(mut self, durability: Durability) -> Self {
        self.settings.durability = durability;
        self
    }

    /// How often the queue is applied. The default is 100 ms.
    pub fn flush_every(mut self, flush_every: Duration) -> Self {
        self.settings.flush_every = flush_every;
        self
    }

    /// The most writes in one transaction. The default is 4096.
    pub fn max_batch(mut self, writes: usize) -> Self {
        self.settings.max_batch = writes;
        self
    }

    /// The most writes that the queue holds, those set aside included. The default is a million. At that, or at
    /// 256 MiB, writes fail with [`ErrorKind::Overloaded`](crate::ErrorKind::Overloaded).
    pub fn max_queued(mut self, writes: u64) -> Self {
        self.settings.max_queued = writes;
        self
    }

    /// Builds the cache. It fails, and names the setting, if Redis cannot give the durability.
    pub async fn build(self) -> Result<Cache<K, V>, Error> {
        let Self { mut cache, sink, settings } = self;
        let checks = [
            (
                (Duration::from_millis(1)..=Duration::from_secs(86_400)).contains(&settings.flush_every),
                "flush_every must be between 1ms and a day",
            ),
            ((1..=100_000).contains(&settings.max_batch), "max_batch must be between 1 and 100000"),
            (settings.max_queued > 0, "max_queued must be at least 1"),
        ];
        if let Some((_, problem)) = checks.into_iter().find(|(holds, _)| !holds) {
            return Err(Error::config(problem));
        }
        cache.writes = Some(Writes::Behind(sink, settings));
        let cache = cache.build()?;
        cache.behind()?.prepare().await?;
        Ok(cache)
    }
}

impl<K: Key, V: Cacheable> Cache<K, V> {
    /// Makes a write of any kind. Once it succeeds, reads on this node see it.
    ///
    /// After [`ErrorKind::Origin`](crate::ErrorKind::Origin) or [`Redis`](crate::ErrorKind::Redis), or if the caller
    /// is dropped, the write may have been made, and the cache stays right either way. After any other kind of error
    /// nothing has changed.
    pub async fn write<Q>(&self, key: &Q, write: Write) -> Result<Written, Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        self.engine.write(spelled(key), write).boxed().await
    }

    /// Makes writes in order, and gives the outcome of each, as [`write`](Self::write) would. Written behind, they
    /// share round trips.
    pub async fn write_many<'a, Q>(
        &self,
        writes: impl IntoIterator<Item = (&'a Q, Write)>,
    ) -> Vec<Result<Written, Error>>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        let writes = writes.into_iter().map(|(key, write)| (spelled(key), write)).collect();
        self.engine.write_all(writes).boxed().await
    }

    /// Creates a key's value, or overwrites it. See [`write`](Self::write).
    pub async fn put<Q>(&self, key: &Q, value: &V) -> Result<(), Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        self.write(key, Write::Put(Document::new(value)?)).await.map(drop)
    }

    /// Sets some fields of a value that exists, from a struct or a map. See [`write`](Self::write).
    pub async fn update<Q>(&self, key: &Q, fields: &impl Serialize) -> Result<(), Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        self.write(key, Write::Update(Document::new(fields)?)).await.map(drop)
    }

    /// Deletes a key's value from the origin. See [`write`](Self::write).
    pub async fn delete<Q>(&self, key: &Q) -> Result<(), Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        self.write(key, Write::Delete).await.map(drop)
    }

    /// Adds to a field of a value that exists, and returns the sum if it is known: written behind, it is not.
    /// See [`write`](Self::write).
    pub async fn increment<Q>(&self, key: &Q, field: &str, amount: i64) -> Result<Option<i128>, Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        Ok(self.write(key, Write::Increment(vec![(field.to_owned(), amount)])).await?.counter)
    }

    /// Returns once every write that any node acknowledged before the call is in the origin, or has been set aside.
    pub async fn flush(&self) -> Result<(), Error> {
        self.engine.flush().boxed().await
    }

    /// A page of the queued writes that the origin refused, oldest first. `after` is 0, or the last id of the page
    /// before.
    pub async fn set_aside(&self, after: u64) -> Result<Vec<SetAside>, Error> {
        self.behind()?.set_aside(after).await
    }

    /// Tries the first queued write, and sets it aside however it fails. It is for a write that holds up the queue,
    /// because the origin's refusal of it was taken for an outage.
    pub async fn unblock_queue(&self) -> Result<(), Error> {
        self.behind()?.unblock().await
    }

    /// Queues set-aside writes again, behind all others. Returns how many of `ids` there were.
    pub async fn retry_set_aside(&self, ids: &[u64]) -> Result<usize, Error> {
        self.behind()?.retry(ids).await
    }

    /// Forgets set-aside writes. Returns how many of `ids` there were.
    pub async fn drop_set_aside(&self, ids: &[u64]) -> Result<usize, Error> {
        self.behind()?.discard(ids).await
    }

    fn behind(&self) -> Result<&Arc<Behind>, Error> {
        let no_queue = || Error::config(format!("the cache {:?} does not write behind", self.name()));
        self.engine.behind().ok_or_else(no_queue)
    }
}
