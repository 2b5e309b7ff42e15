//! A cheap monotonic clock. No guarantee rests on the wall clock, or on two machines' clocks agreeing.

use std::time::Duration;

/// A time on this machine's monotonic clock, or a span of it, in milliseconds.
pub(crate) type Millis = i64;

/// Earlier than any real time, with room to add spans to it.
pub(crate) const NEVER: Millis = i64::MIN / 4;

/// How far [`now`] may lag: one scheduler tick at the slowest rate that Linux offers.
pub(crate) const RESOLUTION: Millis = 10;

/// The coarse clock costs a fifth of `Instant::now()`, and every hit reads it.
#[cfg(target_os = "linux")]
#[inline]
pub(crate) fn now() -> Millis {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn now() -> Millis {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    millis(START.elapsed())
}

/// Spans are capped at a century, so that sums of them cannot overflow.
pub(crate) fn millis(span: Duration) -> Millis {
    const CENTURY: u128 = 100 * 365 * 24 * 3600 * 1000;
    span.as_millis().min(CENTURY) as Millis
}

/// A negative span is empty.
pub(crate) fn duration(span: Millis) -> Duration {
    Duration::from_millis(span.max(0) as u64)
}
