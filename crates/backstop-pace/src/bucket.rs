use std::time::Duration;

use backstop_core::rate_limit::Quota;
use tokio::time::Instant;

/// One part in this many of a server's limit is left unused, since calls overtake one another on
/// the way and the count can be a little off.
const RESERVE: u64 = 20;

/// A token bucket.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bucket {
    tokens: f64,
    capacity: f64,
    /// The most that one call is charged, so that no weight can run up an endless debt.
    limit: f64,
    per_second: f64,
    updated: Instant,
}

impl Bucket {
    /// A full bucket for a limit that is known in advance, which holds what `burst` earns.
    pub(crate) fn per_minute(limit: u64, burst: Duration, now: Instant) -> Self {
        let per_second = limit as f64 / 60.0;
        let capacity = (per_second * burst.as_secs_f64()).max(1.0);
        Self { tokens: capacity, capacity, limit: limit as f64, per_second, updated: now }
    }

    /// This bucket in place of `earlier`, with no more in it than that has left.
    pub(crate) fn replacing(self, mut earlier: Self, now: Instant) -> Self {
        earlier.refill(now);
        Self { tokens: earlier.tokens.clamp(-self.limit, self.capacity), ..self }
    }

    /// The server's bucket as it must be now, given its state when a call arrived at `then`, and
    /// what has been spent since. `earlier` is what the reading before this one made of it.
    pub(crate) fn mirror(
        quota: &Quota,
        then: Instant,
        spent: u64,
        earlier: Option<&Self>,
        now: Instant,
    ) -> Option<Self> {
        let limit = quota.limit?.max(quota.remaining);
        let reserve = limit / RESERVE;
        // `remaining` is rounded down, so up to one more token is there than it says.
        let refill = (limit - quota.remaining).checked_sub(1)?.max(1);
        let per_second =
            Some(refill as f64 / quota.reset.as_secs_f64()).filter(|rate| rate.is_finite())?;
        let capacity = (limit - reserve) as f64;
        // Each reading bounds the rate, and the rate tells the part of a token that was rounded off.
        let (used, reset) = ((limit - quota.remaining) as f64, quota.reset.as_secs_f64());
        let known = earlier
            .filter(|earlier| earlier.capacity == capacity)
            .map(|earlier| earlier.per_second.clamp(per_second, used / reset));
        let (per_second, remaining) = known.map_or((per_second, quota.remaining as f64), |rate| {
            (rate, limit as f64 - rate * reset)
        });
        let refilled = per_second * now.saturating_duration_since(then).as_secs_f64();
        let tokens = remaining - reserve as f64 + refilled - spent as f64;
        // Calls beyond the limit were refused and took nothing, so the debt has a floor.
        let tokens = tokens.clamp(-(reserve as f64), capacity);
        Some(Self { tokens, capacity, limit: capacity, per_second, updated: now })
    }

    /// How long until `cost` can be paid. What costs more than the bucket holds needs it full.
    pub(crate) fn wait(&mut self, cost: u64, now: Instant) -> Duration {
        self.refill(now);
        let missing = self.capacity.min(cost as f64) - self.tokens;
        Duration::try_from_secs_f64(missing.max(0.0) / self.per_second).unwrap_or(Duration::MAX)
    }

    fn refill(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.updated).as_secs_f64();
        self.tokens = self.capacity.min(self.tokens + elapsed * self.per_second);
        self.updated = self.updated.max(now);
    }

    /// Whether it owes more than `cost`, so that the wait is far longer than the usual turn.
    pub(crate) fn is_overdrawn(&self, cost: u64) -> bool {
        self.tokens + (cost as f64) < 0.0
    }

    pub(crate) fn take(&mut self, cost: u64) {
        self.tokens -= self.limit.min(cost as f64);
    }

    pub(crate) fn refund(&mut self, cost: u64) {
        self.tokens = self.capacity.min(self.tokens + self.limit.min(cost as f64));
    }
}
