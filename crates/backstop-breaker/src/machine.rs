//! One circuit's rules. It is given the time, and keeps "open until" in the gate, where failover,
//! probes and operators can see and change it.

use std::{mem, sync::Arc, time::Duration};

use backstop_core::{
    Class, Error, ErrorKind, Gate, Reason, Verdict,
    state::{FailureRuns, FailureWindow},
    time,
};
use tokio::time::Instant;

use crate::{
    BreakerConfig,
    call::{Applicant, CallId, Outcome},
    config::Pauses,
    outage::{LAST_RESORT, Outage, YOUNG, YOUNG_PAUSE},
};

/// Where there is evidence, a request with nowhere else to go waits this long for a trial to succeed
/// even in an old outage. That is longer than the SDKs' own retries would have gone on.
const HOLD: Duration = Duration::from_secs(3);

/// Once an outage has lasted this long, that wait would save under one request in a hundred.
const HOPELESS: Duration = Duration::from_secs(300);

/// A request that has failed before, or whose partition has had its turn, leaves a trial to
/// another for this long.
const COURTESY: Duration = Duration::from_millis(250);

/// A trial that has kept this many requests out no longer holds its slot, once it is old enough
/// that they were not one burst.
const PASSES: u32 = 50;
const MIN_TRIAL: Duration = Duration::from_millis(250);

/// This many trials that were answered, but proved nothing, count as one success. Otherwise callers
/// who never read a body to its end would keep the circuit half open for good.
const INCONCLUSIVE: u32 = 10;

/// Of the requests that go through because they cannot wait, this many are followed as trials.
const MAX_FOLLOWED: usize = 16;

/// When to ask again while a trial is running.
const TRIAL_WAIT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Machine {
    pub(crate) config: Arc<BreakerConfig>,
    gate: Gate,
    runs: FailureRuns,
    /// Whether the latest failure was known to concern the whole endpoint.
    is_run_conclusive: bool,
    /// Empty unless there is a `failure_rate`.
    window: FailureWindow,
    outage: Option<Outage>,
    /// The number of the first call since the state last changed.
    epoch: u64,
    pub(crate) failures: u64,
    pub(crate) refused: u64,
    pub(crate) openings: u64,
}

impl Machine {
    pub(crate) fn new(config: Arc<BreakerConfig>, gate: Gate) -> Self {
        Self {
            config,
            gate,
            runs: FailureRuns::default(),
            window: FailureWindow::default(),
            is_run_conclusive: true,
            outage: None,
            epoch: 0,
            failures: 0,
            refused: 0,
            openings: 0,
        }
    }

    /// Takes new settings, and keeps the counts that still mean the same under them.
    pub(crate) fn configure(&mut self, config: Arc<BreakerConfig>) {
        if config.rate_window != self.config.rate_window {
            self.forget_rate();
        }
        self.config = config;
    }

    /// Whether a success could change anything.
    pub(crate) fn needs_successes(&self) -> bool {
        !self.runs.is_empty() || self.config.failure_rate.is_some()
    }

    pub(crate) fn failures_in_a_row(&self) -> u32 {
        self.runs.latest()
    }

    /// Lets call `number` through, or refuses it.
    pub(crate) fn admit(
        &mut self,
        number: u64,
        applicant: Applicant,
        now: Instant,
    ) -> Result<CallId, Error> {
        if let Some(evidence) = applicant.evidence {
            self.credit_lasting_trials(evidence.proof_time, number, now);
        }
        let admission = self.decide(number, applicant, now);
        self.refused += u64::from(admission.is_err());
        admission
    }

    /// Nobody waits for a long answer to end: a trial that outlives the failures is a success.
    fn credit_lasting_trials(&mut self, proof_time: Duration, next: u64, now: Instant) {
        while let Some(&(number, sent)) =
            self.outage.as_ref().and_then(|outage| outage.trials.front())
            && now - sent >= proof_time
        {
            self.record(CallId { number, is_trial: true }, Outcome::Success, next, now);
        }
    }

    fn decide(&mut self, number: u64, applicant: Applicant, now: Instant) -> Result<CallId, Error> {
        let Applicant { is_new, is_last_resort, evidence } = applicant;
        for (reason, kind) in
            [(Reason::Drained, ErrorKind::NoEndpoint), (Reason::ForcedOpen, ErrorKind::CircuitOpen)]
        {
            if self.gate.shut_until(reason).is_some() {
                return Err(Error::new(kind, Class::Unsuitable));
            }
        }
        let until = self.follow_gate(now);
        let (Some(until), Some(outage)) = (until, &mut self.outage) else {
            return Ok(CallId { number, is_trial: false });
        };
        let pauses = self.config.pauses(outage.reason);
        let is_eager =
            pauses.are_defaults && outage.reason == Reason::CircuitOpen && is_last_resort;
        let eager = evidence.filter(|_| is_eager);
        outage.last_needed = eager.map(|_| now).or(outage.last_needed);
        let cannot_wait = eager.is_some_and(|eager| {
            !eager.has_failed && (eager.distrusts_trials || eager.is_pressed())
        });
        if cannot_wait || evidence.is_some_and(|evidence| evidence.is_spared) {
            if cannot_wait && outage.trials.len() < MAX_FOLLOWED {
                outage.trials.push_back((number, now));
            }
            return Ok(CallId { number, is_trial: true });
        }
        let due = match is_last_resort {
            true => outage.last_resort_due(until, &self.config, evidence.is_some()),
            false => until,
        };
        let yields = evidence
            .is_some_and(|asker| outage.turns.must_yield(asker.partition) || asker.has_failed);
        let due = if yields { due + COURTESY } else { due };
        if now < due {
            let is_held = eager
                .and_then(|eager| eager.arrived)
                .is_some_and(|arrived| now < arrived + HOLD && now < outage.began + HOPELESS);
            let is_worth_waiting = is_held || outage.is_young(now) || !outage.trials.is_empty();
            // Other calls may close the circuit at any moment, so it waits for as long as it can.
            let wait = match is_worth_waiting && eager.is_some_and(|eager| eager.is_pressed()) {
                true => TRIAL_WAIT.min(due - now),
                false => due - now,
            };
            return Err(refusal(is_worth_waiting, wait));
        }
        if now < until {
            self.gate.shut(outage.reason, now);
        }
        if outage.trials.len() >= self.config.trials as usize {
            let is_overtaken = outage.passes >= PASSES && now >= outage.last_tried + MIN_TRIAL;
            let patience = if eager.is_some() {
                YOUNG_PAUSE
            } else {
                LAST_RESORT.max(self.config.pauses(Reason::CircuitOpen).first)
            };
            let is_stuck = is_last_resort && now >= time::after(outage.last_tried, patience);
            if !is_overtaken && !is_stuck {
                outage.passes = outage.passes.saturating_add(is_new.into());
                return Err(refusal(true, TRIAL_WAIT));
            }
            outage.trials.pop_front();
        }
        outage.trials.push_back((number, now));
        (outage.last_tried, outage.passes) = (now, 0);
        evidence.into_iter().for_each(|asker| outage.turns.take(asker.partition));
        tracing::debug!(endpoint = &**self.gate.name(), "letting a trial through");
        Ok(CallId { number, is_trial: true })
    }

    /// Whether no pause of its own would keep out a request that has nowhere else to go.
    pub(crate) fn takes_last_resort(&mut self, now: Instant) -> bool {
        let pause = self.follow_gate(now).zip(self.outage.as_ref());
        pause.is_none_or(|(until, outage)| {
            outage.last_resort_due(until, &self.config, self.gate.evidence().is_gathered()) <= now
        })
    }

    /// Frees a trial's slot.
    pub(crate) fn release(&mut self, call: CallId) {
        if let Some(outage) = &mut self.outage {
            outage.trials.retain(|&(trial, _)| trial != call.number);
        }
    }

    /// `next` is the number of the next call.
    pub(crate) fn record(&mut self, call: CallId, outcome: Outcome, next: u64, now: Instant) {
        self.failures += u64::from(matches!(
            outcome,
            Outcome::Failure | Outcome::Inconclusive | Outcome::BadAccount
        ));
        self.follow_gate(now);
        self.release(call);
        if call.number < self.epoch
            || call.is_trial != self.outage.is_some()
            || !self.config.enabled
        {
            return;
        }
        match (outcome, &mut self.outage) {
            (Outcome::BadAccount, _) => self.open(Reason::Parked, next, now),
            (Outcome::Failure, Some(_)) => self.open(Reason::CircuitOpen, next, now),
            // The other trials may yet close the circuit.
            (Outcome::Inconclusive, Some(outage)) => {
                let (epoch, credit, trials) = (self.epoch, outage.credit, outage.trials.clone());
                self.open(Reason::CircuitOpen, next, now);
                self.epoch = epoch;
                if let Some(outage) = &mut self.outage {
                    (outage.credit, outage.trials) = (credit, trials);
                }
            }
            (Outcome::Neutral, Some(_)) => {}
            (Outcome::Success | Outcome::Abandoned | Outcome::Declined, Some(outage)) => {
                outage.credit += if outcome == Outcome::Success { INCONCLUSIVE } else { 1 };
                if outage.credit / INCONCLUSIVE >= self.config.success_threshold {
                    tracing::info!(endpoint = &**self.gate.name(), "the circuit closed");
                    self.reset(next);
                } else if self.gate.evidence().is_gathered() && outcome != Outcome::Declined {
                    // It may have gone through during a pause, which has no point now.
                    self.gate.shut(outage.reason, now);
                }
            }
            (Outcome::Success, None) => {
                self.runs.forget_before(call.number);
                self.note_rate(false);
            }
            // It stays a gap, so failures on either side of it are not in a row.
            (Outcome::Abandoned, None) => _ = self.note_rate(false),
            (
                Outcome::Failure | Outcome::Inconclusive | Outcome::Declined | Outcome::Neutral,
                None,
            ) => {
                let failed = matches!(outcome, Outcome::Failure | Outcome::Inconclusive);
                let in_a_row = self.runs.add(call.number, failed);
                if failed {
                    self.is_run_conclusive = outcome == Outcome::Failure;
                }
                if failed && self.note_rate(true)
                    || self.is_run_conclusive && in_a_row >= self.config.failure_threshold
                {
                    self.open(Reason::CircuitOpen, next, now);
                }
            }
        }
    }

    pub(crate) fn reset(&mut self, next: u64) {
        self.begin_epoch(next);
        self.outage = None;
        self.gate.recover();
    }

    /// Returns whether the failure rate is reached.
    fn note_rate(&mut self, failed: bool) -> bool {
        let Some(rate) = self.config.failure_rate else { return false };
        self.window.add(failed, self.config.rate_window as usize);
        self.window.failures() as f64 / f64::from(self.config.rate_window) >= rate
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.outage.is_none()
    }

    pub(crate) fn open(&mut self, reason: Reason, next: u64, now: Instant) {
        let Pauses { first, most, are_defaults } = self.config.pauses(reason);
        let mut before = self.outage.take();
        let mut outage =
            Outage::new(reason, before.as_ref().map_or(now, |before| before.began), now, first);
        outage.last_needed = before.as_ref().and_then(|before| before.last_needed);
        outage.turns =
            before.as_mut().map(|before| mem::take(&mut before.turns)).unwrap_or_default();
        let is_needed =
            reason == Reason::CircuitOpen && outage.last_needed.is_some_and(|at| now < at + YOUNG);
        let most =
            if are_defaults && (is_needed || outage.is_young(now)) { YOUNG_PAUSE } else { most };
        if let Some(before) = before.as_ref().filter(|before| before.reason == reason) {
            outage.pause = time::doubled(before.pause, 1, most).max(first);
        }
        let endpoint = &**self.gate.name();
        tracing::warn!(endpoint, pause = ?outage.pause, "the circuit opened: {reason}");
        self.gate.shut(reason, time::after(now, outage.pause));
        if let Some(before) = before.filter(|before| before.reason != reason) {
            self.gate.lift(before.reason);
        }
        self.openings += 1;
        self.outage = Some(outage);
        self.begin_epoch(next);
    }

    fn begin_epoch(&mut self, next: u64) {
        self.epoch = next;
        self.runs.forget_before(next);
        self.forget_rate();
    }

    fn forget_rate(&mut self) {
        self.window = FailureWindow::default();
    }

    /// Takes over what others have written to the gate, and returns when the next trial is due.
    fn follow_gate(&mut self, now: Instant) -> Option<Instant> {
        let holds = [Reason::Parked, Reason::CircuitOpen]
            .map(|reason| Some((reason, self.gate.shut_until(reason)?)));
        let Some((reason, until)) = holds.into_iter().flatten().next() else {
            self.outage = None;
            return None;
        };
        if self.outage.as_ref().is_none_or(|outage| outage.reason != reason) {
            self.outage = Some(Outage::new(reason, now, now, until.saturating_duration_since(now)));
        }
        Some(until)
    }
}

/// Retry and failover wait out a refusal that is throttled, and give up on one that is not.
fn refusal(is_worth_waiting: bool, wait: Duration) -> Error {
    let class = if is_worth_waiting { Class::Throttled } else { Class::Unsuitable };
    Error::new(ErrorKind::CircuitOpen, Verdict::new(class).with_wait(Some(wait)))
}
