//! What the attributes expand to. It is not part of the API.

use std::fmt::Display;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::codec::{Cacheable, spelled};
use super::put::Dirty;
use super::typed::Cache;
use crate::origin::admission::step_aside;
use crate::tier::Value;
use crate::{Error, Key, LoadError};

/// What `key = ...` may be, for a cache whose keys are `K`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a key of this cache, whose keys are `{K}`")]
pub trait KeyOf<K> {
    type Key: Key + ?Sized;

    fn key(&self) -> &Self::Key;
}

macro_rules! key_of {
    ($([$($generics:tt)*] $given:ty => $cache:ty, $key:ty;)*) => {$(
        impl<$($generics)*> KeyOf<$cache> for $given {
            type Key = $key;

            fn key(&self) -> &$key {
                self
            }
        }
    )*};
}

key_of! {
    [K: Key] K => K, K;
    [K: Key] &K => K, K;
    [] &str => String, str;
    [] &[u8] => Vec<u8>, [u8];
}

/// What a function may return, for a cache whose values are `V`.
#[diagnostic::on_unimplemented(
    message = "a function that returns `{Self}` cannot use a cache of `{V}`",
    note = "return `{V}` or `Arc<{V}>`, or an `Option` of either; without `Arc`, `{V}` must be `Clone`"
)]
pub trait Returned<V>: Sized {
    fn to_stored(&self) -> Option<Arc<V>>;

    fn from_stored(stored: Option<Arc<V>>) -> Option<Self>;
}

impl<V> Returned<V> for Option<Arc<V>> {
    fn to_stored(&self) -> Option<Arc<V>> {
        self.clone()
    }

    fn from_stored(stored: Option<Arc<V>>) -> Option<Self> {
        Some(stored)
    }
}

impl<V: Clone> Returned<V> for Option<V> {
    fn to_stored(&self) -> Option<Arc<V>> {
        self.clone().map(Arc::new)
    }

    fn from_stored(stored: Option<Arc<V>>) -> Option<Self> {
        Some(stored.map(Arc::unwrap_or_clone))
    }
}

impl<V> Returned<V> for Arc<V> {
    fn to_stored(&self) -> Option<Arc<V>> {
        Some(Arc::clone(self))
    }

    fn from_stored(stored: Option<Arc<V>>) -> Option<Self> {
        stored
    }
}

impl<V: Clone> Returned<V> for V {
    fn to_stored(&self) -> Option<Arc<V>> {
        Some(Arc::new(self.clone()))
    }

    fn from_stored(stored: Option<Arc<V>>) -> Option<Self> {
        stored.map(Arc::unwrap_or_clone)
    }
}

pub enum Cached<K, V> {
    Hit(Option<Arc<V>>),
    Miss(Cache<K, V>, String),
}

pub fn cached<K: Key, V: Cacheable>(cache: &Cache<K, V>, key: &impl KeyOf<K>) -> Cached<K, V> {
    match cache.hit(key.key()) {
        Some(value) => Cached::Hit(value),
        None => Cached::Miss(cache.clone(), spelled(key.key())),
    }
}

impl<K: Key, V: Cacheable> Cached<K, V> {
    pub async fn around<T: Returned<V>, E: From<Error> + Display>(
        self,
        body: impl Future<Output = Result<T, E>>,
        unless: impl FnOnce(&T) -> bool,
    ) -> Result<T, E> {
        let stored = match self {
            Self::Hit(stored) => stored,
            Self::Miss(cache, spelling) => {
                // A result that is not to be cached leaves the read, as a cancelled caller would: a waiter takes over.
                let (leave, left) = oneshot::channel();
                let load = async {
                    let returned = body.await?;
                    if unless(&returned) {
                        drop(leave.send(returned));
                        return std::future::pending().await;
                    }
                    Ok::<_, E>(returned.to_stored())
                };
                let read = async {
                    tokio::select! {
                        answer = cache.read_loading(spelling, load) => Ok(answer),
                        Ok(returned) = left => Err(returned),
                    }
                };
                match step_aside(read).await {
                    Ok(answer) => answer.map_err(LoadError::flatten)?.value,
                    Err(returned) => return Ok(returned),
                }
            }
        };
        let missing =
            || Error::invalid("the key has no value, and the function does not return an Option").into();
        T::from_stored(stored).ok_or_else(missing)
    }
}

pub struct Put<K, V>(Cache<K, V>, String);

pub fn put<K: Key, V: Cacheable>(cache: &Cache<K, V>, key: &impl KeyOf<K>) -> Put<K, V> {
    Put(cache.clone(), spelled(key.key()))
}

impl<K: Key, V: Cacheable> Put<K, V> {
    pub async fn around<T: Returned<V>, E: From<Error>>(
        self,
        body: impl Future<Output = Result<T, E>>,
        unless: impl FnOnce(&T) -> bool,
    ) -> Result<T, E> {
        let put = self.0.engine.begin_put(self.1).boxed().await?;
        let returned = body.await;
        let written = returned.as_ref().ok().filter(|returned| !unless(returned));
        let finish =
            put.finish(written.map(|returned| returned.to_stored().map(|value| value as Value))).boxed();
        both(returned, finish.await)
    }
}

pub struct Evict<K, V>(Cache<K, V>, Option<Vec<String>>);

pub fn evict<'a, K: Key, V, Q: KeyOf<K> + 'a>(
    cache: &Cache<K, V>,
    keys: impl IntoIterator<Item = &'a Q>,
) -> Evict<K, V> {
    Evict(cache.clone(), Some(keys.into_iter().map(|key| spelled(key.key())).collect()))
}

pub fn evict_all<K, V>(cache: &Cache<K, V>) -> Evict<K, V> {
    Evict(cache.clone(), None)
}

impl<K, V> Evict<K, V> {
    pub async fn around<T, E: From<Error>>(self, body: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let dirty = Dirty::new(&self.0.engine, self.1);
        let returned = body.await;
        both(returned, dirty.invalidate().boxed().await)
    }
}

/// The function's own error comes before the cache's.
fn both<T, E: From<Error>>(returned: Result<T, E>, told: Result<(), Error>) -> Result<T, E> {
    returned.and_then(|returned| Ok(told.map(|()| returned)?))
}
