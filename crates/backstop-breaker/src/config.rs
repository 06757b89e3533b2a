use std::time::Duration;

#[cfg(feature = "serde")]
use backstop_core::kit::duration;
use backstop_core::{ConfigError, Gates};

use crate::BreakerLayer;

backstop_core::config! {
    /// The settings of a [`BreakerLayer`].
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
        open_for: Duration ["duration::required"] = Duration::from_millis(500),
        /// The most that the pause grows to. Default: 30 s.
        max_open_for: Duration ["duration::required"] = Duration::from_secs(30),
        /// The first pause when the endpoint's own key is refused or has no credit. Default: 30 s.
        park_for: Duration ["duration::required"] = Duration::from_secs(30),
        /// The most that this pause grows to. Default: 10 min.
        max_park_for: Duration ["duration::required"] = Duration::from_secs(600),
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

impl BreakerConfig {
    /// Checks the settings, and makes a layer with a circuit for each origin.
    ///
    /// A first pause longer than its maximum raises the maximum.
    pub fn build(self) -> Result<BreakerLayer, ConfigError> {
        let counts = [
            ("failure_threshold", self.failure_threshold),
            ("rate_window", self.rate_window),
            ("success_threshold", self.success_threshold),
            ("trials", self.trials),
        ];
        for (name, count) in counts {
            ConfigError::ensure(
                (1..=1_000_000).contains(&count),
                name,
                "must be from 1 to 1,000,000",
            )?;
        }
        let pauses = [
            ("open_for", self.open_for),
            ("max_open_for", self.max_open_for),
            ("park_for", self.park_for),
            ("max_park_for", self.max_park_for),
        ];
        for (name, pause) in pauses {
            ConfigError::ensure(!pause.is_zero(), name, "must be above zero")?;
        }
        let is_share = self.failure_rate.is_none_or(|rate| rate > 0.0 && rate <= 1.0);
        ConfigError::ensure(is_share, "failure_rate", "must be above 0 and at most 1")?;
        Ok(BreakerLayer::new(self.into(), Gates::per_origin()))
    }
}
