use std::time::Duration;

use backstop_breaker::BreakerConfig;
use backstop_bulkhead::BulkheadConfig;
#[cfg(feature = "serde")]
use backstop_core::config::duration;
use backstop_failover::FailoverConfig;
use backstop_health::HealthConfig;
use backstop_pace::PaceConfig;
use backstop_retry::RetryConfig;
use backstop_timeout::TimeoutConfig;

backstop_core::config! {
    /// The settings of a [`Stack`](crate::Stack).
    pub struct StackConfig {
        /// The limit on all of a call's attempts and waits. Default: 30 s.
        deadline: Duration ["duration::required"] = Duration::from_secs(30),
        /// The attempt and idle timeouts.
        timeout: TimeoutConfig = TimeoutConfig::default(),
        /// The retry settings. Their `attempts` and `replayable` apply to failover too.
        retry: RetryConfig = RetryConfig::default(),
        /// The failover settings.
        failover: FailoverConfig = FailoverConfig::default(),
        /// The pace settings.
        pace: PaceConfig = PaceConfig::default(),
        /// The bulkhead's settings.
        bulkhead: BulkheadConfig = BulkheadConfig::default(),
        /// The breaker's settings.
        breaker: BreakerConfig = BreakerConfig::default(),
        /// The health settings.
        health: HealthConfig = HealthConfig::default(),
    }
}
