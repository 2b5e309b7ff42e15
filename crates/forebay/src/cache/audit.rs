//! The auditor compares entries with the origin. It finds the changes that no feed told of.
//!
//! An entry is read before the origin is. If the two differ, a `sync` follows; an entry that is still there after it
//! has outlived a committed change, and only that counts as a difference.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::engine::Engine;
use crate::fault::Fault;
use crate::origin::admission::shielded;
use crate::redis::{Layout, ScanCursor};
use crate::tier::Value;
use crate::tier::entry::Stored;
use crate::tier::ident::Ident;
use crate::tier::memory::Handle;
use crate::tier::shared;
use crate::{Error, ErrorKind, MAX_LOAD_KEYS};

/// How many keys the background audit takes from each tier.
const SAMPLE: usize = 16;

/// What an audit found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    /// The keys whose entries were compared.
    pub checked: u64,
    /// The spellings of those that differed from the origin. They have been invalidated.
    pub differed: Vec<String>,
}

/// A cached value, and what tells it from a later one.
struct Copy {
    value: Option<Value>,
    mark: Mark,
}

#[derive(PartialEq)]
enum Mark {
    Memory(Handle),
    Redis(i64),
}

impl Engine {
    pub(super) async fn audit_all(&self, mut progress: impl FnMut(u64)) -> Result<Audit, Error> {
        self.core.source()?;
        self.core.node.sync().await?;
        let (mut audit, mut cursor) = (Audit::default(), ScanCursor::default());
        while let Some(idents) = self.page_of_redis(&mut cursor, usize::MAX).await? {
            for idents in idents.chunks(MAX_LOAD_KEYS) {
                let found = self.audit(idents).await?;
                progress(found.checked);
                audit.checked += found.checked;
                audit.differed.extend(found.differed);
            }
        }
        Ok(audit)
    }

    /// Never ends.
    pub(super) async fn audit_samples(&self, every: Duration) {
        let fault = Fault::new(format!("the audit of the cache {:?}", self.core.local.name));
        let mut cursor = ScanCursor::default();
        loop {
            tokio::time::sleep(every.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
            let hot = fastrand::choose_multiple(self.hot.hottest(usize::MAX), SAMPLE);
            let mut idents: Vec<Ident> = self.names.identify_all(&hot).await.into_iter().flatten().collect();
            match self.page_of_redis(&mut cursor, SAMPLE).await {
                Ok(Some(more)) => idents
                    .extend(more.into_iter().filter(|ident| !hot.iter().any(|hot| hot == ident.spelling()))),
                _ => cursor = ScanCursor::default(),
            }
            if !idents.is_empty() && self.core.policy.is_in_step(self.core.moment()) {
                fault.note(&self.audit(&idents).await);
            }
        }
    }

    /// At most `most` of the keys in the next page of Redis.
    async fn page_of_redis(&self, cursor: &mut ScanCursor, most: usize) -> Result<Option<Vec<Ident>>, Error> {
        let Some(fleet) = &self.core.node.fleet else {
            return Err(Error::config("an audit compares the entries in Redis, and no Redis is configured"));
        };
        let (redis, prefix) = (&fleet.link.redis, &self.core.local.prefix);
        let pattern = Layout::starting_with(prefix);
        let Some(mut keys) = redis.scan(&pattern, cursor).await? else { return Ok(None) };
        fastrand::shuffle(&mut keys);
        keys.truncate(most);
        let mut idents = Vec::new();
        for keys in keys.chunks(MAX_LOAD_KEYS) {
            idents.extend(keys.iter().zip(shared::get(redis, keys).await?).filter_map(|(key, entry)| {
                let spelling = Stored::decode(&entry.as_ref()?.0)?.spelling;
                Ident::new(&key[prefix.len()..], str::from_utf8(spelling).ok()?).ok()
            }));
        }
        Ok(Some(idents))
    }

    async fn audit(&self, idents: &[Ident]) -> Result<Audit, Error> {
        let (core, source) = (&*self.core, self.core.source()?);
        let mut held: Vec<_> = idents.iter().zip(self.copies(idents).await?).collect();
        held.retain(|(_, copies)| !copies.is_empty());
        let mut audit = Audit { checked: held.len() as u64, differed: Vec::new() };
        if held.is_empty() {
            return Ok(audit);
        }
        let spellings = held.iter().map(|(ident, _)| ident.spelling()).collect();
        let truths = core.admission.run(shielded(source.load(spellings))).await?;
        let (mut suspects, mut wrong) = (Vec::new(), Vec::new());
        for ((ident, mut copies), truth) in held.into_iter().zip(truths) {
            copies.retain(|copy| {
                truth.as_ref().is_ok_and(|truth| !self.agree(truth.as_ref(), copy.value.as_ref()))
            });
            if !copies.is_empty() {
                suspects.push(ident.clone());
                wrong.push(copies);
            }
        }
        if !suspects.is_empty() {
            // A write that was queued may not have been invalidated yet. A flush sees to that.
            self.flush().await?;
            core.node.sync().await?;
            for ((ident, wrong), now) in suspects.iter().zip(wrong).zip(self.copies(&suspects).await?) {
                if now.iter().any(|now| wrong.iter().any(|wrong| wrong.mark == now.mark)) {
                    audit.differed.push(ident.spelling().to_owned());
                }
            }
        }
        self.repair(&audit).await?;
        Ok(audit)
    }

    /// The encodings settle it for a value that is not equal to itself, such as NaN.
    fn agree(&self, truth: Option<&Value>, copy: Option<&Value>) -> bool {
        let (Some(truth), Some(copy)) = (truth, copy) else { return truth.is_none() && copy.is_none() };
        let encode = self.core.codec.encode;
        self.core.source().is_ok_and(|source| source.same(truth, copy))
            || encode(truth).ok() == encode(copy).ok()
    }

    async fn repair(&self, audit: &Audit) -> Result<(), Error> {
        let (counters, count) = (&self.core.counters, audit.differed.len());
        if count > 0 {
            self.invalidate(&audit.differed).await?;
            tracing::warn!(
                cache = self.core.local.name,
                count,
                "the audit found and repaired entries that were out of date"
            );
        }
        counters.audited.fetch_add(audit.checked, Relaxed);
        counters.audit_differences.fetch_add(count as u64, Relaxed);
        Ok(())
    }

    /// What each tier could serve for each key.
    async fn copies(&self, idents: &[Ident]) -> Result<Vec<Vec<Copy>>, Error> {
        let core = &*self.core;
        let (generation, at) = (core.local.generation(), core.moment());
        let in_memory = |ident: &Ident| {
            core.local.memory.get(generation, ident.name(), |entry| {
                let copy = Copy { value: entry.cached.value.clone(), mark: Mark::Memory(entry.handle) };
                core.policy.may_serve(&entry.cached, at).then_some(copy)
            })
        };
        let mut copies: Vec<Vec<Copy>> =
            idents.iter().map(|ident| Vec::from_iter(in_memory(ident))).collect();
        if core.node.fleet.is_none() {
            return Ok(copies);
        }
        core.node.learn_epoch(&core.local).await;
        let access =
            core.access().ok_or_else(|| Error::new(ErrorKind::Redis, "Redis is out of use just now"))?;
        let keys: Vec<_> = idents.iter().map(|ident| core.local.redis_key(ident.name())).collect();
        for (copies, entry) in copies.iter_mut().zip(shared::get(&access.link.redis, &keys).await?) {
            copies.extend(entry.and_then(|(bytes, primary)| {
                let stored =
                    Stored::decode(&bytes).filter(|stored| stored.stamp == access.era.stamp(primary))?;
                let (cached, _) = core.revive(&stored, at.now - primary.now(), at.now)?;
                let usable = core.policy.may_serve(&cached, at);
                usable.then_some(Copy { value: cached.value, mark: Mark::Redis(stored.loaded_at) })
            }));
        }
        Ok(copies)
    }
}
