//! Chooses among endpoints of equal priority.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use backstop_core::sync::Mutex;
use tokio::time::Instant;

/// How endpoints of equal priority share the load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Balance {
    /// In turn, in proportion to their weights.
    #[default]
    RoundRobin,
    /// The lighter of two picked at random, by latency times calls in flight. An endpoint that has
    /// just failed is passed over, so failing fast attracts no traffic.
    LeastLoaded,
}

/// Deals turns in exact proportion to weights, and spreads each member's turns out.
#[derive(Debug)]
pub(crate) struct WeightedRoundRobin {
    /// The running totals of the weights.
    bounds: Vec<u64>,
    stride: u64,
    /// Resends have turns of their own. If they took the next turn, the one after would come back
    /// to the endpoint that failed, which would so get more than its share.
    turns: [AtomicU64; 2],
}

impl WeightedRoundRobin {
    pub(crate) fn new(weights: impl Iterator<Item = u32>) -> Self {
        let mut total = 0;
        let bounds: Vec<_> = weights
            .map(|weight| {
                total += u64::from(weight);
                total
            })
            .collect();
        // A stride with no factor in common with the total visits every slot once in a cycle.
        let golden = if total == bounds.len() as u64 { 1 } else { total * 618 / 1000 };
        let stride = (golden.max(1)..).find(|&stride| gcd(stride, total) == 1).unwrap_or(1);
        Self { bounds, stride, turns: Default::default() }
    }

    /// Takes the next turn.
    pub(crate) fn turn(&self, is_first_attempt: bool) -> u64 {
        self.turns[usize::from(is_first_attempt)].fetch_add(1, Relaxed)
    }

    /// Whose turn this is.
    pub(crate) fn owner(&self, turn: u64) -> usize {
        let total = self.bounds.last().copied().unwrap_or(1);
        let slot = u128::from(turn) * u128::from(self.stride) % u128::from(total);
        self.bounds.partition_point(|&bound| u128::from(bound) <= slot)
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The weight of a new latency in the moving average.
const SMOOTHING: f64 = 0.2;

/// An idle loser's latency shrinks by this, so that one slow spell is not held against it for ever.
/// A busy one's does not, or an endpoint that hangs would come to look fast.
const FORGIVENESS: f64 = 0.995;

/// Keeps calls in flight from being multiplied by zero.
const LEAST_LATENCY: f64 = 1e-6;

/// After failures in a row, an endpoint sits out 4, 8, ... and at most 128 draws.
const MAX_BENCH_DOUBLINGS: u32 = 7;

/// What least-loaded balancing knows of one endpoint.
#[derive(Debug)]
pub(crate) struct LoadEstimate {
    pub(crate) weight: f64,
    epoch: Instant,
    state: Mutex<LoadState>,
}

/// When a call began, in microseconds that wrap every 71 minutes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp(u32);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LoadState {
    pub(crate) in_flight: u32,
    pub(crate) latency: Option<f64>,
    failures: u32,
    benched_for: u32,
}

impl LoadEstimate {
    pub(crate) fn new(weight: u32) -> Self {
        Self { weight: weight.into(), epoch: Instant::now(), state: Mutex::default() }
    }

    /// Whether this endpoint should get the call, and not `rival`.
    pub(crate) fn beats(&self, rival: &Self) -> bool {
        // One lock at a time, since another thread may compare the two the other way round.
        let (ours, theirs) = (self.state(), rival.state());
        let latencies = ours.latency.zip(theirs.latency).unwrap_or((1.0, 1.0));
        let cost = |state: LoadState, latency: f64, weight: f64| {
            latency.max(LEAST_LATENCY) * f64::from(state.in_flight + 1) / weight
        };
        let wins = match (ours.is_benched(), theirs.is_benched()) {
            (false, true) => true,
            (true, false) => false,
            _ => cost(ours, latencies.0, self.weight) <= cost(theirs, latencies.1, rival.weight),
        };
        let loser = if wins { rival } else { self };
        loser.pass_over();
        wins
    }

    pub(crate) fn state(&self) -> LoadState {
        *self.state.lock()
    }

    /// Notes that it has lost a draw, which brings its next chance nearer.
    pub(crate) fn pass_over(&self) {
        let mut state = self.state.lock();
        state.benched_for = state.benched_for.saturating_sub(1);
        if state.in_flight == 0 {
            state.latency = state.latency.map(|latency| latency * FORGIVENESS);
        }
    }

    fn stamp(&self) -> Stamp {
        Stamp(Instant::now().saturating_duration_since(self.epoch).as_micros() as u32)
    }

    pub(crate) fn begin(&self) -> Stamp {
        self.state.lock().in_flight += 1;
        self.stamp()
    }

    pub(crate) fn output(&self, started: Stamp) {
        let latency = f64::from(self.stamp().0.wrapping_sub(started.0)) / 1e6;
        let mut state = self.state.lock();
        state.latency =
            Some(state.latency.map_or(latency, |mean| mean + SMOOTHING * (latency - mean)));
    }

    /// `failed` is `None` for a call that says nothing of the endpoint.
    pub(crate) fn end(&self, failed: Option<bool>) {
        let mut state = self.state.lock();
        state.in_flight -= 1;
        match failed {
            Some(true) => {
                state.failures = state.failures.saturating_add(1);
                state.benched_for = 1 << state.failures.saturating_add(1).min(MAX_BENCH_DOUBLINGS);
            }
            Some(false) => (state.failures, state.benched_for) = (0, 0),
            None => {}
        }
    }
}

impl LoadState {
    pub(crate) fn latency_or(self, guess: f64) -> f64 {
        self.latency.unwrap_or(guess).max(LEAST_LATENCY)
    }

    /// Back from the bench it gets one call at a time, until one succeeds.
    pub(crate) fn is_benched(self) -> bool {
        self.benched_for > 0 || self.failures > 1 && self.in_flight > 0
    }
}
