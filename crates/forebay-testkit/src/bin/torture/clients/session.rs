//! One client's calls to one node, which go into the history.

use std::io;
use std::time::Duration;

use fastrand::Rng;

use crate::history::{Cache, Key, NodeId, Read, Row, Source, Table, What};
use crate::wire::{self, Wire};
use crate::world::World;
use crate::world::node::{Endpoint, Node};

/// Longer than a node takes to fail a request.
pub(crate) const PATIENT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Redis,
    Http,
}

pub(crate) struct Session<'a> {
    world: &'a World<'a>,
    node: &'a Node<'a>,
    timeout: Duration,
    endpoint: Endpoint,
    /// By protocol.
    wires: [Option<Wire>; 2],
}

impl<'a> Session<'a> {
    pub(crate) fn new(world: &'a World, node: &'a Node, timeout: Duration) -> Self {
        Self { world, node, timeout, endpoint: node.endpoint(), wires: [None, None] }
    }

    pub(crate) fn to_each(world: &'a World, timeout: Duration) -> [Self; 3] {
        world.nodes.each_ref().map(|node| Self::new(world, node, timeout))
    }

    /// Returns the process that the next call will go to, unless it takes no connection.
    pub(super) fn connect(&mut self, protocol: Protocol) -> Option<NodeId> {
        let endpoint = self.node.endpoint();
        if endpoint.id != self.endpoint.id {
            (self.endpoint, self.wires) = (endpoint, [None, None]);
        }
        let wire = &mut self.wires[protocol as usize];
        if wire.is_none() {
            *wire = Wire::connect([endpoint.resp, endpoint.http][protocol as usize], self.timeout).ok();
        }
        wire.as_ref().map(|_| endpoint.id)
    }

    /// Uses the connection that [`connect`](Self::connect) made, and drops it if it fails.
    pub(super) fn call<T>(
        &mut self,
        protocol: Protocol,
        call: impl FnOnce(&mut Wire) -> io::Result<Option<T>>,
    ) -> Option<T> {
        let mut wire = self.wires[protocol as usize].take()?;
        let outcome = call(&mut wire);
        match &outcome {
            Ok(Some(_)) => {}
            Ok(None) => self.world.tally.add("requests answered with an error", 1),
            Err(_) => self.world.tally.add("requests with no reply", 1),
        }
        self.wires[protocol as usize] = outcome.is_ok().then_some(wire);
        outcome.ok()?
    }

    /// Sends a command in the Redis protocol. Returns the process that it succeeded on.
    pub(crate) fn command(&mut self, command: &str) -> Option<NodeId> {
        let node = self.connect(Protocol::Redis)?;
        self.call(Protocol::Redis, |wire| Ok(wire.command(command)?.ok())).map(|_| node)
    }

    fn recorded(&mut self, command: &str, what: impl FnOnce(NodeId) -> What) -> bool {
        let began = self.world.history.now();
        self.command(command).map(|node| self.world.history.record(began, what(node))).is_some()
    }

    pub(crate) fn sync(&mut self) -> bool {
        self.recorded("FB.SYNC", |node| What::Sync { node })
    }

    pub(crate) fn flush(&mut self) -> bool {
        self.recorded("FB.FLUSH", |_| What::Flush)
    }

    pub(crate) fn invalidate(&mut self, table: Table, key: Option<Key>) -> bool {
        let name = table.name();
        let command = key.map_or(format!("FB.CLEAR {name}"), |key| format!("DEL {name}:{key}"));
        self.recorded(&command, |node| What::Invalidate { node, table, key })
    }

    pub(crate) fn read(&mut self, cache: Cache, keys: &[Key], synced: bool, random: &mut Rng) -> bool {
        let protocol = if self.endpoint.strict && (keys.len() > 100 || random.bool()) {
            Protocol::Redis
        } else {
            Protocol::Http
        };
        let Some(node) = self.connect(protocol) else { return false };
        let began = self.world.history.now();
        let answer = self.call(protocol, |wire| match protocol {
            Protocol::Redis => mget(wire, cache.name(), keys, synced),
            Protocol::Http => get(wire, cache.name(), keys, synced),
        });
        let Some((source, rows)) = answer else { return false };
        self.world.history.record(began, What::Read(Read { node, cache, synced, source, rows }));
        true
    }
}

type Answer = io::Result<Option<(Source, Vec<Row>)>>;

fn mget(wire: &mut Wire, cache: &str, keys: &[Key], synced: bool) -> Answer {
    let command = format!("MGET{}", listed(&format!(" {cache}:"), keys));
    let reply = if synced {
        let sync = wire.command(&format!("FB.SYNC\r\n{command}"))?;
        sync.and(wire.reply()?)
    } else {
        wire.command(&command)?
    };
    Ok(reply.ok().map(|text| (Source::Unnamed, wire::rows(keys, &text))))
}

fn get(wire: &mut Wire, cache: &str, keys: &[Key], synced: bool) -> Answer {
    let line = match keys {
        [key] => format!("GET /v1/rows/{cache}/{key}"),
        _ => format!("GET /v1/rows/{cache}?{}", &listed("&key=", keys)[1..]),
    };
    let response = wire.request(&line, if synced { "Cache-Control: no-cache\r\n" } else { "" }, "")?;
    Ok(match response.status {
        200 => Some((response.source, wire::rows(keys, &response.body))),
        404 => Some((response.source, wire::rows(keys, b"null"))),
        _ => None,
    })
}

/// Each key after `prefix`.
pub(crate) fn listed(prefix: &str, keys: &[Key]) -> String {
    keys.iter().fold(String::new(), |list, key| list + prefix + &key.to_string())
}
