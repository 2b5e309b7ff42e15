//! A TCP proxy on loopback that fails on demand.

mod faults;
mod relay;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;

use self::faults::{Action, Direction, Faults, Link};
use crate::gate::Gate;
use crate::port::Port;
use crate::wait::RUNTIME;

/// Stands between clients and one server. Requests go to the server, and replies come from it.
///
/// A gate catches only the first traffic that contains its pattern, and holds what follows on the same
/// connection in the same direction. Other connections go on. The proxy knows no protocol: where a client
/// pipelines, the "reply to" a request is whatever the server sends next on that connection.
#[derive(Debug)]
pub struct Proxy {
    port: Port,
    faults: Arc<Faults>,
    task: JoinHandle<()>,
}

impl Proxy {
    /// Starts a proxy to a port on 127.0.0.1.
    pub fn start(target: u16) -> Self {
        let port = Port::reserve();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.number)).expect("bind the proxy's port");
        listener.set_nonblocking(true).expect("make the listener non-blocking");
        let faults = Arc::new(Faults::new(target));
        let task = RUNTIME.spawn(relay::serve(listener, faults.clone()));
        Self { port, faults, task }
    }

    /// The port on 127.0.0.1 for clients.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// Closes every connection, and each new one as it comes, until [`heal`](Self::heal).
    pub fn cut(&self) {
        self.change(|link| {
            link.cut = true;
            link.generation += 1;
        });
    }

    /// Closes every connection, and takes new ones.
    pub fn disconnect(&self) {
        self.change(|link| link.generation += 1);
    }

    /// Closes every connection, and sends new ones to another port, as when an address moves.
    pub fn redirect(&self, target: u16) {
        self.change(|link| {
            link.target = target;
            link.generation += 1;
        });
    }

    /// Passes nothing either way, and closes nothing. What was sent arrives after [`heal`](Self::heal),
    /// as TCP would resend it, unless the connection is cut first.
    pub fn blackhole(&self) {
        self.change(|link| link.stalled = [true; 2]);
    }

    /// A [`blackhole`](Self::blackhole) for requests alone.
    pub fn blackhole_requests(&self) {
        self.change(|link| link.stalled[Direction::Request as usize] = true);
    }

    /// A [`blackhole`](Self::blackhole) for replies alone.
    pub fn blackhole_replies(&self) {
        self.change(|link| link.stalled[Direction::Reply as usize] = true);
    }

    /// Adds `delay` to the traffic in each direction.
    pub fn delay(&self, delay: Duration) {
        self.change(|link| link.delay = delay);
    }

    /// Ends cuts, black holes and the delay. Gates stay as they are.
    pub fn heal(&self) {
        self.change(|link| {
            *link = Link { target: link.target, generation: link.generation, ..Link::default() }
        });
    }

    /// Holds the next request that contains `pattern`, before the server has it. It is delivered when the
    /// gate opens, even if the client has gone.
    pub fn hold_request(&self, pattern: impl AsRef<[u8]>) -> Gate {
        self.faults.add_trap(Direction::Request, pattern.as_ref(), Action::Hold)
    }

    /// Holds the next reply that contains `pattern`.
    pub fn hold_reply(&self, pattern: impl AsRef<[u8]>) -> Gate {
        self.faults.add_trap(Direction::Reply, pattern.as_ref(), Action::Hold)
    }

    /// Delivers the next request that contains `pattern`, and holds the reply to it.
    pub fn hold_reply_to(&self, pattern: impl AsRef<[u8]>) -> Gate {
        self.faults.add_trap(Direction::Request, pattern.as_ref(), Action::HoldReply)
    }

    /// Delivers the next request that contains `pattern`, and closes the connection in place of the reply.
    /// The gate is open already, and is reached when that happens.
    pub fn lose_reply_to(&self, pattern: impl AsRef<[u8]>) -> Gate {
        let gate = self.faults.add_trap(Direction::Request, pattern.as_ref(), Action::LoseReply);
        gate.open();
        gate
    }

    /// Forgets the gates that no traffic has reached.
    pub fn disarm(&self) {
        self.faults.traps.lock().clear();
    }

    /// Where a Sentinel or a node of a cluster names the server behind `other`, names `other` instead. So a
    /// client that discovers servers stays behind proxies, unless an address is split between two reads.
    pub fn advertise(&self, other: &Self) {
        let ports = [other.faults.link.borrow().target, other.port()];
        self.faults.aliases.write().push(ports.map(|port| port.to_string()));
    }

    /// How many connections clients have made, those that were cut included.
    pub fn connections(&self) -> usize {
        self.faults.connections.load(std::sync::atomic::Ordering::Relaxed)
    }

    fn change(&self, change: impl FnOnce(&mut Link)) {
        self.faults.link.send_modify(change);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.task.abort();
    }
}
