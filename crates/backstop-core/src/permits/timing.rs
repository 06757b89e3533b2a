//! How long calls hold their permits, and so how long a request will wait for one.

use std::time::Duration;

use tokio::time::Instant;

use super::Limit;

/// The means are taken over about this many calls.
const CALLS: u32 = 16;

/// A pace within this factor of the best counts as the best.
const NEARLY: f64 = 1.2;

/// All in seconds.
#[derive(Default)]
pub(super) struct Timing {
    calls: u32,
    /// The time between two permits being freed, when all are in use.
    spacing: f64,
    /// The least of late, and when the pace was last that good.
    best: Option<(f64, Instant)>,
    first_output: f64,
    deviation: f64,
    last_freed: Option<Instant>,
}

/// The pace at which permits are being freed.
#[derive(Clone, Copy)]
pub(super) struct Forecast {
    spacing: f64,
    best_spacing: f64,
    since_last: f64,
}

impl Timing {
    /// Notes a call that has held one of `among` permits.
    pub(super) fn add(&mut self, sent: Instant, waited: Duration, among: usize, now: Instant) {
        self.calls = (self.calls + 1).min(CALLS);
        let (weight, waited) = (1.0 / f64::from(self.calls), waited.as_secs_f64());
        self.spacing += weight * ((now - sent).as_secs_f64() / among as f64 - self.spacing);
        self.first_output += weight * (waited - self.first_output);
        self.deviation += weight * ((waited - self.first_output).abs() - self.deviation);
        self.last_freed = Some(now);
        let best = self.best.map_or(self.spacing, |(best, _)| best.min(self.spacing));
        if self.spacing <= best * NEARLY {
            self.best = Some((best, now));
        }
    }

    /// The time that most calls need for their first output.
    pub(super) fn answer_time(&self) -> Duration {
        seconds(self.first_output + self.deviation)
    }

    /// Forgets a good pace that was last seen longer ago than `time`.
    pub(super) fn forget_best(&mut self, time: Duration, now: Instant) {
        self.best.take_if(|&mut (_, at)| now - at > time);
    }

    /// A learned limit follows a server that may at any moment be as quick as it lately was.
    pub(super) fn forecast(&self, limit: Option<Limit>, now: Instant) -> Forecast {
        let best = self.best.filter(|_| matches!(limit, Some(Limit::Learned(_))));
        Forecast {
            spacing: self.spacing,
            best_spacing: best.map_or(self.spacing, |(best, _)| best),
            since_last: self.last_freed.map_or(0.0, |at| (now - at).as_secs_f64()),
        }
    }
}

impl Forecast {
    /// The likely wait behind this many others.
    pub(super) fn wait(self, ahead: usize) -> Duration {
        seconds(self.spacing * ahead as f64 + (self.spacing - self.since_last).max(0.0))
    }

    /// The shortest wait to hope for.
    pub(super) fn least_wait(self, ahead: usize) -> Duration {
        Self { spacing: self.best_spacing, ..self }.wait(ahead)
    }
}

fn seconds(count: f64) -> Duration {
    Duration::try_from_secs_f64(count).unwrap_or_default()
}
