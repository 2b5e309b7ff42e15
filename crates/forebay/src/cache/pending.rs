//! The source of a write-behind cache: what the origin has stored, with the pending writes laid over it.
//!
//! The queue is read first, and then the values, between two readings of the watermark that leave the same writes
//! pending. So a write that was acknowledged before the load is either in the values or laid over them, never both.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::codec::{AnySource, Loads};
use crate::origin::admission::step_aside;
use crate::tier::Value;
use crate::tier::local::Local;
use crate::write::behind::{Behind, Pending};
use crate::write::entry::{Entry, Watermark};
use crate::{Error, Foreseen, Name, NameBuffer, Page};

pub(super) struct WithPending {
    stored: Box<dyn AnySource>,
    behind: Arc<Behind>,
    local: Arc<Local>,
}

impl WithPending {
    pub(super) fn over(
        stored: Box<dyn AnySource>,
        behind: Option<Arc<Behind>>,
        local: &Arc<Local>,
    ) -> Box<dyn AnySource> {
        match behind {
            Some(behind) => Box::new(Self { stored, behind, local: Arc::clone(local) }),
            None => stored,
        }
    }

    async fn load_all(&self, spellings: Vec<&str>) -> Result<Loads, Error> {
        let (mut pending, mut lasts, mut too_many) = (Vec::new(), Vec::new(), false);
        for key in self.behind.pending(&self.names(&spellings).await?).await? {
            match key {
                Pending::Entries(entries) => {
                    lasts.push(entries.last().map(|entry| entry.number));
                    pending.push(entries);
                }
                Pending::Through(last) => {
                    lasts.push(Some(last));
                    too_many = true;
                }
            }
        }
        let Some(&last) = lasts.iter().flatten().max() else { return self.stored.load(spellings).await };
        if !too_many && let Some(loads) = self.foresee(&spellings, &mut pending).await? {
            return Ok(loads);
        }
        let flushed = step_aside(self.behind.flush_for_load(last)).await;
        let loads = self.stored.load(spellings).await?.into_iter().zip(lasts);
        Ok(loads.map(|(load, last)| if last.is_some() { flushed.clone().and(load) } else { load }).collect())
    }

    /// `None` if only the origin can tell what the writes will leave.
    async fn foresee(&self, spellings: &[&str], pending: &mut [Vec<Entry>]) -> Result<Option<Loads>, Error> {
        let queue = pending.iter().flatten().next().expect("there are pending writes").queue;
        // After a failover the queue has writes under two ids for a moment.
        if pending.iter().flatten().any(|entry| entry.queue != queue) {
            return Ok(None);
        }
        let mut loads = self.load_at_watermark(&queue, spellings, pending).await?;
        for ((load, spelling), entries) in loads.iter_mut().zip(spellings).zip(pending) {
            let Ok(value) = load else { continue };
            if !entries.is_empty() {
                *value = match self.behind.sink().foresee(spelling, value.as_ref(), entries).await {
                    Foreseen::Found(value) => Some(value),
                    Foreseen::Missing => None,
                    Foreseen::Unknown => return Ok(None),
                };
            }
        }
        Ok(Some(loads))
    }

    /// Loads the stored values, and leaves in `pending` exactly the writes that they lack. It goes round again only
    /// when some of those were applied meanwhile, so it ends.
    async fn load_at_watermark(
        &self,
        queue: &str,
        spellings: &[&str],
        pending: &mut [Vec<Entry>],
    ) -> Result<Loads, Error> {
        let mut drop_passed = |watermark: Watermark| {
            pending.iter_mut().for_each(|entries| entries.retain(|entry| !watermark.has_passed(entry)));
            pending.iter().map(Vec::len).sum::<usize>()
        };
        let mut left = drop_passed(self.behind.watermark(queue).await?);
        loop {
            let loads = self.stored.load(spellings.to_vec()).await?;
            let before = left;
            if before > 0 {
                left = drop_passed(self.behind.watermark(queue).await?);
            }
            if left == before {
                return Ok(loads);
            }
        }
    }

    /// The load has been admitted, so this may ask the origin.
    async fn names(&self, spellings: &[&str]) -> Result<Vec<Name>, Error> {
        let name = |spelling| Ok(self.local.name_of(spelling, &mut NameBuffer::new())?.map(Name::from_slice));
        let known: Option<Vec<Name>> = spellings.iter().copied().map(name).collect::<Result<_, Error>>()?;
        match (known, &self.local.naming) {
            (None, Some(naming)) => naming.ask(spellings).await?.into_iter().collect(),
            (known, _) => Ok(known.expect("with no naming, a spelling is a name")),
        }
    }
}

impl AnySource for WithPending {
    fn load<'a>(&'a self, spellings: Vec<&'a str>) -> BoxFuture<'a, Result<Loads, Error>> {
        self.load_all(spellings).boxed()
    }

    fn scan<'a>(
        &'a self,
        cursor: Option<&'a str>,
        limit: usize,
    ) -> BoxFuture<'a, Result<Page<String>, Error>> {
        self.stored.scan(cursor, limit)
    }

    fn same(&self, one: &Value, other: &Value) -> bool {
        self.stored.same(one, other)
    }
}
