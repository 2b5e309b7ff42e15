//! Keeps a node and its caches running for as long as someone has a handle to them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio_util::sync::DropGuard;

use super::engine::Engine;
use crate::Error;
use crate::node::Node;
use crate::stats::Stats;

pub(crate) struct Host {
    pub(crate) node: Arc<Node>,
    /// The defaults for caches.
    pub(super) max_staleness: Duration,
    pub(super) stale_if_error: Duration,
    engines: Mutex<BTreeMap<String, Weak<Engine>>>,
    _stop: DropGuard,
}

impl Host {
    pub(crate) fn new(node: Arc<Node>, max_staleness: Duration, stale_if_error: Duration) -> Self {
        let stop = node.stop.clone().drop_guard();
        Self { node, max_staleness, stale_if_error, engines: Mutex::default(), _stop: stop }
    }

    fn engines(&self) -> Vec<Arc<Engine>> {
        self.engines.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub(crate) async fn flush(&self) -> Result<(), Error> {
        join_all(self.engines().iter().map(|engine| engine.flush())).await.into_iter().collect()
    }

    pub(crate) fn stats(&self) -> Stats {
        let engines = self.engines();
        Stats { caches: engines.iter().map(|engine| engine.stats()).collect(), ..self.node.stats() }
    }
}

/// A cache's place on its node. When the last handle goes, its tasks end and its name is free.
pub(super) struct Tenancy {
    host: Arc<Host>,
    engine: Arc<Engine>,
    /// The group of watches that it is in.
    group: Option<String>,
    _stop: DropGuard,
}

impl Tenancy {
    pub(super) fn new(host: Arc<Host>, engine: Arc<Engine>, group: Option<String>, stop: DropGuard) -> Self {
        host.engines.lock().insert(engine.core.local.name.clone(), Arc::downgrade(&engine));
        Self { host, engine, group, _stop: stop }
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        let (node, local) = (&self.host.node, &self.engine.core.local);
        self.host.engines.lock().remove(&local.name);
        if let Some(group) = &self.group {
            node.unwatch(group, &local.name);
        }
        node.remove(local);
    }
}
