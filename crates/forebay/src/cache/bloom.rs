//! Builds a cache's Bloom filter, and shares it so that one node scans for the fleet.
//!
//! The elected keeper scans the source, and puts its filter in Redis with its place in the log. Another node takes
//! that copy and replays the log from there; if the log no longer reaches back so far, it asks for a new copy.

use std::time::Duration;

use bytes::{Buf, BufMut};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::engine::Engine;
use crate::fault::Fault;
use crate::node::link::Link;
use crate::origin::filter::{self, Bits, Filter};
use crate::redis::{Call, Redis};
use crate::tier::message::{Message, Place};
use crate::{Error, ErrorKind};

const FORMAT: u8 = 1;
/// A filter never forgets a deleted key, so it is rebuilt now and then.
const REBUILD_AFTER: Duration = Duration::from_secs(6 * 3600);
const CHECK_EVERY: Duration = Duration::from_millis(200);
/// After this many copies in a row that it cannot use, as from another build, a node scans for itself.
const MAX_USELESS_COPIES: u32 = 3;
const KEEPER_LEASE: Duration = Duration::from_secs(5);
const COPY_LIFETIME: Duration = Duration::from_secs(600);
const COPY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Keeper<'a> {
    engine: &'a Engine,
    filter: &'a Filter,
    rate: f64,
    fault: Fault,
    /// When the current filter was put to use. Whoever holds this lock may replace it.
    built: Mutex<Instant>,
}

impl Engine {
    /// Never ends, if the cache has a filter.
    pub(super) async fn keep_filter(&self, rate: f64) {
        let Some(filter) = &self.core.local.filter else { return };
        let fault = Fault::new(format!("the Bloom filter of the cache {:?}", self.core.local.name));
        let keeper = Keeper { engine: self, filter, rate, fault, built: Mutex::new(Instant::now()) };
        let Some(fleet) = &self.core.node.fleet else { return keeper.keep_own(None).await };
        let fault = Fault::new(format!("sharing the Bloom filter of the cache {:?}", self.core.local.name));
        let copies = Copies { link: &fleet.link, lane: fleet.link.redis.lane(COPY_TIMEOUT), fault };
        let election = format!("filter:{}:{:016x}", self.core.local.name, self.core.shape);
        let elected = self.core.node.locks.while_elected(&election, KEEPER_LEASE, || async {
            copies.fault.note(&keeper.keep_for_fleet(&copies).await);
        });
        tokio::join!(elected, keeper.keep_own(Some(&copies)));
    }
}

struct Copies<'a> {
    link: &'a Link,
    /// A copy can be many megabytes, which must not hold up reads.
    lane: Redis,
    fault: Fault,
}

impl Keeper<'_> {
    /// A filter is only of use in step, and a follower that starts up clears the cache: so it waits for that.
    fn is_due(&self, built: Instant) -> bool {
        let core = &self.engine.core;
        let worn = self.filter.with(core.local.generation(), Bits::is_full).unwrap_or(true);
        (worn || built.elapsed() > REBUILD_AFTER) && core.policy.is_in_step(core.moment())
    }

    async fn keep_own(&self, copies: Option<&Copies<'_>>) {
        let local = &self.engine.core.local;
        let mut useless_copies = 0;
        loop {
            let shared = timeout(CHECK_EVERY, local.filter_shared.notified()).await.is_ok();
            let Some(copies) =
                copies.filter(|copies| copies.link.is_up() && useless_copies < MAX_USELESS_COPIES)
            else {
                self.build().await;
                useless_copies = 0;
                continue;
            };
            if let Ok(false) = self.adopt(copies).await {
                useless_copies += u32::from(shared);
                let _ = copies.link.log.append(&[Message::FilterWanted { cache: local.name.clone() }]).await;
            } else {
                useless_copies = 0;
            }
        }
    }

    async fn keep_for_fleet(&self, copies: &Copies<'_>) -> Result<(), Error> {
        let local = &self.engine.core.local;
        self.adopt(copies).await?;
        loop {
            let built = self.build().await;
            if built || timeout(CHECK_EVERY, local.filter_wanted.notified()).await.is_ok() {
                self.share(copies).await?;
                copies.fault.clear();
            }
        }
    }

    /// Scans the source if a filter is due, and says whether it made one.
    async fn build(&self) -> bool {
        let mut built = self.built.lock().await;
        if !self.is_due(*built) {
            return false;
        }
        // A cache that is cleared all the time must not keep the origin scanning.
        let began = Instant::now();
        let (generation, building) = (self.engine.core.local.generation(), self.filter.begin());
        let scanned = self.scan().await;
        self.fault.note(&scanned);
        let made = scanned.is_ok_and(|bits| building.finish(generation, bits));
        *built = Instant::now();
        drop(built);
        if !made || generation != self.engine.core.local.generation() {
            sleep(began.elapsed() * 4 + Duration::from_secs(1)).await;
        }
        made
    }

    async fn scan(&self) -> Result<Bits, Error> {
        let (mut hashes, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.engine.scan(cursor.as_deref()).await?;
            for ident in self.engine.names.identify_all(&page.keys).await {
                match ident {
                    Ok(ident) => hashes.push(filter::hash(ident.name())),
                    // No read can get past naming with such a key either.
                    Err(error) if error.kind() == ErrorKind::Invalid => {}
                    Err(error) => return Err(error),
                }
            }
            cursor = page.cursor;
            if cursor.is_none() {
                let rate = self.rate;
                return tokio::task::spawn_blocking(move || Bits::new(&hashes, rate))
                    .await
                    .map_err(Error::origin);
            }
        }
    }

    fn key(&self, link: &Link) -> Vec<u8> {
        link.layout.meta(&format!("filter:{}:{:016x}", self.engine.core.local.name, self.engine.core.shape))
    }

    async fn share(&self, Copies { link, lane, .. }: &Copies<'_>) -> Result<(), Error> {
        let local = &self.engine.core.local;
        let (Some(place), (generation, Some(epoch))) = (*link.cursor.lock(), local.era()) else {
            return Ok(());
        };
        let mut copy = vec![FORMAT];
        [epoch, place.incarnation, place.number].into_iter().for_each(|number| copy.put_u64(number));
        if self.filter.with(generation, |bits| bits.encode(&mut copy)).is_none()
            || local.generation() != generation
        {
            return Ok(());
        }
        let key = self.key(link);
        let set = |_| Call::command("SET").with(&key).with(&copy).with("EX").with(COPY_LIFETIME.as_secs());
        lane.call(&key, set).await?;
        link.log.append(&[Message::FilterShared { cache: local.name.clone() }]).await
    }

    /// Takes the copy in Redis if a filter is due. Says whether none is due any more.
    async fn adopt(&self, Copies { link, lane, .. }: &Copies<'_>) -> Result<bool, Error> {
        let mut built = self.built.lock().await;
        if !self.is_due(*built) {
            return Ok(true);
        }
        let building = self.filter.begin();
        let (Some(heard), (generation, Some(epoch))) = (*link.cursor.lock(), self.engine.core.local.era())
        else {
            return Ok(false);
        };
        let key = self.key(link);
        let get = |_| Call::command("GET").with(&key);
        let ::redis::Value::BulkString(copy) = lane.call(&key, get).await?.value else { return Ok(false) };
        let Some((place, bits)) = decode(&copy, epoch).filter(|(_, bits)| !bits.is_full()) else {
            return Ok(false);
        };
        let adopted = self.replay(link, place, heard).await? && building.finish(generation, bits);
        if adopted {
            *built = Instant::now();
        }
        Ok(adopted)
    }

    /// Notes the names that the log has between a copy and this node's own cursor. Says whether none were lost.
    async fn replay(&self, link: &Link, mut cursor: Place, heard: Place) -> Result<bool, Error> {
        let local = &self.engine.core.local;
        // The entry after `heard` may have been applied just before noting began.
        let end = heard.next();
        while cursor.incarnation == end.incarnation && cursor.number < end.number {
            let page = link.log.page(cursor).await?;
            if page.is_empty() {
                return Ok(cursor == heard);
            }
            for (place, message) in page {
                match message {
                    _ if place != cursor.next() => return Ok(false),
                    Some(Message::Changed { cache, names, .. }) if cache == local.name => local.learn(&names),
                    _ => {}
                }
                cursor = place;
            }
        }
        Ok(cursor.incarnation == end.incarnation)
    }
}

fn decode(copy: &[u8], epoch: u64) -> Option<(Place, Bits)> {
    let mut rest = copy.strip_prefix(&[FORMAT])?;
    rest.try_get_u64().ok().filter(|&own| own == epoch)?;
    let place = Place { incarnation: rest.try_get_u64().ok()?, number: rest.try_get_u64().ok()? };
    Some((place, Bits::decode(rest)?))
}
