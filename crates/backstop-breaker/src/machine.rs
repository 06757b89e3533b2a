//! One circuit's rules. It is given the time, and keeps "open until" in the gate, where failover,
//! probes and operators can see and change it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use backstop_core::{Class, Error, ErrorKind, Gate, Reason, Verdict, state::FailureWindow, time};
use tokio::time::Instant;

use crate::{BreakerConfig, config::Pauses, runs::Runs};

/// Most outages are over within this, so trials come often and requests may wait for them.
const YOUNG: Duration = Duration::from_secs(10);
const YOUNG_PAUSE: Duration = Duration::from_millis(900);

/// With nowhere else to go, a trial is let through this often, unless the user has set the pauses.
const LAST_RESORT: Duration = Duration::from_secs(5);

/// A trial that has kept this many requests out no longer holds its slot, once it is old enough
/// that they were not one burst.
const PASSES: u32 = 50;
const MIN_TRIAL: Duration = Duration::from_millis(250);

/// This many trials that were answered, but proved nothing, count as one success. Otherwise callers
/// who never read a body to its end would keep the circuit half open for good.
const INCONCLUSIVE: u32 = 10;

/// When to ask again while a trial is running.
const TRIAL_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Success,
    /// It began well, and the caller left.
    Abandoned,
    /// A response that is no success and no fault of the endpoint's.
    Declined,
    /// Says nothing of the endpoint.
    Neutral,
    Failure,
    BadAccount,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CallId {
    pub(crate) number: u64,
    pub(crate) is_trial: bool,
}

#[derive(Debug)]
pub(crate) struct Machine {
    pub(crate) config: Arc<BreakerConfig>,
    gate: Gate,
    runs: Runs,
    /// Empty unless there is a `failure_rate`.
    window: FailureWindow,
    outage: Option<Outage>,
    /// The number of the first call since the state last changed.
    epoch: u64,
    pub(crate) failures: u64,
    pub(crate) refused: u64,
    pub(crate) openings: u64,
}

#[derive(Debug)]
struct Outage {
    reason: Reason,
    began: Instant,
    /// When it last opened or let a trial through.
    last_tried: Instant,
    pause: Duration,
    /// The trials that hold a slot, oldest first.
    trials: VecDeque<u64>,
    passes: u32,
    /// Counted in inconclusive trials.
    credit: u32,
}

impl Outage {
    fn new(reason: Reason, began: Instant, now: Instant, pause: Duration) -> Self {
        Self {
            reason,
            began,
            last_tried: now,
            pause,
            trials: VecDeque::new(),
            passes: 0,
            credit: 0,
        }
    }

    /// When a request with nowhere else to go may make a trial, in a pause that lasts `until`.
    fn last_resort_due(&self, until: Instant, config: &BreakerConfig) -> Instant {
        match config.pauses(self.reason).are_defaults {
            true => until.min(self.last_tried + LAST_RESORT),
            false => until,
        }
    }

    fn is_young(&self, now: Instant) -> bool {
        self.reason == Reason::CircuitOpen && now < self.began + YOUNG
    }
}

impl Machine {
    pub(crate) fn new(config: Arc<BreakerConfig>, gate: Gate) -> Self {
        Self {
            config,
            gate,
            runs: Runs::default(),
            window: FailureWindow::default(),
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

    /// Lets call `number` through, or refuses it. `is_new` is false for a request that has been
    /// turned away or has failed before.
    pub(crate) fn admit(
        &mut self,
        number: u64,
        is_new: bool,
        is_last_resort: bool,
        now: Instant,
    ) -> Result<CallId, Error> {
        let admission = self.decide(number, is_new, is_last_resort, now);
        self.refused += u64::from(admission.is_err());
        admission
    }

    fn decide(
        &mut self,
        number: u64,
        is_new: bool,
        is_last_resort: bool,
        now: Instant,
    ) -> Result<CallId, Error> {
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
        let due = if is_last_resort { outage.last_resort_due(until, &self.config) } else { until };
        if now < due {
            return Err(refusal(outage.is_young(now) || !outage.trials.is_empty(), due - now));
        }
        if now < until {
            self.gate.shut(outage.reason, now);
        }
        if outage.trials.len() >= self.config.trials as usize {
            let is_overtaken = outage.passes >= PASSES && now >= outage.last_tried + MIN_TRIAL;
            let patience = LAST_RESORT.max(self.config.pauses(Reason::CircuitOpen).first);
            let is_stuck = is_last_resort && now >= time::after(outage.last_tried, patience);
            if !is_overtaken && !is_stuck {
                outage.passes = outage.passes.saturating_add(is_new.into());
                return Err(refusal(true, TRIAL_WAIT));
            }
            outage.trials.pop_front();
        }
        outage.trials.push_back(number);
        (outage.last_tried, outage.passes) = (now, 0);
        tracing::debug!(endpoint = &**self.gate.name(), "letting a trial through");
        Ok(CallId { number, is_trial: true })
    }

    /// Whether no pause of its own would keep out a request that has nowhere else to go.
    pub(crate) fn takes_last_resort(&mut self, now: Instant) -> bool {
        let pause = self.follow_gate(now).zip(self.outage.as_ref());
        pause.is_none_or(|(until, outage)| outage.last_resort_due(until, &self.config) <= now)
    }

    /// Frees a trial's slot.
    pub(crate) fn release(&mut self, call: CallId) {
        if let Some(outage) = &mut self.outage {
            outage.trials.retain(|&trial| trial != call.number);
        }
    }

    /// `next` is the number of the next call.
    pub(crate) fn record(&mut self, call: CallId, outcome: Outcome, next: u64, now: Instant) {
        self.failures += u64::from(matches!(outcome, Outcome::Failure | Outcome::BadAccount));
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
            (Outcome::Neutral, Some(_)) => {}
            (Outcome::Success | Outcome::Abandoned | Outcome::Declined, Some(outage)) => {
                outage.credit += if outcome == Outcome::Success { INCONCLUSIVE } else { 1 };
                if outage.credit / INCONCLUSIVE >= self.config.success_threshold {
                    tracing::info!(endpoint = &**self.gate.name(), "the circuit closed");
                    self.reset(next);
                }
            }
            (Outcome::Success, None) => {
                self.runs.forget_before(call.number);
                self.note_rate(false);
            }
            // It stays a gap, so failures on either side of it are not in a row.
            (Outcome::Abandoned, None) => _ = self.note_rate(false),
            (Outcome::Failure | Outcome::Declined | Outcome::Neutral, None) => {
                let failed = outcome == Outcome::Failure;
                let in_a_row = self.runs.add(call.number, failed);
                if failed && self.note_rate(true) || in_a_row >= self.config.failure_threshold {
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

    fn open(&mut self, reason: Reason, next: u64, now: Instant) {
        let Pauses { first, most, are_defaults } = self.config.pauses(reason);
        let before = self.outage.take();
        let mut outage =
            Outage::new(reason, before.as_ref().map_or(now, |before| before.began), now, first);
        let most = if are_defaults && outage.is_young(now) { YOUNG_PAUSE } else { most };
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
