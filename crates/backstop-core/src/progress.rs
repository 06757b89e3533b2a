use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

/// A response extension in which the validator tells outer layers how a stream is doing.
///
/// Bytes alone cannot: a keep-alive is not output, and an answer can be whole before its body ends.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    outputs: AtomicU64,
    complete: AtomicBool,
    broken: AtomicBool,
}

impl Progress {
    /// Notes real output.
    #[inline]
    pub fn advance(&self) {
        self.0.outputs.fetch_add(1, Relaxed);
    }

    /// Notes that the whole answer has come.
    pub fn set_complete(&self) {
        self.0.complete.store(true, Relaxed);
    }

    /// Notes that the answer has failed, even if the reader has yet to reach the failure.
    pub fn set_broken(&self) {
        self.0.broken.store(true, Relaxed);
    }

    /// How often real output has come.
    #[inline]
    pub fn outputs(&self) -> u64 {
        self.0.outputs.load(Relaxed)
    }

    /// Whether the whole answer has come, with no failure.
    pub fn is_complete(&self) -> bool {
        self.0.complete.load(Relaxed) && !self.is_broken()
    }

    /// Whether the answer has failed.
    pub fn is_broken(&self) -> bool {
        self.0.broken.load(Relaxed)
    }
}
