use std::time::Duration;

use tokio::time::Instant;

const DOUBLING: Duration = Duration::from_millis(100);
const LENGTH: Duration = Duration::from_secs(2);

/// Slow start after a cooldown, for a server that does not say what its limit is.
///
/// It lets through half as many again as got through between the last two cooldowns, if they were
/// close together, and an allowance of 2 that doubles every 100 ms.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ramp {
    starts: Instant,
    /// What got through on the ramp before this one.
    precedent: u32,
    admitted: u32,
}

impl Ramp {
    /// The ramp that follows a cooldown, first heard of at `now`, which ends at `ends`.
    pub(crate) fn after(before: Option<Self>, ends: Instant, now: Instant) -> Self {
        let precedent = match before {
            Some(before) if now < before.starts => before.precedent,
            Some(before) if !before.is_over(now) => before.admitted,
            _ => 0,
        };
        Self { starts: ends, precedent, admitted: 0 }
    }

    pub(crate) fn is_over(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.starts) >= LENGTH
    }

    /// How long until one more call may go.
    pub(crate) fn wait(&self, now: Instant) -> Duration {
        let beyond = f64::from(self.admitted) + 1.0 - 1.5 * f64::from(self.precedent);
        let doublings = (beyond / 2.0).max(1.0).log2();
        (self.starts + DOUBLING.mul_f64(doublings)).saturating_duration_since(now)
    }

    pub(crate) fn admit(&mut self) {
        self.admitted = self.admitted.saturating_add(1);
    }

    /// Notes that a call did not get through after all.
    pub(crate) fn throttled(&mut self, now: Instant) {
        let count = if now < self.starts { &mut self.precedent } else { &mut self.admitted };
        *count = count.saturating_sub(1);
    }
}
