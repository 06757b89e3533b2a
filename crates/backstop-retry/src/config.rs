use std::time::Duration;

#[cfg(feature = "serde")]
use backstop_core::config::duration;

backstop_core::config! {
    /// The settings of a [`RetryLayer`](crate::RetryLayer).
    pub struct RetryConfig {
        /// The most attempts for one request, the first included. A number also binds the layers
        /// inside; 1 turns resending off. Default: 4, and failover may try each endpoint.
        attempts: Option<u32> = None,
        /// The wait before the first retry, which doubles for each further one. Default: 100 ms.
        backoff: Duration ["duration::required"] = Duration::from_millis(100),
        /// The most that `backoff` grows to. Default: 10 s.
        max_backoff: Duration ["duration::required"] = Duration::from_secs(10),
        /// The share of each backoff that may be taken off at random. Default: 0.5.
        jitter: f64 = 0.5,
        /// The longest wait to sit out at a server's request. Told to wait longer, the layer
        /// hands over the response at once. Default: 60 s.
        max_wait: Duration ["duration::required"] = Duration::from_secs(60),
        /// The only failed statuses to retry. Default: those that the verdict allows.
        statuses: Option<Vec<u16>> = None,
        /// Treats every request as harmless to send twice. Default: no.
        replayable: bool = false,
        /// The largest request body to keep for a resend. A larger one is sent once.
        /// Default: 32 MiB.
        max_resend_body: usize = 32 << 20,
        /// The retries that each request earns. Default: 0.5.
        budget_ratio: f64 = 0.5,
        /// The retries that the budget starts with. Default: 20.
        budget_reserve: u32 = 20,
        /// The most retries that the budget saves up. Default: 200.
        budget_ceiling: u32 = 200,
        /// The retries a second that need no budget, while retries are curing failures. Default:
        /// none, and 2 in the presets unless the budget has been set.
        budget_per_second: Option<f64> = None,
    }
}
