use std::time::Duration;

#[cfg(feature = "serde")]
use backstop_core::config::duration;

backstop_core::config! {
    /// The settings of a [`HealthLayer`](crate::HealthLayer).
    pub struct HealthConfig {
        /// With `false`, bad calls are counted but never steer failover. Default: `true`.
        degrade: bool = true,
        /// A call is overdue at this many times the usual (95th percentile) time to first output.
        /// Default: 3.
        overdue_factor: f64 = 3.0,
        /// No call is overdue sooner than this. Default: 250 ms.
        min_overdue: Duration ["duration::required"] = Duration::from_millis(250),
        /// The failures in a row after which an endpoint is reported unhealthy. Default: 5.
        unhealthy_after: u32 = 5,
        /// The time between probes. Default: 10 s.
        probe_interval: Duration ["duration::required"] = Duration::from_secs(10),
        /// The limit on one probe. Default: 30 s.
        probe_timeout: Duration ["duration::required"] = Duration::from_secs(30),
    }
}
