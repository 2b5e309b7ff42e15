//! Loopback ports that parallel tests, in any process, cannot take from each other.
//!
//! A TCP port is reserved by binding the UDP port of the same number. The reservation lasts while a server
//! restarts, and the system ends it when the process dies.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the range from which systems give ports to outgoing connections.
const PORTS: Range<u16> = 12_000..32_000;

#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        // Not the thread's own generator, which a test may have seeded.
        let mut random = fastrand::Rng::with_seed(RandomState::new().hash_one(()));
        (0..1_000).find_map(|_| Self::try_reserve(random.u16(PORTS))).expect("find a free loopback port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        // The probe never listens: a child being spawned holds a copy for a moment, and a listening copy
        // would keep the server from binding.
        let probe = TcpSocket::new_v4().ok()?;
        probe.set_reuseaddr(true).ok()?;
        probe.bind((Ipv4Addr::LOCALHOST, number).into()).ok()?;
        Some(Self { number, _reservation: reservation })
    }
}

/// A loopback port on which nothing listens, and which no other test gets while this process lives.
pub fn free_port() -> u16 {
    Box::leak(Box::new(Port::reserve())).number
}
