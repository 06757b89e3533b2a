//! tower-resilience's adaptive limiter.

use std::{sync::Arc, time::Duration};

use backstop::{BoxClient, BoxError};
use tower::ServiceExt;
use tower_resilience_adaptive::{
    AdaptiveError, AdaptiveService, Aimd, ConcurrencyAlgorithm, Gradient2, Vegas,
};

use super::{
    ALPHA, Algorithm, BACKOFF, INITIAL_LIMIT, MAX_LIMIT, MIN_LIMIT, Peer, SLOW_CALL, SMOOTHING,
    TOLERANCE,
    adapter::{Adapter, Retimed},
};

pub(super) static ALGORITHMS: [Algorithm; 3] = [
    Algorithm {
        name: "tower-resilience AIMD",
        settings: &[MIN_LIMIT, INITIAL_LIMIT, SLOW_CALL, BACKOFF],
        build: aimd,
    },
    Algorithm {
        name: "tower-resilience Vegas",
        settings: &[MIN_LIMIT, INITIAL_LIMIT, ALPHA],
        build: vegas,
    },
    Algorithm {
        name: "tower-resilience Gradient2",
        settings: &[MIN_LIMIT, INITIAL_LIMIT, TOLERANCE, SMOOTHING],
        build: gradient2,
    },
];

fn aimd(peer: &Peer, adapter: Adapter) -> anyhow::Result<BoxClient> {
    let aimd = Aimd::builder()
        .initial_limit(peer.count(INITIAL_LIMIT))
        .min_limit(peer.count(MIN_LIMIT))
        .max_limit(MAX_LIMIT)
        .latency_threshold(adapter.deadline.mul_f64(peer.value(SLOW_CALL)))
        .decrease_factor(peer.value(BACKOFF));
    Ok(client(aimd.build()?, adapter))
}

fn vegas(peer: &Peer, adapter: Adapter) -> anyhow::Result<BoxClient> {
    let vegas = Vegas::builder()
        .initial_limit(peer.count(INITIAL_LIMIT))
        .min_limit(peer.count(MIN_LIMIT))
        .max_limit(MAX_LIMIT)
        .alpha(peer.count(ALPHA))
        .beta(2 * peer.count(ALPHA));
    Ok(client(vegas.build()?, adapter))
}

fn gradient2(peer: &Peer, adapter: Adapter) -> anyhow::Result<BoxClient> {
    let gradient2 = Gradient2::builder()
        .initial_limit(peer.count(INITIAL_LIMIT))
        .min_limit(peer.count(MIN_LIMIT))
        .max_limit(MAX_LIMIT)
        .rtt_tolerance(peer.value(TOLERANCE))
        .smoothing(peer.value(SMOOTHING));
    Ok(client(gradient2.build()?, adapter))
}

fn client(algorithm: impl ConcurrencyAlgorithm + 'static, adapter: Adapter) -> BoxClient {
    adapter.client(algorithm, |server, algorithm| {
        AdaptiveService::new(server, Arc::new(algorithm)).map_err(unwrap_error)
    })
}

fn unwrap_error(error: AdaptiveError<BoxError>) -> BoxError {
    match error {
        AdaptiveError::Service(error) => error,
        AdaptiveError::LimitReached => "the limit is reached".into(),
    }
}

impl<A: ConcurrencyAlgorithm> ConcurrencyAlgorithm for Retimed<A> {
    fn record_success(&self, _: Duration) {
        self.algorithm.record_success(self.latency());
    }

    fn record_success_with_load(&self, _: Duration, in_flight: usize) {
        self.algorithm.record_success_with_load(self.latency(), in_flight);
    }

    fn record_failure(&self) {
        self.algorithm.record_failure();
    }

    fn record_dropped(&self) {
        self.algorithm.record_dropped();
    }

    fn limit(&self) -> usize {
        self.algorithm.limit()
    }

    fn min_limit(&self) -> usize {
        self.algorithm.min_limit()
    }

    fn max_limit(&self) -> usize {
        self.algorithm.max_limit()
    }
}
