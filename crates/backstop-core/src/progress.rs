use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use crate::Verdict;

/// A response extension in which the validator tells outer layers how a stream is doing.
///
/// Bytes alone cannot: a keep-alive is not output, and an answer can be whole before its body ends.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    outputs: AtomicU64,
    complete: AtomicBool,
    failure: OnceLock<Verdict>,
}

impl Progress {
    /// Notes real output, or a sign that the server is working on some.
    #[inline]
    pub fn advance(&self) {
        self.0.outputs.fetch_add(1, Relaxed);
    }

    /// Notes that the whole answer has come.
    pub fn set_complete(&self) {
        self.0.complete.store(true, Relaxed);
    }

    /// Notes that the answer goes on after all.
    pub fn set_incomplete(&self) {
        self.0.complete.store(false, Relaxed);
    }

    /// Notes that the answer has failed, even if the reader has yet to reach the failure.
    pub fn set_failure(&self, verdict: Verdict) {
        self.0.failure.get_or_init(|| verdict);
    }

    /// How often real output has come.
    #[inline]
    pub fn outputs(&self) -> u64 {
        self.0.outputs.load(Relaxed)
    }

    /// Whether the whole answer has come, with no failure.
    pub fn is_complete(&self) -> bool {
        self.0.complete.load(Relaxed) && self.failure().is_none()
    }

    /// The verdict on the answer, if it has failed.
    pub fn failure(&self) -> Option<Verdict> {
        self.0.failure.get().copied()
    }
}
