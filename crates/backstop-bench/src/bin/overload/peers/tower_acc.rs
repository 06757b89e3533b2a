//! tower-acc's concurrency limit.

use std::time::Duration;

use backstop::BoxClient;
use tower_acc::{Aimd, ConcurrencyLimit, Gradient2, Vegas};

use super::{
    ALPHA, Algorithm, BACKOFF, INITIAL_LIMIT, MAX_LIMIT, MIN_LIMIT, Peer, SLOW_CALL, SMOOTHING,
    TOLERANCE,
    adapter::{Adapter, Retimed},
};

pub(super) static ALGORITHMS: [Algorithm; 3] = [
    Algorithm {
        name: "tower-acc AIMD",
        settings: &[MIN_LIMIT, INITIAL_LIMIT, SLOW_CALL, BACKOFF],
        build: aimd,
    },
    Algorithm {
        name: "tower-acc Vegas",
        settings: &[INITIAL_LIMIT, ALPHA, SMOOTHING],
        build: vegas,
    },
    Algorithm {
        name: "tower-acc Gradient2",
        settings: &[MIN_LIMIT, INITIAL_LIMIT, TOLERANCE, SMOOTHING],
        build: gradient2,
    },
];

fn aimd(peer: &Peer, adapter: Adapter) -> anyhow::Result<BoxClient> {
    let aimd = Aimd::builder()
        .initial_limit(initial_limit(peer))
        .min_limit(peer.count(MIN_LIMIT))
        .max_limit(MAX_LIMIT)
        .timeout(adapter.deadline.mul_f64(peer.value(SLOW_CALL)))
        .backoff_ratio(peer.value(BACKOFF));
    Ok(adapter.client(aimd.build(), ConcurrencyLimit::new))
}

fn vegas(peer: &Peer, adapter: Adapter) -> anyhow::Result<BoxClient> {
    let vegas = Vegas::builder()
        .initial_limit(peer.count(INITIAL_LIMIT))
        .max_limit(MAX_LIMIT)
        .smoothing(peer.value(SMOOTHING));
    // The builder takes plain functions, which cannot capture a value.
    let vegas = match peer.count(ALPHA) {
        3 => vegas.alpha(scaled::<3>).beta(scaled::<6>),
        12 => vegas.alpha(scaled::<12>).beta(scaled::<24>),
        48 => vegas.alpha(scaled::<48>).beta(scaled::<96>),
        other => anyhow::bail!("there is no function for an alpha of {other}"),
    };
    Ok(adapter.client(vegas.build(), ConcurrencyLimit::new))
}

fn gradient2(peer: &Peer, adapter: Adapter) -> anyhow::Result<BoxClient> {
    let gradient2 = Gradient2::builder()
        .initial_limit(initial_limit(peer))
        .min_limit(peer.count(MIN_LIMIT))
        .max_limit(MAX_LIMIT)
        .rtt_tolerance(peer.value(TOLERANCE))
        .smoothing(peer.value(SMOOTHING));
    Ok(adapter.client(gradient2.build(), ConcurrencyLimit::new))
}

/// AIMD's builder panics at an initial limit below the least.
fn initial_limit(peer: &Peer) -> usize {
    peer.count(INITIAL_LIMIT).max(peer.count(MIN_LIMIT))
}

/// Grows with the limit, as Vegas's default alpha and beta do.
fn scaled<const FACTOR: usize>(limit: usize) -> usize {
    FACTOR * limit.max(10).ilog10() as usize
}

impl<A: tower_acc::Algorithm> tower_acc::Algorithm for Retimed<A> {
    fn max_concurrency(&self) -> usize {
        self.algorithm.max_concurrency()
    }

    fn update(&mut self, _: Duration, in_flight: usize, is_error: bool, is_canceled: bool) {
        // A canceled call gets another's latency, but every algorithm ignores such calls.
        self.algorithm.update(self.latency(), in_flight, is_error, is_canceled);
    }
}
