//! One endpoint's permits and what has been learned of it, shared between threads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use backstop_core::{
    Gate,
    permits::{Limit, Permits, QueueLimits},
    sync::Mutex,
};

use crate::{BulkheadConfig, learn::Learner};

pub(crate) struct Limiter {
    pub(crate) gate: Gate,
    pub(crate) permits: Permits,
    /// `None` under a fixed limit. It is locked before the permits, if both are.
    learner: Mutex<Option<Learner>>,
    is_shown: AtomicBool,
}

impl Limiter {
    pub(crate) fn new(config: &BulkheadConfig, gate: Gate) -> Self {
        let (permits, learner, is_shown) = Default::default();
        let limiter = Self { gate, permits, learner, is_shown };
        limiter.configure(config);
        if limiter.gate.permits().is_none() {
            limiter.show_in_gate();
        }
        limiter
    }

    /// Takes another bulkhead's place in the gate. That waits for the first call, since a layer
    /// may be built and never used.
    #[inline]
    pub(crate) fn show_in_gate(&self) {
        if !self.is_shown.load(Relaxed) {
            self.is_shown.store(true, Relaxed);
            self.gate.set_permits(self.permits.clone());
        }
    }

    pub(crate) fn configure(&self, config: &BulkheadConfig) {
        let &BulkheadConfig { enabled, max_in_flight, max_wait: wait, .. } = config;
        let (requests, bytes) = (config.max_queued, config.max_queued_bytes);
        self.permits.set_queue_limits(QueueLimits { requests, bytes, wait });
        let mut learner = self.learner.lock();
        let learns = enabled && max_in_flight.is_none();
        if !learns && learner.is_some() {
            self.gate.evidence().end_queue();
        }
        *learner = learns.then(|| learner.take().unwrap_or_default());
        self.permits.set_limit(match &*learner {
            Some(learner) => learner.limit().map(Limit::Learned),
            None => max_in_flight.filter(|_| enabled).map(Limit::Fixed),
        });
    }

    /// Tells the learner something, if there is one, and puts its limit in force.
    #[inline]
    pub(crate) fn learn<T>(&self, tell: impl FnOnce(&mut Learner) -> T) -> Option<T> {
        let mut learner = self.learner.lock();
        let learner = learner.as_mut()?;
        let before = learner.limit();
        let result = tell(learner);
        if learner.limit() != before {
            self.apply(before, learner.limit());
        }
        Some(result)
    }

    #[cold]
    fn apply(&self, before: Option<usize>, limit: Option<usize>) {
        let endpoint = &**self.gate.name();
        match (before, limit) {
            (None, _) => {
                tracing::info!(endpoint, limit, "calls are queueing, so they are now limited");
                self.gate.evidence().excuse_queue();
            }
            (_, None) => {
                tracing::info!(endpoint, "calls are no longer limited");
                self.gate.evidence().end_queue();
            }
            _ => tracing::debug!(endpoint, limit, "the limit has changed"),
        }
        self.permits.set_limit(limit.map(Limit::Learned));
    }
}
