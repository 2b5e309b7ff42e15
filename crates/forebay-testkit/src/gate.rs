//! A meeting point that lets a test force the order of a race.

use tokio::sync::watch;

use crate::wait::DEADLINE;

/// Stops whoever arrives until the test opens it. Clones are the same gate.
///
/// The code under test calls [`arrive`](Self::arrive). The test waits with [`reached`](Self::reached), does
/// what must happen in between, and calls [`open`](Self::open).
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    arrivals: usize,
    open: bool,
}

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts an arrival, and waits until the gate is open.
    pub async fn arrive(&self) {
        self.0.send_modify(|state| state.arrivals += 1);
        self.wait_for(|state| state.open).await;
    }

    /// Waits for the first arrival.
    pub async fn reached(&self) {
        self.reached_by(1).await;
    }

    /// Waits until there have been `count` arrivals. Panics after 90 seconds.
    pub async fn reached_by(&self, count: usize) {
        let arrived = tokio::time::timeout(DEADLINE, self.wait_for(|state| state.arrivals >= count)).await;
        assert!(arrived.is_ok(), "{} of {count} reached the gate in {DEADLINE:?}", self.arrivals());
    }

    /// Lets everyone through, now and from now on.
    pub fn open(&self) {
        self.0.send_modify(|state| state.open = true);
    }

    /// How many have arrived, before or after it opened.
    pub fn arrivals(&self) -> usize {
        self.0.borrow().arrivals
    }

    async fn wait_for(&self, condition: impl FnMut(&State) -> bool) {
        self.0.subscribe().wait_for(condition).await.expect("the gate holds the sender");
    }
}
