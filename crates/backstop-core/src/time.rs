//! Arithmetic on time that never overflows.

use std::time::Duration;

use tokio::time::Instant;

/// Stands for "never", and is far from overflowing an `Instant`.
const FAR: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// `start + wait`, where an enormous wait means 30 years.
#[inline]
pub fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(FAR)
}

/// `first`, doubled `times` times, and at most `cap`.
pub fn doubled(first: Duration, times: u32, cap: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(cap)
}
