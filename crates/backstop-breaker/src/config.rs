use std::time::Duration;

use backstop_core::Reason;
#[cfg(feature = "serde")]
use backstop_core::config::duration;

backstop_core::config! {
    /// The settings of a [`BreakerLayer`](crate::BreakerLayer).
    pub struct BreakerConfig {
        /// With `false`, failures never open the circuit; an operator still can. Default: `true`.
        enabled: bool = true,
        /// The failures in a row, in the order sent, that open the circuit. Default: 10.
        failure_threshold: u32 = 10,
        /// Also opens when this share of the last `rate_window` calls failed. Default: none.
        failure_rate: Option<f64> = None,
        /// The calls that `failure_rate` is taken over. Default: 100.
        rate_window: u32 = 100,
        /// The first pause, which doubles after each failed trial. Default: 500 ms.
        open_for: Option<Duration> ["duration::optional"] = None,
        /// The most that the pause grows to. Default: 30 s, and if `open_for` is not set either,
        /// 900 ms in an outage's first 10 s and 5 s where no other endpoint is usable.
        max_open_for: Option<Duration> ["duration::optional"] = None,
        /// The first pause when the endpoint's own key is refused or has no credit. Default: 30 s.
        park_for: Option<Duration> ["duration::optional"] = None,
        /// The most that this pause grows to. Default: 10 min, and if `park_for` is not set either,
        /// 5 s where no other endpoint is usable.
        max_park_for: Option<Duration> ["duration::optional"] = None,
        /// The successful trials that close the circuit. Default: 1.
        success_threshold: u32 = 1,
        /// The trials that may wait for their first output at once. Default: 1.
        trials: u32 = 1,
        /// Whether timeouts count as failures. Default: yes.
        count_timeouts: bool = true,
        /// Whether 429s count as failures. Default: no.
        count_throttled: bool = false,
    }
}

/// How long a circuit stays open for one reason.
pub(crate) struct Pauses {
    pub(crate) first: Duration,
    pub(crate) most: Duration,
    /// Whether the user has set neither, so that the breaker may cut a pause short.
    pub(crate) are_defaults: bool,
}

impl BreakerConfig {
    /// Whether the user has said how many failures open the circuit, whatever caused them.
    pub(crate) fn has_own_threshold(&self) -> bool {
        self.failure_threshold != Self::default().failure_threshold
    }

    pub(crate) fn pauses(&self, reason: Reason) -> Pauses {
        let (first, most, default_millis) = match reason {
            Reason::Parked => (self.park_for, self.max_park_for, [30_000, 600_000]),
            _ => (self.open_for, self.max_open_for, [500, 30_000]),
        };
        let [default_first, default_most] = default_millis.map(Duration::from_millis);
        let are_defaults = first.or(most).is_none();
        let most = most.unwrap_or(default_most);
        Pauses { first: first.unwrap_or(default_first.min(most)), most, are_defaults }
    }
}
