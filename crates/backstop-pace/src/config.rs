use std::time::Duration;

#[cfg(feature = "serde")]
use backstop_core::config::duration;

backstop_core::config! {
    /// The settings of a [`PaceLayer`](crate::PaceLayer).
    pub struct PaceConfig {
        /// With `false`, requests pass straight through. Default: `true`.
        enabled: bool = true,
        /// A limit on calls that is known in advance. Default: none.
        requests_per_minute: Option<u64> = None,
        /// A limit on the calls' total [`Weight`] that is known in advance. Default: none.
        tokens_per_minute: Option<u64> = None,
        /// How much of those limits may be used at once, as the time it takes to earn. Default: 1 s.
        burst: Duration ["duration::required"] = Duration::from_secs(1),
        /// The longest that one response can hold other requests back. Default: 5 min.
        max_cooldown: Duration ["duration::required"] = Duration::from_secs(300),
        /// The longest that a request waits for its turn. Default: 60 s.
        max_wait: Duration ["duration::required"] = Duration::from_secs(60),
        /// The most requests that wait for one origin. Default: 10,000.
        max_queued: usize = 10_000,
        /// The most bytes of request bodies that wait for one origin. Default: 512 MiB.
        max_queued_bytes: u64 = 512 << 20,
    }
}
