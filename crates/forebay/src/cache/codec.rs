//! What the untyped engine needs to know of a cache's types.

use std::fmt::Display;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::tier::Value;
use crate::{Error, Key, Loaded, Page, Source, Spelling};

/// What a value of a cache must be. Every type that meets the bounds has it.
pub trait Cacheable: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<V: Serialize + DeserializeOwned + Send + Sync + 'static> Cacheable for V {}

pub(super) type Weigher = Box<dyn Fn(&Value) -> usize + Send + Sync>;

/// Values go to Redis as MessagePack with field names, which is quicker than JSON and holds any serde type.
pub(super) struct Codec {
    pub(super) encode: fn(&Value) -> Result<Vec<u8>, Error>,
    pub(super) decode: fn(&[u8]) -> Option<Value>,
    inline_size: usize,
    weigher: Option<Weigher>,
}

impl Codec {
    pub(super) fn of<V: Cacheable>(weigher: Option<Weigher>) -> Self {
        Self {
            encode: |value| {
                let encoded = unpanicked(|| rmp_serde::to_vec_named(typed::<V>(value)));
                let refusal =
                    |cause: &dyn Display| Error::invalid(format!("the value cannot be serialized: {cause}"));
                encoded.ok_or_else(|| refusal(&"it panicked"))?.map_err(|cause| refusal(&cause))
            },
            decode: |bytes| unpanicked(|| Some(Arc::new(rmp_serde::from_slice::<V>(bytes).ok()?) as Value))?,
            inline_size: size_of::<V>(),
            weigher,
        }
    }

    /// The bytes that a value takes in memory. Its encoded length stands in for what it has on the heap, and allocators
    /// round that up by about an eighth.
    pub(super) fn weigh(&self, value: Option<&Value>, encoded: Option<&[u8]>) -> usize {
        let Some(value) = value else { return 0 };
        let weighed = self.weigher.as_ref().and_then(|weigher| unpanicked(|| weigher(value)));
        weighed.unwrap_or(self.inline_size + encoded.map_or(0, |encoded| encoded.len() + encoded.len() / 8))
    }
}

/// One value that makes the user's code panic must not take its batch with it.
fn unpanicked<T>(call: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(AssertUnwindSafe(call)).ok()
}

#[inline]
pub(super) fn typed<V: 'static>(value: &Value) -> &V {
    value.downcast_ref().expect("a generation holds the values of one cache")
}

pub(super) fn spelled<K: Key + ?Sized>(key: &K) -> String {
    key.spell(&mut Spelling::default()).to_owned()
}

/// The outcome of a load, for each key.
pub(super) type Loads = Vec<Result<Option<Value>, Error>>;

/// A [`Source`] with its types erased.
pub(super) trait AnySource: Send + Sync {
    fn load<'a>(&'a self, spellings: Vec<&'a str>) -> BoxFuture<'a, Result<Loads, Error>>;
    fn scan<'a>(
        &'a self,
        cursor: Option<&'a str>,
        limit: usize,
    ) -> BoxFuture<'a, Result<Page<String>, Error>>;
    fn same(&self, one: &Value, other: &Value) -> bool;
}

pub(super) struct Erased<K, S>(pub(super) S, pub(super) PhantomData<K>);

impl<K: Key, S: Source<K, Value: Cacheable + PartialEq>> AnySource for Erased<K, S> {
    fn load<'a>(&'a self, spellings: Vec<&'a str>) -> BoxFuture<'a, Result<Loads, Error>> {
        async move {
            let mut keys = Vec::with_capacity(spellings.len());
            let parsed: Vec<_> =
                spellings.into_iter().map(|spelling| K::parse(spelling).map(|key| keys.push(key))).collect();
            let loaded = self.0.load(&keys).await?;
            if loaded.len() != keys.len() {
                let (given, found) = (keys.len(), loaded.len());
                return Err(Error::config(format!(
                    "Source::load was given {given} keys and returned {found} outcomes"
                )));
            }
            let mut loaded = loaded.into_iter().map(|loaded| match loaded {
                Loaded::Found(value) => Ok(Some(Arc::new(value) as Value)),
                Loaded::Missing => Ok(None),
                Loaded::Failed(error) => Err(error),
            });
            Ok(parsed
                .into_iter()
                .map(|parsed| parsed.and_then(|()| loaded.next().expect("counted above")))
                .collect())
        }
        .boxed()
    }

    fn scan<'a>(
        &'a self,
        cursor: Option<&'a str>,
        limit: usize,
    ) -> BoxFuture<'a, Result<Page<String>, Error>> {
        async move {
            let Page { keys, cursor } = self.0.scan(cursor, limit).await?;
            Ok(Page { keys: keys.iter().map(spelled).collect(), cursor })
        }
        .boxed()
    }

    fn same(&self, one: &Value, other: &Value) -> bool {
        typed::<S::Value>(one) == typed::<S::Value>(other)
    }
}
