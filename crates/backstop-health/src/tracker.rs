//! One endpoint's statistics and probes. What its calls mean is for the evidence in its gate.

use std::time::Duration;

use backstop_core::{
    Doubt, Gate,
    evidence::{EvidenceConfig, Totals},
};
use tokio::time::Instant;

use crate::{HealthConfig, ProbeResult};

/// The weight of a new sample in the moving average.
const SMOOTHING: f64 = 0.1;

/// One failed probe may be a hiccup.
const PROBES_IN_A_ROW: u32 = 2;

/// Totals since the record was made.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) requests: u64,
    pub(crate) successes: u64,
    pub(crate) errors: u64,
    pub(crate) throttled: u64,
    /// The calls that are a success so far or count as a fault. Fewer may be so now than earlier.
    pub(crate) judged: i64,
    /// The errors that count against the endpoint.
    pub(crate) faults: u64,
    pub(crate) recoveries: u64,
}

impl Counts {
    pub(crate) fn with_evidence(self, totals: Totals, recoveries: u64) -> Self {
        let judged = totals.sent.saturating_sub(totals.unjudged).cast_signed();
        Self { judged, faults: totals.faults, recoveries, ..self }
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            requests: self.requests - earlier.requests,
            successes: self.successes - earlier.successes,
            errors: self.errors - earlier.errors,
            throttled: self.throttled - earlier.throttled,
            judged: self.judged - earlier.judged,
            faults: self.faults - earlier.faults,
            recoveries: self.recoveries - earlier.recoveries,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Tracker {
    pub(crate) config: HealthConfig,
    gate: Gate,
    pub(crate) counts: Counts,
    pub(crate) in_flight: usize,
    pub(crate) last_success: Option<Instant>,
    pub(crate) last_error: Option<(Box<str>, Instant)>,
    pub(crate) latency: Option<Duration>,
    pub(crate) last_probe: Option<ProbeResult>,
    failed_probes: u32,
}

impl Tracker {
    pub(crate) fn new(config: HealthConfig, gate: Gate) -> Self {
        let mut tracker = Self {
            config: HealthConfig::default(),
            gate,
            counts: Counts::default(),
            in_flight: 0,
            last_success: None,
            last_error: None,
            latency: None,
            last_probe: None,
            failed_probes: 0,
        };
        tracker.configure(config);
        tracker
    }

    pub(crate) fn configure(&mut self, config: HealthConfig) {
        let HealthConfig { overdue_factor, min_overdue, degrade: steers, .. } = config;
        self.gate.evidence().start(EvidenceConfig { overdue_factor, min_overdue, steers });
        self.config = config;
    }

    pub(crate) fn begin(&mut self) {
        self.counts.requests += 1;
        self.in_flight += 1;
    }

    pub(crate) fn failed(&mut self, words: Box<str>, now: Instant) {
        self.counts.errors += 1;
        self.last_error = Some((words, now));
    }

    /// `latency` is the time to first output.
    pub(crate) fn succeeded(&mut self, latency: Duration, now: Instant) {
        self.counts.successes += 1;
        self.last_success = Some(now);
        self.latency =
            Some(self.latency.map_or(latency, |mean| {
                mean.mul_f64(1.0 - SMOOTHING) + latency.mul_f64(SMOOTHING)
            }));
        if std::mem::take(&mut self.failed_probes) >= PROBES_IN_A_ROW {
            self.gate.trust(Doubt::Probes);
        }
    }

    pub(crate) fn probed(&mut self, result: ProbeResult) {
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
        if (before, result) == (Some(ProbeResult::Failed), ProbeResult::Passed) {
            self.gate.offer_trial();
        }
    }
}
