//! The sinks with their types erased.

use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;

use super::entry::Entry;
use crate::tier::Value;
use crate::{Advance, BatchSink, Error, Foreseen, Key, Sink, Write, Written};

pub(crate) struct Erased<K, S>(pub(crate) S, pub(crate) PhantomData<K>);

#[async_trait]
pub(crate) trait AnySink: Send + Sync {
    async fn write(&self, spelling: &str, write: &Write) -> Result<Written, Error>;
    fn is_followed(&self) -> bool;
}

#[async_trait]
impl<K: Key, S: Sink<K>> AnySink for Erased<K, S> {
    async fn write(&self, spelling: &str, write: &Write) -> Result<Written, Error> {
        Ok(self.0.write(&K::parse(spelling)?, write).await?)
    }

    fn is_followed(&self) -> bool {
        self.0.is_followed()
    }
}

#[async_trait]
pub(crate) trait AnyBatchSink: Send + Sync {
    async fn prepare(&self) -> Result<(), Error>;
    async fn check(&self, spelling: &str, write: &Write) -> Result<(), Error>;
    async fn watermark(&self, queue: &str) -> Result<u64, Error>;
    async fn apply(&self, advance: Advance<'_>, entries: &[Entry]) -> Result<bool, Error>;
    async fn foresee(&self, spelling: &str, stored: Option<&Value>, entries: &[Entry]) -> Foreseen<Value>;
}

#[async_trait]
impl<K: Key, S: BatchSink<K, Value: Send + Sync + 'static>> AnyBatchSink for Erased<K, S> {
    async fn prepare(&self) -> Result<(), Error> {
        Ok(self.0.prepare().await?)
    }

    async fn check(&self, spelling: &str, write: &Write) -> Result<(), Error> {
        Ok(self.0.check(&K::parse(spelling)?, write).await?)
    }

    async fn watermark(&self, queue: &str) -> Result<u64, Error> {
        Ok(self.0.watermark(queue).await?)
    }

    async fn apply(&self, advance: Advance<'_>, entries: &[Entry]) -> Result<bool, Error> {
        let writes = entries.iter().map(|entry| Ok((K::parse(&entry.spelling)?, &entry.write)));
        let writes = writes.collect::<Result<Vec<_>, Error>>()?;
        Ok(self.0.apply(advance, &writes).await?)
    }

    async fn foresee(&self, spelling: &str, stored: Option<&Value>, entries: &[Entry]) -> Foreseen<Value> {
        let Ok(key) = K::parse(spelling) else { return Foreseen::Unknown };
        let stored = stored.map(|value| value.downcast_ref().expect("the source and the sink have one type"));
        let writes: Vec<&Write> = entries.iter().map(|entry| &entry.write).collect();
        match self.0.foresee(&key, stored, &writes).await {
            Foreseen::Found(value) => Foreseen::Found(Arc::new(value)),
            Foreseen::Missing => Foreseen::Missing,
            Foreseen::Unknown => Foreseen::Unknown,
        }
    }
}
