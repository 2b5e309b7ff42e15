//! Writes, for both protocols.

use std::sync::Arc;

use forebay::{Document, Error, ErrorKind, SetAside, Write, Written};
use forebay_sql::Json;

use super::served::Writing;
use super::{Served, Service};

impl Served {
    /// Fails if the cache is read-only.
    pub(crate) fn writing(&self) -> Result<&Writing, Error> {
        self.writing.as_ref().ok_or_else(|| {
            let message = format!(
                "the cache {:?} is read-only: change the row with SQL, and it follows; or set `write` for it",
                self.name()
            );
            Error::new(ErrorKind::ReadOnly, message)
        })
    }

    pub(crate) fn writes_behind(&self) -> bool {
        self.writing.as_ref().is_some_and(|writing| writing.behind)
    }

    /// An update, from each column's value as text.
    pub(crate) async fn update_of(&self, fields: &[(String, String)]) -> Result<Write, Error> {
        self.writing()?.sink.fields_from_text(fields).await.map(Write::Update)
    }

    /// The row after a write. The write stands even if the row cannot be read, so that is no error.
    pub(crate) async fn written_row(&self, key: &str) -> Option<Arc<Json>> {
        self.glance(async { self.read(key).await.ok()?.value }).await
    }

    /// A write does not wait long for a read, or its client would give up and repeat it.
    async fn glance<T>(&self, look: impl Future<Output = Option<T>>) -> Option<T> {
        tokio::time::timeout(self.glance, look).await.ok()?
    }

    /// Every write that was set aside, oldest first, a page at a time.
    pub(crate) async fn each_set_aside(&self, mut each: impl FnMut(SetAside)) -> Result<(), Error> {
        let mut after = 0;
        loop {
            let page = self.cache.set_aside(after).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.id;
            page.into_iter().for_each(&mut each);
        }
    }

    pub(crate) async fn retry_set_aside(&self, ids: &[u64]) -> Result<usize, Error> {
        self.cache.retry_set_aside(ids).await
    }

    pub(crate) async fn drop_set_aside(&self, ids: &[u64]) -> Result<usize, Error> {
        self.cache.drop_set_aside(ids).await
    }

    async fn is_missing(&self, key: &str) -> bool {
        self.read(key).await.is_ok_and(|answer| answer.value.is_none())
    }
}

impl Service {
    /// A write that needs its row is not queued for one that is known to be missing, since it would only be set aside.
    pub(crate) async fn write(&self, cache: &Served, key: &str, write: Write) -> Result<Written, Error> {
        let needs_row = cache.writing()?.behind && matches!(write, Write::Update(_) | Write::Increment(_));
        let is_missing = async {
            (cache.is_missing(key).await && self.sync().await.is_ok() && cache.is_missing(key).await)
                .then_some(())
        };
        if needs_row && cache.glance(is_missing).await.is_some() {
            return Err(Error::new(
                ErrorKind::Refused,
                "the write was refused: there is no row with this key",
            ));
        }
        cache.cache.write(key, write).await
    }
}

/// A client's JSON, with every digit kept.
pub(crate) fn document(json: &[u8]) -> Result<Document, Error> {
    let json: &serde_json::value::RawValue = serde_json::from_slice(json)
        .map_err(|cause| Error::invalid(format!("a row must be a JSON object of columns: {cause}")))?;
    Document::new(json)
}
