//! What a test has asked of a proxy.

use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use memchr::memmem;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::gate::Gate;

/// A pattern may straddle two reads, so this much of the earlier traffic is kept.
pub(super) const LONGEST_PATTERN: usize = 1024;

#[derive(Debug)]
pub(super) struct Faults {
    pub(super) link: watch::Sender<Link>,
    pub(super) connections: AtomicUsize,
    pub(super) traps: Mutex<Vec<Trap>>,
    /// Ports that replies name, and those to name instead, in decimal.
    pub(super) aliases: RwLock<Vec<[String; 2]>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Link {
    pub(super) target: u16,
    /// A connection lives only while this stays as it was when the connection came.
    pub(super) generation: u64,
    pub(super) cut: bool,
    /// By direction.
    pub(super) stalled: [bool; 2],
    pub(super) delay: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Direction {
    Request,
    Reply,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Hold,
    HoldReply,
    LoseReply,
}

#[derive(Debug)]
pub(super) struct Trap {
    direction: Direction,
    pattern: Vec<u8>,
    pub(super) action: Action,
    pub(super) gate: Gate,
}

impl Faults {
    pub(super) fn new(target: u16) -> Self {
        let link = watch::Sender::new(Link { target, ..Link::default() });
        Self { link, connections: AtomicUsize::new(0), traps: Mutex::default(), aliases: RwLock::default() }
    }

    pub(super) fn add_trap(&self, direction: Direction, pattern: &[u8], action: Action) -> Gate {
        assert!(pattern.len() <= LONGEST_PATTERN, "a pattern may have at most {LONGEST_PATTERN} bytes");
        let gate = Gate::new();
        self.traps.lock().push(Trap { direction, pattern: pattern.to_vec(), action, gate: gate.clone() });
        gate
    }

    /// Takes the traps whose pattern is in `traffic`, and ends after its first `old` bytes.
    pub(super) fn spring(&self, direction: Direction, traffic: &[u8], old: usize) -> Vec<Trap> {
        let matches = |trap: &mut Trap| {
            let start = (old + 1).saturating_sub(trap.pattern.len());
            trap.direction == direction && memmem::find(&traffic[start..], &trap.pattern).is_some()
        };
        self.traps.lock().extract_if(.., matches).collect()
    }

    /// Redis writes an address as `host:port`, or as two bulk strings. Every test port has five digits.
    pub(super) fn disguise(&self, reply: &mut [u8]) {
        static HOST: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new("127.0.0.1"));
        let aliases = self.aliases.read();
        if aliases.is_empty() {
            return;
        }
        for end in HOST.find_iter(reply).map(|at| at + HOST.needle().len()).collect::<Vec<_>>() {
            let Some(gap) = [":", "\r\n$5\r\n"].iter().find(|gap| reply[end..].starts_with(gap.as_bytes()))
            else {
                continue;
            };
            let port = &mut reply[end + gap.len()..];
            if let Some([_, alias]) = aliases.iter().find(|[real, _]| port.starts_with(real.as_bytes())) {
                port[..alias.len()].copy_from_slice(alias.as_bytes());
            }
        }
    }

    pub(super) async fn until(&self, condition: impl FnMut(&Link) -> bool) {
        self.link.subscribe().wait_for(condition).await.expect("the faults hold the sender");
    }
}
