//! The typed face of a cache.

use std::borrow::Borrow;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::answer::{Answer, Tier, Untyped};
use super::audit::{Audit, audit_all};
use super::codec::{Cacheable, spelled, typed};
use super::engine::Engine;
use super::host::Tenancy;
use super::read::NO_LOADER;
use crate::tier::Value;
use crate::{Error, Key, LoadError, Spelling};

pub(super) const MAX_PINNED: usize = 100_000;

/// A cache from keys to values: memory first, Redis second, the origin last. Clones share it.
///
/// A read gives `None` only when the key has no value. Any failure is an error.
pub struct Cache<K, V> {
    pub(super) engine: Arc<Engine>,
    tenancy: Arc<Tenancy>,
    types: PhantomData<fn(K) -> V>,
}

impl<K: Key, V: Cacheable> Cache<K, V> {
    pub(super) fn new(engine: Arc<Engine>, tenancy: Tenancy) -> Self {
        Self { engine, tenancy: Arc::new(tenancy), types: PhantomData }
    }

    /// The cache's name.
    pub fn name(&self) -> &str {
        &self.engine.core.local.name
    }

    /// Looks at a key's value if memory can answer for it. It never waits or allocates.
    #[inline]
    pub fn peek<Q, R>(&self, key: &Q, look: impl FnOnce(Option<&V>) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        self.engine.hits().get(key.spell(&mut Spelling::default())).map(|value| look(value.map(typed)))
    }

    /// As [`peek`](Self::peek) for each key in turn, until `look` breaks, and quicker. `look` gets `None` where memory
    /// cannot answer.
    ///
    /// `prefetch` may be shown values a little earlier, one right after another. If it reads what `look` will, the
    /// processor fetches that for several values at once.
    #[inline]
    pub fn peek_many<'a, Q>(
        &self,
        keys: impl IntoIterator<Item = &'a Q>,
        prefetch: impl Fn(&V),
        mut look: impl FnMut(&'a Q, Option<Option<&V>>) -> ControlFlow<()>,
    ) -> ControlFlow<()>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        let look = |key, value: Option<Option<&Value>>| look(key, value.map(|value| value.map(typed)));
        self.engine.hit_each(keys.into_iter(), |value| prefetch(typed(value)), look)
    }

    /// What [`get`](Self::get) would give, if memory can answer for the key. It never waits or allocates.
    #[inline]
    pub fn get_in_memory<Q>(&self, key: &Q) -> Option<Option<Arc<V>>>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        self.hit(key)
    }

    #[inline]
    pub(super) fn hit<Q: Key + ?Sized>(&self, key: &Q) -> Option<Option<Arc<V>>> {
        self.engine.hits().get(key.spell(&mut Spelling::default())).map(|value| value.cloned().map(downcast))
    }

    #[cold]
    fn miss<Q: Key + ?Sized>(&self, key: &Q) -> BoxFuture<'_, Result<Answer<V>, Error>> {
        let spelling = spelled(key);
        async move {
            self.engine.core.source()?;
            self.engine.read(&spelling, NO_LOADER).await.map(cast)
        }
        .boxed()
    }

    /// Reads a key, loading it from the cache's source if no tier has it.
    #[inline]
    pub async fn get<Q>(&self, key: &Q) -> Result<Option<Arc<V>>, Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        match self.hit(key) {
            Some(value) => Ok(value),
            None => Ok(self.miss(key).await?.value),
        }
    }

    /// As [`get`](Self::get), and says where the answer came from.
    #[inline]
    pub async fn read<Q>(&self, key: &Q) -> Result<Answer<V>, Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        match self.hit(key) {
            Some(value) => Ok(Answer { value, from: Tier::Memory }),
            None => self.miss(key).await,
        }
    }

    /// Reads keys, in order. Those that memory lacks share round trips and statements. It fails if any key fails.
    pub async fn get_many<'a, Q>(
        &self,
        keys: impl IntoIterator<Item = &'a Q>,
    ) -> Result<Vec<Option<Arc<V>>>, Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        Ok(self.read_many(keys).await?.into_iter().map(|answer| answer.value).collect())
    }

    /// As [`get_many`](Self::get_many), and says where each answer came from.
    pub async fn read_many<'a, Q>(
        &self,
        keys: impl IntoIterator<Item = &'a Q>,
    ) -> Result<Vec<Answer<V>>, Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        let keys = keys.into_iter();
        let (mut answers, mut places, mut misses) =
            (Vec::with_capacity(keys.size_hint().0), Vec::new(), Vec::new());
        let hit_or_note = |key, hit: Option<Option<&Value>>| {
            if hit.is_none() {
                places.push(answers.len());
                misses.push(spelled(key));
            }
            answers.push(Answer { value: hit.flatten().cloned().map(downcast), from: Tier::Memory });
            ControlFlow::Continue(())
        };
        let _ = self.engine.hit_each(keys, |_| {}, hit_or_note);
        if !misses.is_empty() {
            self.engine.core.source()?;
            for (place, answer) in places.into_iter().zip(self.engine.read_all(&misses).boxed().await?) {
                answers[place] = cast(answer);
            }
        }
        Ok(answers)
    }

    /// Reads a key, calling `load` if no tier has it. Of all the concurrent readers on all nodes, one loads.
    ///
    /// `load` must read the primary, in a snapshot that begins after it is called: not inside a transaction that is
    /// already open. If its caller is dropped, a waiting reader's loader takes over.
    #[inline]
    pub async fn get_with<Q, F, E>(
        &self,
        key: &Q,
        load: impl FnOnce() -> F,
    ) -> Result<Option<Arc<V>>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
        F: Future<Output = Result<Option<V>, E>>,
        E: Display,
    {
        Ok(self.read_with(key, load).await?.value)
    }

    /// As [`get_with`](Self::get_with), and says where the answer came from.
    #[inline]
    pub async fn read_with<Q, F, E>(
        &self,
        key: &Q,
        load: impl FnOnce() -> F,
    ) -> Result<Answer<V>, LoadError<E>>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
        F: Future<Output = Result<Option<V>, E>>,
        E: Display,
    {
        if let Some(value) = self.hit(key) {
            return Ok(Answer { value, from: Tier::Memory });
        }
        Box::pin(self.read_loading(spelled(key), async { Ok(load().await?.map(Arc::new)) })).await
    }

    pub(super) async fn read_loading<E: Display>(
        &self,
        spelling: String,
        load: impl Future<Output = Result<Option<Arc<V>>, E>>,
    ) -> Result<Answer<V>, LoadError<E>> {
        let mut own_error = None;
        let loader = async {
            match load.await {
                Ok(value) => Ok(value.map(|value| value as Value)),
                Err(error) => Err(Error::origin(own_error.insert(error))),
            }
        };
        let answer = self.engine.read(&spelling, Some(loader)).await;
        answer.map(cast).map_err(|error| own_error.map_or(LoadError::Cache(error), LoadError::Loader))
    }

    /// Drops a key from every tier on every node. Call it after the write has committed.
    ///
    /// Once polled it runs to its end, even if the caller is dropped. If Redis is out of reach it returns an error,
    /// but it holds on this node and is retried.
    pub async fn invalidate<Q>(&self, key: &Q) -> Result<(), Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        self.engine.invalidate(&[spelled(key)]).boxed().await
    }

    /// As [`invalidate`](Self::invalidate), for many keys at once.
    pub async fn invalidate_many<'a, Q>(&self, keys: impl IntoIterator<Item = &'a Q>) -> Result<(), Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        self.engine.invalidate(&spell_all(keys)).boxed().await
    }

    /// Drops every key, on every node. It takes the same time however many there are.
    pub async fn clear(&self) -> Result<(), Error> {
        self.engine.clear().boxed().await
    }

    /// Loads the keys that no tier has, one statement at a time. Returns how many have a value.
    pub async fn warm<'a, Q>(&self, keys: impl IntoIterator<Item = &'a Q>) -> Result<u64, Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        self.engine.warm(&spell_all(keys)).boxed().await
    }

    /// As [`warm`](Self::warm), for every key that the source lists. `progress` is told how many more are done.
    pub async fn warm_all(&self, mut progress: impl FnMut(u64)) -> Result<u64, Error> {
        let (mut found, mut cursor) = (0, None);
        loop {
            let page = self.engine.scan(cursor.as_deref()).boxed().await?;
            for keys in page.keys.chunks(1024) {
                found += self.engine.warm(keys).boxed().await?;
                progress(keys.len() as u64);
            }
            cursor = page.cursor;
            if cursor.is_none() {
                return Ok(found);
            }
        }
    }

    /// Loads keys and keeps them warm on this node: they are refreshed ahead of expiry, and reloaded soon after an
    /// invalidation. They replace those of an earlier call. At most 100,000 keys can be pinned.
    pub async fn pin<'a, Q>(&self, keys: impl IntoIterator<Item = &'a Q>) -> Result<(), Error>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
    {
        self.engine.core.source()?;
        let spellings = spell_all(keys);
        if spellings.len() > MAX_PINNED {
            return Err(Error::invalid(format!(
                "{} keys were given, and at most {MAX_PINNED} can be pinned",
                spellings.len()
            )));
        }
        self.engine.hot.name(spellings.clone());
        self.engine.warm(&spellings).boxed().await.map(drop)
    }

    /// Compares every entry in Redis with the source, and invalidates those that differ. `progress` is told how many
    /// more are done.
    pub async fn audit(&self, progress: impl FnMut(u64)) -> Result<Audit, Error> {
        Ok(Self::audit_many(&[self], progress).await?.remove(0))
    }

    /// As [`audit`](Self::audit), for caches of one node, which then share one scan of Redis.
    pub async fn audit_many(caches: &[&Self], progress: impl FnMut(u64)) -> Result<Vec<Audit>, Error> {
        audit_all(&Vec::from_iter(caches.iter().map(|cache| &*cache.engine)), progress).await
    }
}

fn spell_all<'a, Q: Key + ?Sized>(keys: impl IntoIterator<Item = &'a Q>) -> Vec<String> {
    keys.into_iter().map(spelled).collect()
}

#[inline]
fn downcast<V: Cacheable>(value: Value) -> Arc<V> {
    value.downcast().expect("a generation holds the values of one cache")
}

fn cast<V: Cacheable>(Answer { value, from }: Untyped) -> Answer<V> {
    Answer { value: value.map(downcast), from }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self { engine: Arc::clone(&self.engine), tenancy: Arc::clone(&self.tenancy), types: PhantomData }
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Cache").field(&self.engine.core.local.name).finish()
    }
}
