//! How long one kind of wait usually lasts.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

const SAMPLES: usize = 200;

/// A percentile is trusted from `ENOUGH` samples. From `FEWEST` it is used, with a wide margin.
pub(super) const ENOUGH: usize = 30;
const FEWEST: usize = 10;

/// A full history takes this many samples in the time of one slow wait. After a burst the quick
/// calls end first, and they must not push out all that is known of the slow ones.
const SAMPLES_PER_WAIT: u32 = 50;

/// The lengths of the latest waits that ended in output.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    by_age: VecDeque<u32>,
    /// The same, in microseconds too.
    sorted: Vec<u32>,
    last_added: Option<Instant>,
}

fn micros(wait: Duration) -> u32 {
    wait.as_micros().try_into().unwrap_or(u32::MAX)
}

impl History {
    pub(super) fn len(&self) -> usize {
        self.sorted.len()
    }

    pub(super) fn is_known(&self) -> bool {
        self.len() >= FEWEST
    }

    /// Adds a sample, unless they are coming faster than is of use.
    pub(super) fn offer(&mut self, wait: Duration, now: Instant) {
        let spacing =
            self.p95().filter(|_| self.len() == SAMPLES).unwrap_or_default() / SAMPLES_PER_WAIT;
        if self.last_added.is_none_or(|last| now >= last + spacing) {
            self.last_added = Some(now);
            self.add(wait);
        }
    }

    pub(super) fn add(&mut self, wait: Duration) {
        if self.len() == SAMPLES
            && let Some(oldest) = self.by_age.pop_front()
        {
            self.sorted.remove(self.sorted.partition_point(|&sample| sample < oldest));
        }
        let wait = micros(wait);
        self.by_age.push_back(wait);
        self.sorted.insert(self.sorted.partition_point(|&sample| sample < wait), wait);
    }

    /// The 95th percentile, widened where there are few samples.
    pub(super) fn p95(&self) -> Option<Duration> {
        let count = self.len();
        let p95 = u64::from(*self.sorted.get(count * 95 / 100)?);
        Some(Duration::from_micros(p95 * count.max(ENOUGH) as u64 / count as u64))
    }

    /// The chance that a wait lasts this long.
    pub(super) fn chance_of(&self, wait: Duration) -> f64 {
        let shorter = self.sorted.partition_point(|&sample| sample < micros(wait));
        (1 + self.len() - shorter) as f64 / (1 + self.len()) as f64
    }
}
