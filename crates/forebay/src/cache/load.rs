//! The one path by which any value is cached: claim, load, fill. It takes a batch; a borrowed loader's is of one.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;

use super::codec::Loads;
use super::core::{Access, Core};
use super::lease::Leases;
use super::policy::Moment;
use crate::Error;
use crate::clock::{self, Millis, NEVER};
use crate::tier::Value;
use crate::tier::entry::Stored;
use crate::tier::flight::{Duty, Outcome};
use crate::tier::ident::Ident;
use crate::tier::memory::Cached;
use crate::tier::shared::{self, Claim, LEASE, Settlement, Witness};

/// The largest value that is stored in Redis, encoded. A larger one is still served.
pub const MAX_VALUE_BYTES: usize = 8 << 20;
/// How long a "missing" beyond the quota stays in Redis: enough for those who waited for its lease.
const BRIEFLY: Millis = 1000;

/// A flight on its way.
pub(super) struct Errand {
    pub(super) duty: Duty,
    /// The TTL that an entry in Redis must have left to be of use. It is negative where an expired one will do.
    pub(super) margin: Millis,
    /// When it set out, or last joined a queue.
    pub(super) since: Millis,
    /// The one lease that it has waited for.
    awaited: Option<Vec<u8>>,
}

impl Errand {
    pub(super) fn new(duty: Duty, margin: Millis) -> Self {
        Self { duty, margin, since: clock::now(), awaited: None }
    }
}

/// An errand that must wait, and then claim again.
pub(super) struct Held(Errand, Millis);

impl Held {
    /// Waits until the lease is settled or deleted, or would lapse.
    pub(super) async fn wait(self) -> Errand {
        let _ = tokio::time::timeout(clock::duration(self.1), self.0.duty.flight.nudge.notified()).await;
        self.0
    }
}

/// Errands that are to be loaded.
pub(super) struct Claimed {
    /// In the order of the leases' keys, for those that have one.
    items: Vec<(Duty, Option<Grant>)>,
    leases: Option<Leases>,
}

/// What came with a lease.
pub(super) struct Grant {
    pub(super) witness: Witness,
    pub(super) at: Moment,
    pub(super) old: Option<Vec<u8>>,
}

impl Claimed {
    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(super) fn spellings(&self) -> Vec<&str> {
        self.items.iter().map(|(duty, _)| duty.flight.ident.spelling()).collect()
    }
}

impl Core {
    /// Lands the errands that Redis can answer, and takes leases for the rest. Without Redis all are loaded unleased.
    pub(super) async fn claim(&self, errands: Vec<Errand>) -> (Claimed, Vec<Held>) {
        let access = self.access();
        let current = |errand: &Errand| {
            access.as_ref().is_some_and(|access| access.generation == errand.duty.flight.generation)
        };
        let (errands, unleased): (Vec<_>, Vec<_>) = errands.into_iter().partition(current);
        let mut claimed =
            Claimed { items: unleased.into_iter().map(|errand| (errand.duty, None)).collect(), leases: None };
        let held = match access.filter(|_| !errands.is_empty()) {
            Some(access) => self.claim_in_redis(&access, errands, &mut claimed).await,
            None => Vec::new(),
        };
        (claimed, held)
    }

    async fn claim_in_redis(
        &self,
        access: &Access<'_>,
        errands: Vec<Errand>,
        claimed: &mut Claimed,
    ) -> Vec<Held> {
        let Access { link, era, at, .. } = *access;
        let keys =
            errands.iter().map(|errand| self.local.redis_key(errand.duty.flight.ident.name())).collect();
        let margins: Vec<Millis> = errands.iter().map(|errand| errand.margin).collect();
        let leases = claimed.leases.insert(Leases::new(link, &self.local, &self.node.runtime, keys));
        let max_age = if self.policy.is_in_step(at) { -NEVER } else { self.policy.max_staleness };
        let claims = shared::claim(&link.redis, &leases.keys, &margins, (era, leases.token, max_age)).await;

        let mut held = Vec::new();
        for ((mut errand, claim), key) in
            errands.into_iter().zip(claims).zip(std::mem::take(&mut leases.keys))
        {
            match claim {
                Ok((Claim::Granted(old), witness)) => {
                    leases.keys.push(key);
                    claimed.items.push((errand.duty, Some(Grant { witness, at, old })));
                }
                Ok((Claim::Hit(entry), witness)) => match self.revive_claimed(&entry, witness, at) {
                    Some(kept) => errand.duty.land(Outcome::Shared(kept.0.clone()), Some(kept)),
                    // It does not decode, so claim it again in a way that no entry can satisfy.
                    None => held.push(Held(Errand { margin: -NEVER, ..errand }, 0)),
                },
                Ok((Claim::Held { token, left }, _)) if self.may_wait(&errand, &token) => {
                    errand.awaited = Some(token);
                    held.push(Held(errand, left.min(LEASE) + 1));
                }
                Ok((Claim::Held { .. }, _)) => claimed.items.push((errand.duty, None)),
                Err(_) => {
                    link.suspect();
                    claimed.items.push((errand.duty, None));
                }
            }
        }
        held
    }

    /// R3: a flight waits out one lease, for as long as its holder may take to be admitted and to load.
    fn may_wait(&self, errand: &Errand, token: &[u8]) -> bool {
        let patience = 2 * clock::millis(self.admission.limits.timeout) + LEASE;
        errand.awaited.as_ref().is_none_or(|awaited| awaited == token)
            && clock::now() - errand.since < patience
    }

    /// A wait for a lease, then for a batch and a turn, then the load, with three requests to Redis.
    pub(super) fn longest_flight(&self) -> Millis {
        let redis = self.node.fleet.as_ref().map_or(0, |fleet| 3 * clock::millis(fleet.link.timeout) + LEASE);
        5 * clock::millis(self.admission.limits.timeout) + redis
    }

    /// `at` is from before the claim was sent, so ages come out too high, never too low.
    fn revive_claimed(&self, entry: &[u8], witness: Witness, at: Moment) -> Option<(Cached, usize)> {
        let stored = Stored::decode(entry)?;
        let loaded_at = at.now - (witness.now - stored.loaded_at).abs();
        self.revive(&stored, at.now - witness.now, loaded_at.max(at.proved))
    }

    /// Runs `load`, which must not have started, within the origin's limits, and keeps the leases meanwhile.
    pub(super) async fn load(
        &self,
        claimed: &Claimed,
        load: impl Future<Output = Result<Loads, Error>>,
    ) -> Fetched {
        let mut began = NEVER;
        let admitted = self.admission.run(async {
            began = clock::now();
            load.await
        });
        let loads = match &claimed.leases {
            None => admitted.await,
            Some(leases) => tokio::select! {
                biased;
                loads = admitted => loads,
                () = leases.renew().boxed() => unreachable!("renewal never ends"),
            },
        };
        Fetched { began, loads: loads.unwrap_or_else(|error| vec![Err(error); claimed.items.len()]) }
    }

    /// Offers what was loaded to Redis, then lands the flights.
    pub(super) async fn fill(&self, claimed: Claimed, fetched: Fetched) {
        let missing = fetched.loads.iter().filter(|load| matches!(load, Ok(None))).count();
        self.counters.missing_loads.fetch_add(missing as u64, Relaxed);
        let (mut settlements, mut landings) = (Vec::new(), Vec::with_capacity(claimed.items.len()));
        for ((duty, grant), load) in claimed.items.into_iter().zip(fetched.loads) {
            let prepared =
                load.and_then(|value| self.prepare(&duty.flight.ident, grant.as_ref(), value, fetched.began));
            let (outcome, keep, settlement) = match prepared {
                Ok((kept, settlement)) => (Outcome::Loaded(kept.0.clone()), Some(kept), settlement),
                Err(error) => {
                    (Outcome::Failed(error), self.fallback(&duty, grant.as_ref()), Settlement::Release)
                }
            };
            settlements.extend(grant.map(|_| settlement));
            landings.push((duty, outcome, keep));
        }
        let sizes = landings.iter().filter_map(|(_, _, keep)| keep.as_ref().map(|(_, size)| size));
        if let Some(mean) = sizes.clone().sum::<usize>().checked_div(sizes.count()) {
            self.value_size.store(mean, Relaxed);
        }
        if let Some(leases) = claimed.leases {
            leases.settle(&settlements).await;
        }
        landings.into_iter().for_each(|(duty, outcome, keep)| duty.land(outcome, keep));
    }

    /// A loaded value as each tier holds it.
    pub(super) fn prepare(
        &self,
        ident: &Ident,
        grant: Option<&Grant>,
        value: Option<Value>,
        began: Millis,
    ) -> Result<((Cached, usize), Settlement), Error> {
        let encoded = value.as_ref().map(self.codec.encode).transpose()?;
        let ttl = self.policy.spread(if value.is_some() { self.policy.ttl } else { self.policy.missing_ttl });
        let settlement = match grant {
            Some(&Grant { witness: Witness { stamp, now }, at, .. })
                if ttl > 0 && encoded.as_ref().is_none_or(|encoded| encoded.len() <= MAX_VALUE_BYTES) =>
            {
                let spelling = ident.spelling().as_bytes();
                let expires = now + (began - at.now) + ttl;
                let entry =
                    Stored { stamp, loaded_at: now, expires, spelling, value: encoded.as_deref() }.encode();
                let lifetime = match value {
                    Some(_) => ttl + self.policy.grace(),
                    None if self.missing_quota.check().is_ok() => ttl,
                    None => ttl.min(BRIEFLY),
                };
                Settlement::Fill { entry, lifetime }
            }
            _ => Settlement::Delete,
        };
        let size = self.codec.weigh(value.as_ref(), encoded.as_deref());
        Ok(((Cached { value, as_of: began, expires: self.expiry_in_memory(began + ttl) }, size), settlement))
    }

    /// After a failed load: the old entry from Redis, for readers to find in memory, unless memory has a newer one.
    fn fallback(&self, duty: &Duty, grant: Option<&Grant>) -> Option<(Cached, usize)> {
        let Grant { witness, at, old } = grant?;
        let kept = self.revive_claimed(old.as_ref()?, *witness, *at)?;
        let flight = &duty.flight;
        let newer = self.local.memory.get(flight.generation, flight.ident.name(), |entry| {
            (entry.cached.as_of > kept.0.as_of).then_some(())
        });
        newer.is_none().then_some(kept)
    }
}

/// What a load gave, and when it began.
pub(super) struct Fetched {
    began: Millis,
    loads: Loads,
}
