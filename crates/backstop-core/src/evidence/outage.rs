//! Whether a partition's failures in a row are an outage, or a burst of bad requests.

use std::time::Duration;

use tokio::time::Instant;

use crate::state::FailureRuns;

/// A run is an outage once this many other calls would usually have come during it.
const MISSED_CALLS: u32 = 10;

/// Added to the time over which the usual gap is taken, since the first few calls say little of it.
const MARGIN: Duration = Duration::from_millis(500);

/// The usual gap is taken over about this many calls.
const WINDOW: u32 = 256;

#[derive(Debug, Default)]
pub(super) struct OutageDetector {
    runs: FailureRuns,
    /// The calls since `since` that have not failed.
    others: u32,
    since: Option<Instant>,
    /// The latest call that failed in a lasting run.
    pub(super) last_in_outage: Option<u64>,
}

impl OutageDetector {
    pub(super) fn begin(&mut self, now: Instant) {
        let since = self.since.get_or_insert(now);
        self.others += 1;
        if self.others >= WINDOW {
            self.others /= 2;
            *since += (now - *since) / 2;
        }
    }

    pub(super) fn succeed(&mut self, number: u64) {
        self.runs.forget_before(number);
    }

    /// Notes a call that says nothing, and so joins the runs on either side of it.
    pub(super) fn skip(&mut self, number: u64) {
        self.others = self.others.saturating_sub(1);
        self.runs.add(number, false);
    }

    pub(super) fn fail(&mut self, number: u64, sent: Instant) {
        self.others = self.others.saturating_sub(1);
        self.runs.add_failure(number, sent);
        if self.failures_in_a_row() > 1 && self.is_lasting(Duration::ZERO) {
            self.last_in_outage = self.last_in_outage.max(Some(number));
        }
    }

    pub(super) fn failures_in_a_row(&self) -> u32 {
        self.runs.longest().0
    }

    /// The usual time between calls that do not fail, until `then`. `later` calls have come since.
    pub(super) fn gap_before(&self, then: Instant, later: u64) -> Duration {
        let watched = self.since.map_or(Duration::ZERO, |since| then - since) + MARGIN;
        let earlier = self.others.saturating_sub(later.try_into().unwrap_or(u32::MAX));
        watched.checked_div(earlier).unwrap_or(Duration::ZERO)
    }

    /// Whether the run has lasted for `least`, and so long that other calls are missing from it.
    pub(super) fn is_lasting(&self, least: Duration) -> bool {
        self.runs.longest().1.is_some_and(|(first, last)| {
            last - first >= self.gap_before(first, 0).saturating_mul(MISSED_CALLS).max(least)
        })
    }
}
