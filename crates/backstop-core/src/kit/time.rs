use std::{cell::Cell, time::Duration};

use tokio::time::Instant;

use super::Entered;

/// Stands for "never", and is far from overflowing an `Instant`.
const FAR: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

thread_local! {
    static NOW: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// The time, for use in `Service::call`: an outer layer's reading if it has just made one.
#[inline]
pub fn now() -> Instant {
    NOW.get().unwrap_or_else(Instant::now)
}

/// Lends a clock reading to the `Service::call`s that are made while the guard lives, so that a
/// stack reads the clock once.
#[inline]
pub fn lend_now(now: Instant) -> Entered<Option<Instant>> {
    Entered::new(&NOW, Some(now))
}

/// `start + wait`, where an enormous wait means 30 years.
#[inline]
pub fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(FAR)
}

/// `first`, doubled `times` times, and at most `cap`.
pub fn doubled(first: Duration, times: u32, cap: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(cap)
}
