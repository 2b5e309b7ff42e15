//! Writes, for both protocols.

use std::sync::Arc;

use foldhash::HashSet;
use forebay::{Document, Error, ErrorKind, SetAside, Write, Written};
use forebay_sql::Json;
use futures_util::future::join_all;

use super::found::Found;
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

    async fn is_missing(&self, key: &str, found: &Found) -> bool {
        if let Some(missing) = self.peek(key, |row| row.is_none()).or_else(|| found.has(key).then_some(false))
        {
            return missing;
        }
        let Ok(answer) = self.read(key).await else { return false };
        answer.value.inspect(|_| found.note(key)).is_none()
    }
}

impl Service {
    pub(crate) async fn write(&self, cache: &Served, key: &str, write: Write) -> Result<Written, Error> {
        self.write_all(cache, vec![(key, Ok(write))]).await.remove(0)
    }

    /// Makes writes in order, and gives the outcome of each. None may create or delete a row that a later one needs.
    ///
    /// A write that needs its row is not queued for one that is known to be missing, since it would only be set aside.
    pub(crate) async fn write_all(
        &self,
        cache: &Served,
        writes: Vec<(&str, Result<Write, Error>)>,
    ) -> Vec<Result<Written, Error>> {
        let needs_row = |write: &Result<_, _>| matches!(write, Ok(Write::Update(_) | Write::Increment(_)));
        let needed = writes.iter().filter(|(_, write)| needs_row(write)).map(|(key, _)| *key);
        let missing = self.missing_rows(cache, needed.collect()).await;
        let deletes = writes.iter().any(|(_, write)| matches!(write, Ok(Write::Delete)));
        let (mut taken, mut refusals) = (Vec::new(), Vec::new());
        for (key, write) in writes {
            let write = if missing.contains(key) { Err(no_row()) } else { cache.writing().and(write) };
            refusals.push(write.map(|write| taken.push((key, write))));
        }
        let mut outcomes = cache.cache.write_many(taken).await.into_iter();
        if deletes {
            cache.doubt_rows();
        }
        refusals
            .into_iter()
            .map(|taken| taken.and_then(|()| outcomes.next().expect("each has an outcome")))
            .collect()
    }

    async fn missing_rows<'k>(&self, cache: &Served, keys: HashSet<&'k str>) -> HashSet<&'k str> {
        let Some(Writing { behind: true, found, .. }) = &cache.writing else { return HashSet::default() };
        let checks = keys.into_iter().map(|key| {
            cache.glance(async move {
                let is_missing = || cache.is_missing(key, found);
                (is_missing().await && self.sync().await.is_ok() && is_missing().await).then_some(key)
            })
        });
        join_all(checks).await.into_iter().flatten().collect()
    }
}

fn no_row() -> Error {
    Error::new(ErrorKind::Refused, "the write was refused: there is no row with this key")
}

/// A client's JSON, with every digit kept.
pub(crate) fn document(json: &[u8]) -> Result<Document, Error> {
    let json: &serde_json::value::RawValue = serde_json::from_slice(json)
        .map_err(|cause| Error::invalid(format!("a row must be a JSON object of columns: {cause}")))?;
    Document::new(json)
}
