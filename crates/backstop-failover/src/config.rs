use std::time::Duration;

#[cfg(feature = "serde")]
use backstop_core::config::duration;

use crate::Balance;

backstop_core::config! {
    /// The settings of a [`FailoverLayer`](crate::FailoverLayer).
    pub struct FailoverConfig {
        /// How endpoints of equal priority share the load. Default: none, and so endpoints are
        /// tried in the order given, unless they have priorities or weights.
        balance: Option<Balance> = None,
        /// Keeps the requests that have one [`Affinity`](backstop_core::Affinity) key on one of
        /// several equal endpoints. Default: yes.
        affinity: bool = true,
        /// The absolute URLs that stand for the pool: see [`alias`](Self::alias). Default: none.
        aliases: Vec<String> = Vec::new(),
        /// When an attempt is overdue, starts another elsewhere and takes the first good answer.
        /// This can bill twice. It needs a health layer on each endpoint's gate, and applies only
        /// to requests that are harmless to send twice. Default: no.
        hedge: bool = false,
        /// Treats every request as harmless to send twice. Default: no.
        replayable: bool = false,
        /// The largest request body to keep for a resend. A larger one is sent once.
        /// Default: 32 MiB.
        max_resend_body: usize = 32 << 20,
        /// The longest that a request waits for an endpoint. Default: 60 s.
        max_wait: Duration ["duration::required"] = Duration::from_secs(60),
        /// The most requests that wait for an endpoint. Default: 10,000.
        max_queued: usize = 10_000,
        /// The most bytes of request bodies that wait for an endpoint. Default: 512 MiB.
        max_queued_bytes: u64 = 512 << 20,
    }
}
