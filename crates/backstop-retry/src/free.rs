//! The few retries a second that need no budget, while retries are curing failures.

use std::time::Duration;

use backstop_core::time;
use tokio::time::Instant;

/// They are saved up for this long.
const SAVED: Duration = Duration::from_secs(3);

/// There are none once no retry has helped for this long, so an outage is not multiplied.
const CURING: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct FreeRetries {
    /// When those that have been taken will all have been earned.
    earned_by: Option<Instant>,
    last_cure: Option<Instant>,
}

impl FreeRetries {
    pub(crate) fn note_cure(&mut self, now: Instant) {
        self.last_cure = Some(now);
    }

    pub(crate) fn take(&mut self, per_second: f64, now: Instant) -> bool {
        let Ok(spacing) = Duration::try_from_secs_f64(per_second.recip()) else { return false };
        let owed = self.earned_by.map_or(Duration::ZERO, |at| at - now);
        let is_free = owed < SAVED && self.last_cure.is_some_and(|at| now - at < CURING);
        if is_free {
            self.earned_by = Some(time::after(now, owed.saturating_add(spacing)));
        }
        is_free
    }
}
