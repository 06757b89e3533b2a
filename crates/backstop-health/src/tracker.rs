//! One endpoint's record, and the rules that degrade it. They are given the time.

use std::time::Duration;

use backstop_core::{CallKind, Doubt, Gate, state::FailureWindow};
use tokio::time::Instant;

use crate::{HealthConfig, ProbeResult, latency::Latencies};

/// The degrading window is as long as there are calls in flight, within these bounds, so that it
/// spans about one call's duration at any rate.
const MIN_WINDOW: usize = 20;
const MAX_WINDOW: usize = 65_536;

/// The calls that the reported success rate is taken over.
const RECENT: usize = 100;

/// The weight of a new sample in the moving average.
const SMOOTHING: f64 = 0.1;

/// How often a monitor reads the counts.
pub(crate) const PERIOD: Duration = Duration::from_secs(1);

/// One failed probe may be a hiccup.
const PROBES_IN_A_ROW: u32 = 2;

/// Totals since the record was made.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) requests: u64,
    pub(crate) successes: u64,
    pub(crate) errors: u64,
    /// Errors, with each request counted once however often it was resent.
    pub(crate) faults: u64,
    pub(crate) throttled: u64,
    pub(crate) overdue: u64,
    /// The longest run of failures of late, kept so that a monitor sees one that is already over.
    pub(crate) peak_run: Option<(u32, Instant)>,
}

impl Counts {
    pub(crate) fn note_fault(&mut self, run: u32, now: Instant) {
        self.faults += 1;
        if self.peak_run.is_none_or(|(peak, at)| run >= peak || now > at + PERIOD) {
            self.peak_run = Some((run, now));
        }
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            requests: self.requests - earlier.requests,
            successes: self.successes - earlier.successes,
            errors: self.errors - earlier.errors,
            faults: self.faults - earlier.faults,
            throttled: self.throttled - earlier.throttled,
            overdue: self.overdue - earlier.overdue,
            peak_run: self.peak_run.filter(|_| self.faults > earlier.faults),
        }
    }
}

/// What the tracker needs to know of a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) kind: CallKind,
    pub(crate) started: Instant,
    /// How often the endpoint had recovered when it was sent. Older calls are not marked.
    recoveries: u64,
    sent_while_degraded: bool,
    /// Each call is marked once, and a request once however often it is resent.
    is_marked: bool,
    is_repeat: bool,
    pub(crate) is_overdue: bool,
}

#[derive(Debug)]
pub(crate) struct Tracker {
    pub(crate) config: HealthConfig,
    gate: Gate,
    pub(crate) counts: Counts,
    pub(crate) in_flight: usize,
    pub(crate) consecutive_failures: u32,
    pub(crate) last_success: Option<Instant>,
    pub(crate) last_error: Option<(Box<str>, Instant)>,
    pub(crate) latency: Option<Duration>,
    pub(crate) recent: FailureWindow,
    pub(crate) last_probe: Option<ProbeResult>,
    failed_probes: u32,
    window: FailureWindow,
    latencies: [Latencies; CallKind::COUNT],
    is_degraded: bool,
    recoveries: u64,
}

impl Tracker {
    pub(crate) fn new(config: HealthConfig, gate: Gate) -> Self {
        Self {
            config,
            recoveries: gate.recoveries(),
            gate,
            counts: Counts::default(),
            in_flight: 0,
            consecutive_failures: 0,
            last_success: None,
            last_error: None,
            latency: None,
            recent: FailureWindow::default(),
            last_probe: None,
            failed_probes: 0,
            window: FailureWindow::default(),
            latencies: Default::default(),
            is_degraded: false,
        }
    }

    pub(crate) fn begin(&mut self, kind: CallKind, is_repeat: bool, now: Instant) -> Call {
        self.follow_gate();
        self.counts.requests += 1;
        self.in_flight += 1;
        let (recoveries, sent_while_degraded) = (self.recoveries, self.is_degraded);
        Call {
            kind,
            started: now,
            recoveries,
            sent_while_degraded,
            is_marked: is_repeat,
            is_repeat,
            is_overdue: false,
        }
    }

    pub(crate) fn overdue(&mut self, call: &mut Call, now: Instant) {
        call.is_overdue = true;
        self.counts.overdue += 1;
        self.mark(call, true, now);
    }

    /// Notes a call that is over, whatever came of it.
    pub(crate) fn leave(&mut self) {
        self.in_flight -= 1;
    }

    pub(crate) fn failed(&mut self, call: &mut Call, now: Instant) {
        self.counts.errors += 1;
        if !call.is_repeat {
            self.consecutive_failures = self.consecutive_failures.saturating_add(1);
            self.counts.note_fault(self.consecutive_failures, now);
            self.recent.add(true, RECENT);
        }
        self.mark(call, true, now);
    }

    /// `latency` is the time to first output.
    pub(crate) fn succeeded(&mut self, call: &mut Call, latency: Duration, now: Instant) {
        self.consecutive_failures = 0;
        self.counts.successes += 1;
        self.last_success = Some(now);
        self.recent.add(false, RECENT);
        self.latency =
            Some(self.latency.map_or(latency, |mean| {
                mean.mul_f64(1.0 - SMOOTHING) + latency.mul_f64(SMOOTHING)
            }));
        if std::mem::take(&mut self.failed_probes) >= PROBES_IN_A_ROW {
            self.gate.trust(Doubt::Probes);
        }
        if self.is_degraded {
            self.gate.note_answer(now);
        }
        self.learn(call, latency);
        self.mark(call, false, now);
    }

    pub(crate) fn probed(&mut self, result: ProbeResult, now: Instant) {
        let before = self.last_probe.replace(result);
        if result == ProbeResult::Failed {
            self.failed_probes = self.failed_probes.saturating_add(1);
            if self.failed_probes >= PROBES_IN_A_ROW {
                self.gate.doubt(Doubt::Probes, 1.0, None);
            }
            return;
        }
        self.failed_probes = 0;
        self.gate.trust(Doubt::Probes);
        self.gate.note_answer(now);
        if (before, result) == (Some(ProbeResult::Failed), ProbeResult::Passed) {
            self.gate.offer_trial();
        }
    }

    /// Forgets the window once a breaker or an operator has declared the endpoint well.
    pub(crate) fn follow_gate(&mut self) {
        let recoveries = self.gate.recoveries();
        if recoveries != self.recoveries {
            (self.recoveries, self.consecutive_failures, self.failed_probes) = (recoveries, 0, 0);
            self.window = FailureWindow::default();
            self.trust();
        }
    }

    fn learn(&mut self, call: &Call, latency: Duration) {
        let latencies = &mut self.latencies[call.kind as usize];
        let is_new = !latencies.is_known();
        let p95 = match (call.is_overdue && self.is_degraded && !is_new, call.sent_while_degraded) {
            (false, _) => latencies.add(latency),
            (true, true) => latencies.add_later(latency),
            (true, false) => None,
        };
        let patience = |usual: Duration| {
            let scaled =
                Duration::try_from_secs_f64(usual.as_secs_f64() * self.config.overdue_factor);
            scaled.unwrap_or(Duration::MAX).max(self.config.min_overdue)
        };
        match (p95, self.gate.patience(call.kind)) {
            (Some(p95), _) => self.gate.set_patience(call.kind, patience(p95)),
            // A patience borrowed from a faster endpoint must make room for this one's pace.
            (None, Some(borrowed)) if is_new => {
                self.gate.set_patience(call.kind, borrowed.max(patience(latency)))
            }
            (None, _) => {}
        }
    }

    fn mark(&mut self, call: &mut Call, is_bad: bool, now: Instant) {
        self.follow_gate();
        if std::mem::replace(&mut call.is_marked, true) || call.recoveries != self.recoveries {
            return;
        }
        self.window.add(is_bad, self.in_flight.clamp(MIN_WINDOW, MAX_WINDOW));
        // Three plus a tenth is out of reach for an endpoint with a few percent of bad calls.
        let limit = 3 + self.window.calls().max(MIN_WINDOW) / 10;
        if self.window.failures() >= limit && !self.is_degraded && self.config.degrade {
            tracing::warn!(endpoint = &**self.gate.name(), "degraded: {}", Doubt::Calls);
            self.is_degraded = true;
        } else if self.window.failures() <= limit / 2 {
            self.trust();
        }
        if self.is_degraded {
            // Being overdue by another endpoint's standard is weaker evidence.
            let is_borrowed = call.is_overdue && !self.latencies[call.kind as usize].is_known();
            let severity = self.window.failure_rate().unwrap_or_default()
                * if is_borrowed { 0.5 } else { 1.0 };
            self.gate.doubt(Doubt::Calls, severity as f32, None);
            if is_bad {
                self.gate.note_bad_call(now);
            }
        }
    }

    fn trust(&mut self) {
        if std::mem::take(&mut self.is_degraded) {
            tracing::info!(endpoint = &**self.gate.name(), "no longer degraded");
            self.latencies.iter_mut().for_each(Latencies::discard_set_aside);
            self.gate.trust(Doubt::Calls);
        }
    }
}
