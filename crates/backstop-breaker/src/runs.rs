use std::collections::BTreeMap;

/// Past this many separate runs, the oldest is forgotten.
const MAX_RUNS: usize = 4096;

/// Runs of failures in the order that calls were sent.
///
/// Counted by completion, the successes of old long calls would break a run, and fast failures
/// among slow successes would make one. Here a call that is pending is a gap between runs, and a
/// neutral one joins its neighbours.
#[derive(Debug, Default)]
pub(crate) struct Runs {
    /// By the number of their first call.
    runs: BTreeMap<u64, FailureRun>,
    /// Calls sent before the one of this number no longer matter.
    floor: u64,
}

#[derive(Clone, Copy, Debug)]
struct FailureRun {
    end: u64,
    failures: u32,
}

impl Runs {
    /// Records a failed or neutral call, and returns the failures in its run.
    pub(crate) fn add(&mut self, call: u64, failed: bool) -> u32 {
        if call < self.floor {
            return 0;
        }
        let (mut start, mut run) = (call, FailureRun { end: call + 1, failures: failed.into() });
        if let Some(next) = self.runs.remove(&run.end) {
            run =
                FailureRun { end: next.end, failures: run.failures.saturating_add(next.failures) };
        }
        if let Some((&earlier, before)) =
            self.runs.range(..call).next_back().filter(|(_, before)| before.end == call)
        {
            (start, run.failures) = (earlier, run.failures.saturating_add(before.failures));
        }
        self.runs.insert(start, run);
        if self.runs.len() > MAX_RUNS {
            self.runs.pop_first();
        }
        run.failures
    }

    /// Forgets the calls sent before `call`: a later one has succeeded, or the state has changed.
    pub(crate) fn forget_before(&mut self, call: u64) {
        self.floor = self.floor.max(call);
        while let Some(oldest) = self.runs.first_entry().filter(|run| *run.key() < call) {
            oldest.remove();
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The failures in the latest run.
    pub(crate) fn latest(&self) -> u32 {
        self.runs.last_key_value().map_or(0, |(_, run)| run.failures)
    }
}
