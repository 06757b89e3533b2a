//! Learns how long an endpoint usually takes to its first output.

use std::{collections::VecDeque, time::Duration};

const SAMPLES: usize = 200;

/// A percentile is trusted from `ENOUGH` samples. From `FEWEST` it is used, with a wide margin.
const ENOUGH: usize = 30;
const FEWEST: usize = 10;

/// Sorting is the dear part, so it is done for every so many samples.
const REFRESH: u32 = 10;

#[derive(Debug, Default)]
pub(crate) struct Latencies {
    samples: VecDeque<Duration>,
    unsorted: u32,
    /// Overdue successes of a degraded endpoint. Learned at once, they would make it look well;
    /// never learned, a lasting change of pace would keep it degraded for ever.
    set_aside: Vec<Duration>,
}

impl Latencies {
    pub(crate) fn is_known(&self) -> bool {
        self.samples.len() >= FEWEST
    }

    /// Adds a sample, and returns the 95th percentile if it is due to be read again.
    pub(crate) fn add(&mut self, sample: Duration) -> Option<Duration> {
        if self.samples.len() == SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
        self.unsorted += 1;
        let is_due = self.unsorted >= REFRESH || self.samples.len() < SAMPLES;
        (self.is_known() && is_due).then(|| self.p95())
    }

    /// Sets a sample aside, and learns them all once there are enough to be the new normal.
    pub(crate) fn add_later(&mut self, sample: Duration) -> Option<Duration> {
        self.set_aside.push(sample);
        (self.set_aside.len() >= ENOUGH).then(|| {
            for sample in std::mem::take(&mut self.set_aside) {
                self.add(sample);
            }
            self.p95()
        })
    }

    pub(crate) fn discard_set_aside(&mut self) {
        self.set_aside = Vec::new();
    }

    fn p95(&mut self) -> Duration {
        self.unsorted = 0;
        let mut micros = [0; SAMPLES];
        for (slot, sample) in micros.iter_mut().zip(&self.samples) {
            *slot = sample.as_micros().try_into().unwrap_or(u64::MAX);
        }
        let count = self.samples.len();
        let p95 = *micros[..count].select_nth_unstable(count * 95 / 100).1;
        Duration::from_micros(p95.saturating_mul(count.max(ENOUGH) as u64) / count as u64)
    }
}
