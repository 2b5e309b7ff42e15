//! The write path of one cache.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{FutureExt, TryFutureExt};

use super::engine::Engine;
use super::read::NO_LOADER;
use super::writer::{Mode, Writer};
use crate::origin::admission::shielded;
use crate::write::behind::Behind;
use crate::write::{in_doubt, is_refusal};
use crate::{Error, ErrorKind, Write, Written};

/// The most writes of one call that wait for the queue at once.
const WRITES_AT_ONCE: usize = 1024;

impl Engine {
    pub(super) fn behind(&self) -> Option<&Arc<Behind>> {
        self.writer.as_ref()?.behind()
    }

    /// A node that cannot reach the queue fails rather than serve a value that acknowledged writes may have changed.
    pub(super) fn may_go_stale(&self, failure: Option<&Error>) -> bool {
        let redis_failed = failure.is_some_and(|failure| failure.kind() == ErrorKind::Redis);
        self.behind().is_none() || (!redis_failed && self.core.node.readable_link().is_some())
    }

    pub(super) async fn flush(&self) -> Result<(), Error> {
        let Some(behind) = self.behind() else { return Ok(()) };
        behind.flush().await
    }

    pub(super) async fn write(self: &Arc<Self>, spelling: String, write: Write) -> Result<Written, Error> {
        self.end_write(self.begin_write(spelling, write).await).await
    }

    /// Those that are written behind wait together, and so share round trips and syncs.
    pub(super) async fn write_all(
        self: &Arc<Self>,
        writes: Vec<(String, Write)>,
    ) -> Vec<Result<Written, Error>> {
        let (mut outcomes, mut writes) = (Vec::with_capacity(writes.len()), writes.into_iter());
        while writes.len() > 0 {
            let mut begun = Vec::new();
            for (spelling, write) in writes.by_ref().take(WRITES_AT_ONCE) {
                begun.push(self.begin_write(spelling, write).await);
            }
            for begun in begun {
                outcomes.push(self.end_write(begun).await);
            }
        }
        outcomes
    }

    /// Once this returns, no later write can overtake this one.
    async fn begin_write(
        self: &Arc<Self>,
        spelling: String,
        write: Write,
    ) -> Result<impl Future<Output = Result<Written, Error>> + use<>, Error> {
        let writer = self.writer.as_ref().ok_or_else(|| {
            let name = &self.core.local.name;
            let message = format!("the cache {name:?} is read-only: give it write_through or write_behind");
            Error::new(ErrorKind::ReadOnly, message)
        })?;
        let ident = self.names.identify(&spelling).await?;
        if let Some(behind) = writer.behind() {
            return Ok(behind.enqueue(ident, write).await?.map_ok(|()| Written::default()).left_future());
        }
        // In a task of its own, so that a write is followed by its invalidation even if the caller goes away.
        let task = self.core.node.runtime.spawn(Arc::clone(self).write_through(spelling, write));
        Ok(ready(task.await.map_err(|cause| in_doubt(&Error::origin(cause)))?).right_future())
    }

    async fn end_write(
        &self,
        begun: Result<impl Future<Output = Result<Written, Error>>, Error>,
    ) -> Result<Written, Error> {
        let written = async { begun?.await }.await;
        if let Some(writer) = &self.writer {
            (if written.is_ok() { &writer.accepted } else { &writer.failed }).fetch_add(1, Relaxed);
        }
        written
    }

    /// Write, invalidate, load again: so the cache holds what the origin stored, and one path fills it.
    async fn write_through(self: Arc<Self>, spelling: String, write: Write) -> Result<Written, Error> {
        let Some(Writer { mode: Mode::Through(sink), admission, .. }) = &self.writer else {
            unreachable!("only a cache that writes through comes here")
        };
        let (key, mut sent) = ([spelling], false);
        let call = async {
            sent = true;
            shielded(sink.write(&key[0], &write)).await
        };
        let written = match admission.run(call).await {
            Err(cause) if sent && !is_refusal(&cause) => return Err(self.settle_doubt(key, &cause).await),
            written => written?,
        };
        if let Err(cause) = self.invalidate(&key).await
            && !(sink.is_followed() && self.core.local.followed)
        {
            return Err(Error::new(
                cause.kind(),
                format!("the write was made, so do not repeat it; {cause}"),
            ));
        }
        if self.core.source.is_some() && write != Write::Delete {
            let _ = self.resolve(&key[0], NO_LOADER).await;
        }
        Ok(written)
    }

    /// The write may have committed, or may yet: so the key is invalidated now, and again after the origin's timeout.
    async fn settle_doubt(self: Arc<Self>, key: [String; 1], cause: &Error) -> Error {
        let _ = self.invalidate(&key).await;
        let node = Arc::clone(&self.core.node);
        node.spawn(&node.stop, |node| async move {
            tokio::time::sleep(node.limits.timeout).await;
            let _ = self.invalidate(&key).await;
        });
        in_doubt(cause)
    }
}
