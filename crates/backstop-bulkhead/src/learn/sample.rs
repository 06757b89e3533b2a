//! The calls that are followed, and what each has shown so far.

use backstop_core::evidence::Workload;
use tokio::time::Instant;

use super::usual::Usual;

/// How the wait for a call's first output ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Answered,
    TimedOut,
    GivenUp,
    /// In a way that says nothing of how long an answer takes.
    Failed,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    /// Its place among all calls, followed or not.
    pub(super) number: u64,
    pub(super) workload: Workload,
    /// The calls that were under way when it was sent, itself included.
    pub(super) in_flight: f64,
    pub(super) sent: Instant,
    pub(super) ended: Option<(Ending, f64)>,
    /// Whether it is part of the usual.
    pub(super) is_learned: bool,
}

/// A sample, compared with the usual.
#[derive(Clone, Copy)]
pub(super) struct Point {
    pub(super) sample: Sample,
    /// The logarithm of the calls under way.
    pub(super) load: f64,
    /// For a call that has had no answer, this is the least that it can be.
    pub(super) slowness: f64,
}

impl Sample {
    /// How long its answer took, if it has had one.
    pub(super) fn answered(&self) -> Option<f64> {
        self.ended.filter(|&(ending, _)| ending == Ending::Answered).map(|(_, waited)| waited)
    }

    pub(super) fn point(&self, usual: &mut Usual, now: Instant) -> Option<Point> {
        let waited = self.ended.map_or((now - self.sent).as_secs_f64(), |(_, waited)| waited);
        let slowness = usual.slowness(self.workload, waited)?;
        Some(Point { sample: *self, load: self.in_flight.ln(), slowness })
    }

    pub(super) fn learn(&mut self, usual: &mut Usual) {
        if let Some(waited) = self.answered().filter(|_| !self.is_learned) {
            usual.add(self.workload, waited);
            self.is_learned = true;
        }
    }
}

impl Point {
    pub(super) fn is_answered(&self) -> bool {
        self.sample.answered().is_some()
    }

    pub(super) fn has_timed_out(&self) -> bool {
        matches!(self.sample.ended, Some((Ending::TimedOut, _)))
    }

    /// The calls that the server would have to work on at once to be as slow as this.
    pub(super) fn capacity(&self) -> f64 {
        (self.load - self.slowness).exp()
    }
}

pub(super) fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    (count > 0.0).then(|| sum / count)
}
