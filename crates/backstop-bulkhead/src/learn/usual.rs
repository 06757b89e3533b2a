//! How long calls take when they are not queued. All times are in seconds.

use std::collections::VecDeque;

use backstop_core::{evidence::Workload, state::BoundedMap};

/// The waits that are kept of each workload.
pub(super) const WAITS: usize = 24;

/// The means are taken over about this many calls.
const CALLS: u32 = 64;

/// Quicker calls are taken to last this long, so that a scheduler's delays are no queue.
const LEAST_HOLD: f64 = 0.1;

const LEAST_FIRST_SHARE: f64 = 0.2;

#[derive(Default)]
pub(super) struct Usual {
    workloads: BoundedMap<Workload, Waits>,
    calls: u32,
    /// The mean wait for first output, and the mean time from there to the end of the body.
    first: f64,
    rest: f64,
}

#[derive(Default)]
struct Waits {
    latest: VecDeque<f64>,
    /// The geometric mean.
    typical: f64,
    centre: Option<Centre>,
}

/// The logarithms of the waits, with the padding that was last used.
#[derive(Clone, Copy)]
struct Centre {
    padding: f64,
    mean: f64,
    variance: f64,
}

impl Waits {
    fn mean(&self, of: impl Fn(f64) -> f64) -> f64 {
        self.latest.iter().copied().map(of).sum::<f64>() / self.latest.len() as f64
    }
}

impl Usual {
    pub(super) fn knows(&self, workload: Workload) -> bool {
        self.workloads.peek(&workload).is_some()
    }

    pub(super) fn add(&mut self, workload: Workload, waited: f64) {
        if self.calls == 0 {
            self.first = waited;
        }
        let waits = self.workloads.get_or_default(workload);
        if waits.latest.len() == WAITS {
            waits.latest.pop_front();
        }
        waits.latest.reserve_exact(WAITS - waits.latest.len());
        waits.latest.push_back(waited);
        (waits.typical, waits.centre) = (waits.mean(f64::ln).exp(), None);
    }

    /// Notes a call that has ended `rest` after its first output.
    pub(super) fn add_rest(&mut self, workload: Workload, rest: f64) {
        let Some(waits) = self.workloads.peek(&workload) else { return };
        self.calls = (self.calls + 1).min(CALLS);
        self.first += (waits.mean(|wait| wait) - self.first) / f64::from(self.calls);
        self.rest += (rest - self.rest) / f64::from(self.calls);
    }

    pub(super) fn first(&self) -> f64 {
        self.first
    }

    /// How long a call is under way.
    pub(super) fn hold(&self) -> f64 {
        (self.first + self.rest).max(LEAST_HOLD)
    }

    /// The share of that time which comes before the first output. A queue delays a stream's start
    /// many times over before it adds much to the whole, so margins are scaled by this.
    pub(super) fn first_share(&self) -> f64 {
        (1.0 - self.rest / self.hold()).max(LEAST_FIRST_SHARE)
    }

    /// The variance of the workload's slowness, once enough of its waits are known.
    pub(super) fn variance(&self, workload: Workload) -> Option<f64> {
        let waits =
            self.workloads.peek(&workload).filter(|waits| waits.latest.len() >= WAITS / 2)?;
        Some(waits.centre?.variance)
    }

    /// The logarithm of how many times longer than is usual a call has taken.
    ///
    /// A queue adds the same delay to short calls as to long ones, and all of it before a stream's
    /// first output. So each wait is padded to the length of the average call. Twice the capacity
    /// then gives about twice the usual, whatever the workload.
    pub(super) fn slowness(&mut self, workload: Workload, waited: f64) -> Option<f64> {
        let hold = self.hold();
        let waits = self.workloads.peek_mut(&workload)?;
        let padding = (hold - waits.typical).max(0.0);
        let known = waits.centre.filter(|centre| (centre.padding - padding).abs() < hold / 10.0);
        let centre = known.unwrap_or_else(|| {
            let mean = waits.mean(|wait| (wait + padding).ln());
            let variance = waits.mean(|wait| ((wait + padding).ln() - mean).powi(2));
            *waits.centre.insert(Centre { padding, mean, variance })
        });
        Some((waited + centre.padding).ln() - centre.mean)
    }
}
