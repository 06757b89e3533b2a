use std::time::Duration;

#[cfg(feature = "serde")]
use backstop_core::config::duration;

backstop_core::config! {
    /// The settings of a [`BulkheadLayer`](crate::BulkheadLayer).
    pub struct BulkheadConfig {
        /// With `false`, requests pass straight through. Default: `true`.
        enabled: bool = true,
        /// The most calls under way at once, with their bodies. Default: none, and so a limit is
        /// learned once calls show a queue.
        max_in_flight: Option<usize> = None,
        /// The longest that a request waits for a permit. Default: until its deadline, or 60 s if
        /// it has none.
        max_wait: Option<Duration> ["duration::optional"] = None,
        /// The most requests that wait for one origin. Default: 10,000.
        max_queued: usize = 10_000,
        /// The most bytes of request bodies that wait for one origin. Default: 512 MiB.
        max_queued_bytes: u64 = 512 << 20,
    }
}
