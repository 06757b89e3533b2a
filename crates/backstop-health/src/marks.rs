use std::collections::VecDeque;

/// The latest calls, each marked good or bad.
#[derive(Debug, Default)]
pub(crate) struct Marks {
    marks: VecDeque<bool>,
    bad: usize,
}

impl Marks {
    /// Adds a mark, and keeps the last `window`.
    pub(crate) fn add(&mut self, is_bad: bool, window: usize) {
        self.marks.push_back(is_bad);
        self.bad += usize::from(is_bad);
        while self.marks.len() > window {
            self.bad -= usize::from(self.marks.pop_front() == Some(true));
        }
    }

    pub(crate) fn bad(&self) -> usize {
        self.bad
    }

    pub(crate) fn len(&self) -> usize {
        self.marks.len()
    }

    pub(crate) fn bad_share(&self) -> Option<f64> {
        (!self.marks.is_empty()).then(|| self.bad as f64 / self.marks.len() as f64)
    }
}
