//! One cache with its types erased: its parts, its invalidations and its figures.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;

use super::core::Core;
use super::hot::Hot;
use super::lookup::Lookups;
use super::names::Names;
use super::source::Loader;
use super::writer::Writer;
use crate::node::set::Scope;
use crate::origin::admission::shielded;
use crate::origin::filter::Bits;
use crate::stats::CacheStats;
use crate::{Change, Error, MAX_LOAD_KEYS, Name, Page};

/// The keys in one page of a scan.
const SCAN_PAGE: usize = 10_000;
/// A list of all the keys at once cannot keep to the timeout of one load.
const LISTING_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(600);

pub(super) type Predicate = Box<dyn Fn(&str) -> bool + Send + Sync>;
pub(super) type Lister = Box<dyn Fn() -> BoxFuture<'static, Result<Vec<String>, Error>> + Send + Sync>;

pub(super) struct Engine {
    pub(super) core: Arc<Core>,
    pub(super) names: Names,
    pub(super) lookups: Lookups,
    pub(super) loader: Loader,
    pub(super) hot: Hot,
    pub(super) rejects: Option<Predicate>,
    /// Lists the keys in place of the source.
    pub(super) lister: Option<Lister>,
    pub(super) writer: Option<Writer>,
}

impl Engine {
    pub(super) async fn invalidate(&self, spellings: &[String]) -> Result<(), Error> {
        let mut guard = ClearUnlessNamed(Some(&self.core));
        let (mut names, mut refused) = (Vec::with_capacity(spellings.len()), None);
        for ident in self.names.identify_all(spellings).await {
            match ident {
                Ok(ident) => names.push(Name::from_slice(ident.name())),
                Err(error) if error.kind() == crate::ErrorKind::Invalid => refused = Some(error),
                Err(_) => {
                    guard.0 = None;
                    return self.clear().await;
                }
            }
        }
        guard.0 = None;
        self.core.invalidator.start(Change::Names(names), Scope::Fleet).await?;
        refused.map_or(Ok(()), Err)
    }

    pub(super) async fn clear(&self) -> Result<(), Error> {
        let Core { node, local, .. } = &*self.core;
        self.core.invalidator.start(Change::All, Scope::Fleet).await?;
        node.read_log_to_end().await.inspect_err(|_| local.forget(&Change::All))
    }

    /// Loads keys one statement at a time, which leaves the rest of the origin's limits to readers.
    pub(super) async fn warm(&self, spellings: &[String]) -> Result<u64, Error> {
        self.core.source()?;
        // A follower may begin by clearing the cache, which would undo the work.
        if self.core.local.followed && self.core.local.proved() == crate::clock::NEVER {
            self.core
                .node
                .sync()
                .await
                .or_else(|error| if error.kind() == crate::ErrorKind::Redis { Ok(()) } else { Err(error) })?;
        }
        let mut found = 0;
        for spellings in spellings.chunks(MAX_LOAD_KEYS) {
            for answer in self.resolve_all(spellings).await {
                found += u64::from(answer?.value.is_some());
            }
        }
        Ok(found)
    }

    /// One page of the keys that exist. Those in the write queue come first, since they leave it for the origin.
    pub(super) async fn scan(&self, cursor: Option<&str>) -> Result<Page<String>, Error> {
        let queued = match self.behind() {
            Some(behind) if cursor.is_none() => behind.keys_being_put().await?,
            _ => Vec::new(),
        };
        let mut page = self.scan_origin(cursor).await?;
        page.keys.extend(queued);
        Ok(page)
    }

    async fn scan_origin(&self, cursor: Option<&str>) -> Result<Page<String>, Error> {
        if let Some(list) = &self.lister {
            let listed = tokio::time::timeout(LISTING_TIMEOUT, shielded(list())).await;
            let keys = listed.map_err(|_| {
                Error::origin(format!("the keys were not listed within {LISTING_TIMEOUT:?}"))
            })??;
            return Ok(Page { keys, cursor: None });
        }
        let scan = self.core.source()?.scan(cursor, SCAN_PAGE);
        self.core.admission.run(shielded(scan)).await
    }

    pub(super) fn stats(&self) -> CacheStats {
        let Core { local, counters, policy, admission, .. } = &*self.core;
        CacheStats {
            name: local.name.clone(),
            reads: counters.reads(),
            missing_loads: counters.missing_loads.load(Relaxed),
            origin: admission.stats(),
            in_step: policy.is_in_step(self.core.moment()),
            filter_bytes: local
                .filter
                .as_ref()
                .and_then(|filter| filter.with(local.generation(), Bits::bytes)),
            audited: counters.audited.load(Relaxed),
            audit_differences: counters.audit_differences.load(Relaxed),
            writes: self.writer.as_ref().map(Writer::stats),
            hot_keys: self.hot.hottest(10),
        }
    }
}

/// R4: an invalidation ends even if its caller is cancelled. Until the origin has named its keys, that takes a clear.
struct ClearUnlessNamed<'a>(Option<&'a Core>);

impl Drop for ClearUnlessNamed<'_> {
    fn drop(&mut self) {
        if let Some(core) = self.0 {
            drop(core.invalidator.start(Change::All, Scope::Fleet));
        }
    }
}
