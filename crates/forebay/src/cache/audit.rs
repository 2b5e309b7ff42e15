//! The auditor compares entries with the origin. It finds the changes that no feed told of.
//!
//! An entry is read before the origin is. If the two differ, a `sync` follows; an entry that is still there after it
//! has outlived a committed change, and only that counts as a difference.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::engine::Engine;
use crate::fault::Fault;
use crate::origin::admission::shielded;
use crate::redis::{Layout, Redis, ScanCursor};
use crate::tier::Value;
use crate::tier::entry::Stored;
use crate::tier::ident::Ident;
use crate::tier::memory::Handle;
use crate::tier::shared::{self, BATCH_BYTES};
use crate::{Error, ErrorKind, MAX_LOAD_KEYS};

/// How many keys the background audit takes from each tier.
const SAMPLE: usize = 16;
/// How many entries a whole audit reads before it knows their size.
const FIRST_STEP: usize = 4;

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

/// One cache's share of a whole audit.
struct Share<'a> {
    engine: &'a Engine,
    /// Keys in Redis that wait to be compared.
    keys: Vec<Vec<u8>>,
    /// The largest entry so far, if any has been read.
    largest: Option<usize>,
    audit: Audit,
}

/// A scan of Redis costs as much for one cache as for all, so they share one.
pub(super) async fn audit_all(
    engines: &[&Engine],
    mut progress: impl FnMut(u64),
) -> Result<Vec<Audit>, Error> {
    let Some(node) = engines.first().map(|engine| &engine.core.node) else { return Ok(Vec::new()) };
    let (mut shares, mut common) = (BTreeMap::new(), &engines[0].core.local.prefix[..]);
    for &engine in engines {
        engine.core.source()?;
        if !Arc::ptr_eq(&engine.core.node, node) {
            return Err(Error::config("caches that are audited together must be of one node"));
        }
        let prefix = &engine.core.local.prefix[..];
        common = &common[..common.iter().zip(prefix).take_while(|(one, other)| one == other).count()];
        shares.insert(
            prefix.to_vec(),
            Share { engine, keys: Vec::new(), largest: None, audit: Audit::default() },
        );
    }
    node.sync().await?;
    let (pattern, mut cursor) = (Layout::starting_with(common), ScanCursor::default());
    while let Some(keys) = engines[0].redis()?.scan(&pattern, &mut cursor).await? {
        for key in keys {
            if let Some((prefix, share)) = shares.range_mut::<Vec<u8>, _>(..=&key).next_back()
                && key.starts_with(prefix)
            {
                share.keys.push(key);
                if share.keys.len() >= share.step() {
                    progress(share.compare().await?);
                }
            }
        }
    }
    for share in shares.values_mut() {
        progress(share.compare().await?);
    }
    Ok(engines.iter().map(|engine| shares[&engine.core.local.prefix].audit.clone()).collect())
}

impl Share<'_> {
    /// Large entries are read few at a time.
    fn step(&self) -> usize {
        self.largest.map_or(FIRST_STEP, |largest| (BATCH_BYTES / largest).min(MAX_LOAD_KEYS))
    }

    async fn compare(&mut self) -> Result<u64, Error> {
        let (idents, largest) = self.engine.identify_entries(&std::mem::take(&mut self.keys)).await?;
        self.largest = self.largest.max(largest);
        let found = self.engine.audit(&idents).await?;
        self.audit.checked += found.checked;
        self.audit.differed.extend(found.differed);
        Ok(found.checked)
    }
}

impl Engine {
    /// Never ends.
    pub(super) async fn audit_samples(&self, every: Duration) {
        let fault = Fault::new(format!("the audit of the cache {:?}", self.core.local.name));
        let mut cursor = ScanCursor::default();
        loop {
            tokio::time::sleep(every.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
            let hot = fastrand::choose_multiple(self.hot.hottest(usize::MAX), SAMPLE);
            let mut idents: Vec<Ident> = self.names.identify_all(&hot).await.into_iter().flatten().collect();
            match self.sample_of_redis(&mut cursor).await {
                Ok(Some(more)) => idents
                    .extend(more.into_iter().filter(|ident| !hot.iter().any(|hot| hot == ident.spelling()))),
                _ => cursor = ScanCursor::default(),
            }
            if !idents.is_empty() && self.core.policy.is_in_step(self.core.moment()) {
                fault.note(&self.audit(&idents).await);
            }
        }
    }

    fn redis(&self) -> Result<&Redis, Error> {
        let none = || Error::config("an audit compares the entries in Redis, and no Redis is configured");
        Ok(&self.core.node.fleet.as_ref().ok_or_else(none)?.link.redis)
    }

    /// Some of the keys in the next page of Redis.
    async fn sample_of_redis(&self, cursor: &mut ScanCursor) -> Result<Option<Vec<Ident>>, Error> {
        let pattern = Layout::starting_with(&self.core.local.prefix);
        let Some(keys) = self.redis()?.scan(&pattern, cursor).await? else { return Ok(None) };
        Ok(Some(self.identify_entries(&fastrand::choose_multiple(keys, SAMPLE)).await?.0))
    }

    /// Only an entry tells how its key is spelled. Also gives the size of the largest.
    async fn identify_entries(&self, keys: &[Vec<u8>]) -> Result<(Vec<Ident>, Option<usize>), Error> {
        let entries = shared::get(self.redis()?, keys).await?;
        let idents = keys.iter().zip(&entries).filter_map(|(key, entry)| {
            let spelling = Stored::decode(&entry.as_ref()?.0)?.spelling;
            Ident::new(&key[self.core.local.prefix.len()..], str::from_utf8(spelling).ok()?).ok()
        });
        Ok((idents.collect(), entries.iter().flatten().map(|(entry, _)| entry.len().max(1)).max()))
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
