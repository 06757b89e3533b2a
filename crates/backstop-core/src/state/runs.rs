use std::collections::BTreeMap;

use tokio::time::Instant;

/// Past this many separate runs, the oldest is forgotten.
const MAX_RUNS: usize = 4096;

/// Runs of failures in the order that calls were sent.
///
/// Counted by completion, the successes of old long calls would break a run, and fast failures
/// among slow successes would make one. Here a call that is pending is a gap between runs, and a
/// neutral one joins its neighbours.
#[derive(Debug, Default)]
pub struct FailureRuns {
    /// By the number of their first call.
    runs: BTreeMap<u64, FailureRun>,
    /// Calls sent before the one of this number no longer matter.
    floor: u64,
    /// The first call of the run with the most failures.
    longest: u64,
}

#[derive(Clone, Copy, Debug)]
struct FailureRun {
    end: u64,
    failures: u32,
    /// When its first and last failures were sent, where that is known.
    span: Option<(Instant, Instant)>,
}

impl FailureRun {
    fn then(self, next: Self) -> Self {
        let spans = self.span.or(next.span).zip(next.span.or(self.span));
        Self {
            end: next.end,
            failures: self.failures.saturating_add(next.failures),
            span: spans.map(|((first, _), (_, last))| (first, last)),
        }
    }
}

impl FailureRuns {
    /// Records a failed or neutral call, and returns the failures in its run.
    pub fn add(&mut self, call: u64, failed: bool) -> u32 {
        self.insert(call, FailureRun { end: call + 1, failures: failed.into(), span: None })
    }

    pub(crate) fn add_failure(&mut self, call: u64, sent: Instant) {
        self.insert(call, FailureRun { end: call + 1, failures: 1, span: Some((sent, sent)) });
    }

    fn insert(&mut self, call: u64, mut run: FailureRun) -> u32 {
        if call < self.floor {
            return 0;
        }
        let mut start = call;
        if let Some(next) = self.runs.remove(&run.end) {
            run = run.then(next);
        }
        if let Some((&earlier, before)) =
            self.runs.range(..call).next_back().filter(|(_, before)| before.end == call)
        {
            (start, run) = (earlier, before.then(run));
        }
        if self.runs.get(&self.longest).is_none_or(|longest| run.failures >= longest.failures) {
            self.longest = start;
        }
        self.runs.insert(start, run);
        if self.runs.len() > MAX_RUNS {
            self.runs.pop_first();
        }
        run.failures
    }

    /// Forgets the calls sent before `call`: a later one has succeeded, or the state has changed.
    pub fn forget_before(&mut self, call: u64) {
        self.floor = self.floor.max(call);
        while let Some(oldest) = self.runs.first_entry().filter(|run| *run.key() < call) {
            oldest.remove();
        }
    }

    /// Whether a success would change nothing.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The failures in the longest run, and when the first and last were sent. Where calls overlap,
    /// the latest run is short, since the ones just before it have yet to fail.
    pub(crate) fn longest(&self) -> (u32, Option<(Instant, Instant)>) {
        let run = self.runs.get(&self.longest).or(self.runs.values().next_back());
        run.map_or((0, None), |run| (run.failures, run.span))
    }

    /// The failures in the latest run.
    pub fn latest(&self) -> u32 {
        self.runs.last_key_value().map_or(0, |(_, run)| run.failures)
    }
}
