//! Whether an endpoint has more requests than it can take.

use std::time::Duration;

use tokio::time::Instant;

/// Turns are taken to be scarce for this many calls after a request has gone without one, and for
/// no longer than this.
const SHEDDING_CALLS: u64 = 20;
const SHEDDING_FOR: Duration = Duration::from_secs(120);

#[derive(Debug, Default)]
pub(super) struct Strain {
    /// Whether a bulkhead has found a queue, and is keeping the load down.
    pub(super) is_queueing: bool,
    /// When a request was last lost for want of a turn, and how many calls had been sent by then.
    pub(super) last_shed: Option<(Instant, u64)>,
}

impl Strain {
    pub(super) fn is_shedding(&self, sent: u64, now: Instant) -> bool {
        self.last_shed
            .is_some_and(|(at, then)| sent - then < SHEDDING_CALLS && now - at < SHEDDING_FOR)
    }
}
