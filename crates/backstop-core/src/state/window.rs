use std::collections::VecDeque;

/// Which of the latest calls failed.
#[derive(Debug, Default)]
pub struct FailureWindow {
    calls: VecDeque<bool>,
    failures: usize,
}

impl FailureWindow {
    /// Adds a call, and keeps the last `size`.
    pub fn add(&mut self, has_failed: bool, size: usize) {
        self.calls.push_back(has_failed);
        self.failures += usize::from(has_failed);
        while self.calls.len() > size {
            self.failures -= usize::from(self.calls.pop_front() == Some(true));
        }
    }

    /// Takes out the latest call that has not failed, if there is one.
    pub fn retract_success(&mut self) {
        if let Some(latest) = self.calls.iter().rposition(|has_failed| !has_failed) {
            self.calls.remove(latest);
        }
    }

    /// How many calls it holds.
    pub fn calls(&self) -> usize {
        self.calls.len()
    }

    /// How many of them failed.
    pub fn failures(&self) -> usize {
        self.failures
    }

    /// The share of them that failed, if there are any.
    pub fn failure_rate(&self) -> Option<f64> {
        (!self.calls.is_empty()).then(|| self.failures as f64 / self.calls.len() as f64)
    }
}
