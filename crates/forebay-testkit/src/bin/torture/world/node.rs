//! A `forebay serve` process, with a proxy of its own to each server.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use forebay_testkit::{Process, Proxy, eventually_blocking, free_port};
use humantime::format_duration;
use parking_lot::Mutex;
use serde_json::Value;

use super::NAMESPACE;
use super::database::{Databases, forward};
use super::redis::Deployment;
use crate::Options;
use crate::history::NodeId;
use crate::wire::{Response, Wire};

/// The node whose wall clock can be set.
pub(crate) const SKEWED: usize = 2;
/// The node with `stale_if_error = "0s"`. Only its replies need no mark, so only it is read by the Redis protocol.
const STRICT: usize = 0;

/// Nodes share a follower only if they name the same address. So all do, and each connects by this socket in its own
/// directory instead, which leads to its own link.
const SOCKET: &str = "database.sock";

const CACHES: &str = r#"
[cache.followed]
write = "through"
counters = ["version"]
bloom = true

[cache.called]
follow = "none"

[cache.queued]
write = "behind"
counters = ["version"]

[cache.crowd]
follow = "none"
write = "through"
audit_every = "0s"
"#;
const TWIN: &str = "[cache.twin]\ntable = \"followed\"\n";

/// One start of a node. Each has new ports, so a reply cannot be taken for another's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Endpoint {
    /// The node's index, and a hundred for each start.
    pub(crate) id: NodeId,
    pub(crate) resp: u16,
    pub(crate) http: u16,
    pub(crate) strict: bool,
    pub(crate) has_twin: bool,
}

pub(crate) struct Node<'a> {
    options: &'a Options,
    pub(crate) index: usize,
    pub(crate) process: Process,
    pub(crate) redis_url: String,
    /// In the order of [`Deployment::servers`].
    pub(crate) redis_links: Vec<Proxy>,
    pub(crate) database_link: Proxy,
    database_port: u16,
    starts: AtomicU32,
    endpoint: Mutex<Endpoint>,
}

impl<'a> Node<'a> {
    pub(super) fn start(
        options: &'a Options,
        index: usize,
        redis: &Deployment,
        databases: &Databases,
    ) -> Self {
        let servers = redis.servers();
        let redis_links: Vec<Proxy> = servers.iter().map(|server| Proxy::start(server.port())).collect();
        let mut redis_url = redis.url();
        for (server, link) in servers.iter().zip(&redis_links) {
            redis_url = redis_url.replace(&format!(":{}", server.port()), &format!(":{}", link.port()));
            redis_links.iter().for_each(|other| link.advertise(other));
        }
        let database_link = Proxy::start(databases.primary().port());
        let (process, starts, endpoint): (Process, _, _) = Default::default();
        forward(&process.directory().join(SOCKET), database_link.port());
        let database_port = databases.link.port();
        let node = Self {
            options,
            index,
            process,
            redis_url,
            redis_links,
            database_link,
            database_port,
            starts,
            endpoint,
        };
        node.set_clock("+0");
        node.restart(false);
        node
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        *self.endpoint.lock()
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = &Proxy> {
        self.redis_links.iter().chain([&self.database_link])
    }

    /// Kills the node, and starts it until it serves: it gives up if it cannot reach the database.
    pub(crate) fn restart(&self, has_twin: bool) {
        self.process.kill();
        eventually_blocking("a node to start", || {
            if !self.process.is_up() {
                self.launch(has_twin);
            }
            self.get("/readyz").is_some_and(|response| response.status == 200)
        });
    }

    fn launch(&self, has_twin: bool) {
        let id = self.index as u32 + 100 * (self.starts.fetch_add(1, Relaxed) + 1);
        let endpoint =
            Endpoint { id, resp: free_port(), http: free_port(), strict: self.index == STRICT, has_twin };
        let stale_if_error = if endpoint.strict { Duration::ZERO } else { self.options.stale_if_error };
        let config = format!(
            "database = \"mysql://node{}@127.0.0.1:{}/shop?socket={SOCKET}\"\nredis = {:?}\nnamespace = {NAMESPACE:?}\n\
             resp = \"127.0.0.1:{}\"\nhttp = \"127.0.0.1:{}\"\nmax_staleness = \"{}\"\nstale_if_error = \"{}\"\n{CACHES}{}",
            self.index,
            self.database_port,
            self.redis_url,
            endpoint.resp,
            endpoint.http,
            format_duration(self.options.max_staleness),
            format_duration(stale_if_error),
            if has_twin { TWIN } else { "" },
        );
        fs::write(self.process.directory().join("forebay.toml"), config).expect("write the config");
        let mut command = self.options.forebay("serve");
        if self.index == SKEWED {
            self.fake_time(&mut command);
        }
        self.process.start(&command);
        *self.endpoint.lock() = endpoint;
    }

    fn fake_time(&self, command: &mut Command) {
        command.env("LD_PRELOAD", self.options.faketime()).env("FAKETIME_TIMESTAMP_FILE", self.clock_file());
        command.env("FAKETIME_CACHE_DURATION", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    }

    /// Sets the wall clock of the [`SKEWED`] node off by as much as `"-1h"`, within a second.
    pub(crate) fn set_clock(&self, offset: &str) {
        let draft = self.clock_file().with_extension("new");
        fs::write(&draft, offset).and_then(|()| fs::rename(draft, self.clock_file())).expect("set the clock");
    }

    fn clock_file(&self) -> PathBuf {
        self.process.directory().join("clock")
    }

    pub(crate) fn get(&self, path: &str) -> Option<Response> {
        let mut wire = Wire::connect(self.endpoint().http, Duration::from_secs(5)).ok()?;
        wire.request(&format!("GET {path}"), "", "").ok()
    }

    pub(crate) fn stats(&self) -> Option<Value> {
        serde_json::from_slice(&self.get("/v1/stats")?.body).ok()
    }
}
