//! R1: the leases of one attempt. They are renewed while the load runs, and released if it is given up.

use std::sync::Arc;

use tokio::runtime::Handle;

use crate::Name;
use crate::clock;
use crate::node::link::Link;
use crate::tier::local::Local;
use crate::tier::message::Message;
use crate::tier::shared::{self, LEASE, Settlement};
use crate::unique::unique;

pub(super) struct Leases {
    link: Arc<Link>,
    cache: Arc<Local>,
    runtime: Handle,
    /// Unique to the attempt, and never 0, which is no lease.
    pub(super) token: u64,
    pub(super) keys: Vec<Vec<u8>>,
}

impl Leases {
    /// Made before the claim is sent, so that a caller who is cancelled during it leaves nothing behind.
    pub(super) fn new(link: &Arc<Link>, cache: &Arc<Local>, runtime: &Handle, keys: Vec<Vec<u8>>) -> Self {
        let (link, cache, runtime) = (Arc::clone(link), Arc::clone(cache), runtime.clone());
        Self { link, cache, runtime, token: unique(), keys }
    }

    /// Never ends.
    pub(super) async fn renew(&self) {
        loop {
            tokio::time::sleep(clock::duration(LEASE / 4)).await;
            shared::renew(&self.link.redis, &self.keys, self.token).await;
        }
    }

    /// Takes one settlement for each key.
    pub(super) async fn settle(mut self, settlements: &[Settlement]) {
        settle(&self.link, &self.cache, self.token, &self.keys, settlements).await;
        self.keys.clear();
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        if self.keys.is_empty() {
            return;
        }
        let (link, cache) = (Arc::clone(&self.link), Arc::clone(&self.cache));
        let (token, keys) = (self.token, std::mem::take(&mut self.keys));
        self.runtime.spawn(async move {
            let releases: Vec<_> = keys.iter().map(|_| Settlement::Release).collect();
            settle(&link, &cache, token, &keys, &releases).await;
        });
    }
}

/// Only a lease that someone waits for is announced. If that fails, they look again when it would have lapsed.
async fn settle(link: &Link, cache: &Local, token: u64, keys: &[Vec<u8>], settlements: &[Settlement]) {
    let stood = shared::settle(&link.redis, keys, settlements, token).await;
    let awaited = stood.into_iter().filter(|&(_, awaited)| awaited);
    let names: Vec<Name> =
        awaited.map(|(index, _)| Name::from_slice(&keys[index][cache.prefix.len()..])).collect();
    if !names.is_empty() {
        let _ = link.log.append(&[Message::Released { cache: cache.name.clone(), names }]).await;
    }
}
