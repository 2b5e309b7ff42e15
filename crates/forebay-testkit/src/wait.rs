//! Waiting for a condition, and for a future from code that is not async.

use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{panic, thread};

use tokio::runtime::{Builder, Runtime};

/// Only a failing test waits this long, so it allows for a badly overloaded machine.
pub(crate) const DEADLINE: Duration = Duration::from_secs(90);
const PAUSE: Duration = Duration::from_millis(20);

/// Apart from the test's runtime, so that proxies keep working while a test blocks its own.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().thread_name("testkit").enable_all().build().expect("start a runtime")
});

/// Polls `check` until it is true. Panics, naming `what`, after 90 seconds.
pub async fn eventually<F: Future<Output = bool>>(what: &str, mut check: impl FnMut() -> F) {
    let poll = async {
        while !check().await {
            tokio::time::sleep(PAUSE).await;
        }
    };
    assert!(tokio::time::timeout(DEADLINE, poll).await.is_ok(), "waited {DEADLINE:?} in vain for: {what}");
}

/// [`eventually`] for code that is not async.
#[track_caller]
pub fn eventually_blocking(what: &str, mut check: impl FnMut() -> bool) {
    until(what, || check().then_some(()));
}

#[track_caller]
pub(crate) fn until<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(check) else { panic!("waited {DEADLINE:?} in vain for: {what}") };
    found
}

/// The first thing that `check` finds before the deadline.
pub(crate) fn poll<T>(mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < DEADLINE {
        if let Some(found) = check() {
            return Some(found);
        }
        thread::sleep(PAUSE);
    }
    None
}

/// Runs on another thread, because the caller may be inside a runtime already.
pub(crate) fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(future)).join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause))
}
