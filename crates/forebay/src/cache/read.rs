//! The read path. [`Engine::resolve`] is all of it, and [`Engine::hits`] is a short cut to its first step.

use std::future::Ready;

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::answer::{Answer, Tier, Untyped};
use super::engine::Engine;
use super::load::Errand;
use super::names::together;
use super::policy::Moment;
use crate::clock::Millis;
use crate::origin::admission::step_aside;
use crate::tier::Value;
use crate::tier::flight::{Duty, Outcome, Role};
use crate::tier::ident::Ident;
use crate::tier::memory::Cached;
use crate::{Error, MAX_LOAD_KEYS};

/// In place of a loader: the cache's source is used.
pub(super) const NO_LOADER: Option<Ready<Result<Option<Value>, Error>>> = None;

/// A key with its name, which holds for the generation that it was named in.
struct Sought {
    generation: u32,
    ident: Ident,
}

enum Found {
    Answer(Untyped),
    Nothing(Sought),
}

impl Engine {
    /// Reads one key, and counts the read. `loader` must not have started.
    pub(super) async fn read<L>(&self, spelling: &str, loader: Option<L>) -> Result<Untyped, Error>
    where
        L: Future<Output = Result<Option<Value>, Error>>,
    {
        self.counted(step_aside(self.resolve(spelling, loader)).await)
    }

    /// Reads keys from the source so that they share round trips and statements. It stops at a failure.
    pub(super) async fn read_all(&self, spellings: &[String]) -> Result<Vec<Untyped>, Error> {
        let mut answers = Vec::with_capacity(spellings.len());
        for spellings in spellings.chunks(4 * MAX_LOAD_KEYS) {
            for answer in step_aside(self.resolve_all(spellings)).await {
                answers.push(self.counted(answer)?);
            }
        }
        Ok(answers)
    }

    fn counted(&self, answer: Result<Untyped, Error>) -> Result<Untyped, Error> {
        self.core.counters.count(answer.as_ref().ok().map(|answer| answer.from));
        answer
    }

    pub(super) async fn resolve<L>(&self, spelling: &str, loader: Option<L>) -> Result<Untyped, Error>
    where
        L: Future<Output = Result<Option<Value>, Error>>,
    {
        let at = self.core.moment();
        match self.find(spelling, at).await? {
            Found::Answer(answer) => Ok(answer),
            Found::Nothing(key) => Box::pin(self.fly(key, at, loader)).await,
        }
    }

    /// [`resolve`](Self::resolve) for many keys, which take each step together.
    pub(super) async fn resolve_all(&self, spellings: &[String]) -> Vec<Result<Untyped, Error>> {
        let (at, hold) =
            (self.core.moment(), || (self.names.hold(), self.lookups.hold(), self.loader.hold()));
        let found = together(join_all(spellings.iter().map(|spelling| self.find(spelling, at))), hold).await;
        let rest = found.into_iter().map(|found| async move {
            match found? {
                Found::Answer(answer) => Ok(answer),
                Found::Nothing(key) => self.fly(key, at, NO_LOADER).await,
            }
        });
        together(join_all(rest), hold).await
    }

    /// Memory, filter, Redis.
    async fn find(&self, spelling: &str, at: Moment) -> Result<Found, Error> {
        let generation = self.core.local.generation();
        let ident = self.names.identify(spelling).await?;
        let near = self.in_memory(generation, &ident, at).or_else(|| self.filtered(generation, &ident, at));
        if let Some(answer) = near {
            return Ok(Found::Answer(answer));
        }
        Ok(match self.lookups.get(generation, &ident).await {
            Some(cached) => Found::Answer(self.answer(generation, &ident, cached, (Tier::Redis, at))),
            None => Found::Nothing(Sought { generation, ident }),
        })
    }

    /// Flight; and for its leader lease, admission, source and fill.
    async fn fly<L>(&self, mut key: Sought, at: Moment, mut loader: Option<L>) -> Result<Untyped, Error>
    where
        L: Future<Output = Result<Option<Value>, Error>>,
    {
        let core = &*self.core;
        // Only the source knows of pending writes.
        loader.take_if(|_| self.behind().is_some());
        let borrowed = loader.is_some();
        loop {
            let generation = core.local.generation();
            if generation != key.generation {
                key = Sought { generation, ident: self.names.identify(key.ident.spelling()).await? };
            }
            let ident = &key.ident;
            let (flight, role) = core.local.flights.join(generation, ident);
            match role {
                Role::Wait => {}
                // The value may have come since memory was looked at.
                Role::Lead(duty) => match self.in_memory(generation, ident, at) {
                    Some(answer) => return Ok(answer),
                    None => self.lead(duty, &mut loader).await,
                },
                Role::LeadAfter(duty, marked) => {
                    marked.outcome.wait().await;
                    self.lead(duty, &mut loader).await;
                }
            }
            let (cached, from) = match flight.outcome.wait().await {
                Outcome::Shared(cached) => (cached, Tier::Redis),
                Outcome::Loaded(cached) => (cached, Tier::Database),
                Outcome::Failed(error) => {
                    let stale = self.stale(generation, ident, at).filter(|_| self.may_go_stale(Some(error)));
                    return stale.ok_or_else(|| error.clone());
                }
                Outcome::Abandoned if borrowed && loader.is_none() => {
                    return Err(Error::origin(
                        "the read was left unpolled for so long that others took it over",
                    ));
                }
                Outcome::Abandoned => continue,
            };
            // R9: out of step, a flight that began long before this read does not count for it.
            if core.policy.is_current(cached, at) {
                return Ok(self.answer(generation, ident, cached.clone(), (from, at)));
            }
        }
    }

    /// Under logical expiry Redis may give an expired entry, which starts its reload.
    fn answer(&self, generation: u32, ident: &Ident, cached: Cached, (from, at): (Tier, Moment)) -> Untyped {
        if from == Tier::Redis && cached.expires <= at.now && self.core.policy.stale_while_revalidate > 0 {
            self.refresh(generation, ident, 0);
        }
        Answer { value: cached.value, from }
    }

    /// Sends a flight on its way. With a loader, the caller itself claims, loads and fills.
    async fn lead<L>(&self, duty: Duty, loader: &mut Option<L>)
    where
        L: Future<Output = Result<Option<Value>, Error>>,
    {
        let errand = Errand::new(duty, -self.core.policy.stale_while_revalidate);
        if loader.is_none() {
            return self.loader.load(errand);
        }
        // Boxed, or every key that waits for the source would have room for it.
        Box::pin(self.run_errand(errand, loader)).await;
    }

    async fn run_errand<L>(&self, mut errand: Errand, loader: &mut Option<L>)
    where
        L: Future<Output = Result<Option<Value>, Error>>,
    {
        let core = &*self.core;
        loop {
            let (claimed, mut held) = core.claim(vec![errand]).boxed().await;
            if let Some(loader) = loader.take_if(|_| !claimed.is_empty()) {
                // Its error may be about this key alone, such as "not found", so only a timeout counts as an outage.
                let fetched = core.load(&claimed, async { Ok(vec![loader.await]) }).await;
                return core.fill(claimed, fetched).boxed().await;
            }
            let Some(held) = held.pop() else { return };
            errand = held.wait().await;
        }
    }

    /// Besides a plain hit: an expired entry while it is reloaded, and a stale one while the origin is known to fail.
    fn in_memory(&self, generation: u32, ident: &Ident, at: Moment) -> Option<Untyped> {
        let core = &*self.core;
        let breaker = &core.admission.breaker;
        let (answer, reload) = core.local.memory.get(generation, ident.name(), |entry| {
            let cached = &entry.cached;
            let (from, reload) = if core.policy.may_serve(cached, at) {
                (Tier::Memory, cached.expires <= at.now)
            } else if breaker.is_open()
                && core.source.is_some()
                && core.policy.may_serve_stale(cached, at)
                && self.may_go_stale(None)
            {
                (Tier::Stale, breaker.trial_is_due())
            } else {
                return None;
            };
            entry.touch();
            Some((Answer { value: cached.value.clone(), from }, reload))
        })?;
        if reload {
            self.refresh(generation, ident, 0);
        }
        Some(answer)
    }

    fn filtered(&self, generation: u32, ident: &Ident, at: Moment) -> Option<Untyped> {
        let core = &*self.core;
        let filter = core.local.filter.as_ref().filter(|_| core.policy.is_in_step(at));
        let denied =
            filter.is_some_and(|filter| filter.denies(generation, ident.name())) || self.is_rejected(ident);
        denied.then_some(Answer { value: None, from: Tier::Filter })
    }

    fn is_rejected(&self, ident: &Ident) -> bool {
        self.rejects.as_ref().is_some_and(|rejects| rejects(ident.spelling()))
    }

    fn stale(&self, generation: u32, ident: &Ident, at: Moment) -> Option<Untyped> {
        self.core.local.memory.get(generation, ident.name(), |entry| {
            let usable = self.core.policy.may_serve_stale(&entry.cached, at);
            usable.then(|| Answer { value: entry.cached.value.clone(), from: Tier::Stale })
        })
    }

    /// Reloads a key in the background, unless it has a flight, or Redis has it with more than `margin` left.
    pub(super) fn refresh(&self, generation: u32, ident: &Ident, margin: Millis) {
        if !self.is_rejected(ident)
            && let (_, Role::Lead(duty)) = self.core.local.flights.join(generation, ident)
        {
            self.loader.load(Errand::new(duty, margin));
        }
    }
}
