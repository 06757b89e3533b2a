//! Whether to send a request again, and after how long.

use std::time::Duration;

use backstop_core::{
    Budget, Class, Stop, Verdict,
    attempts::{AttemptReport, DEFAULT_ATTEMPTS},
    sync::Mutex,
    time,
};
use http::StatusCode;
use tokio::time::Instant;

use crate::{RetryConfig, free::FreeRetries};

/// A stated wait grows by up to a tenth, and at most this, so that waiters do not return together.
const MAX_SPREAD: Duration = Duration::from_secs(1);

/// Keeps a refusal that names no wait from being retried in a tight loop.
const MIN_REFUSAL_WAIT: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) config: RetryConfig,
    pub(crate) budget: Budget,
    free: Mutex<FreeRetries>,
}

/// One request's retries so far.
#[derive(Default)]
pub(crate) struct Retries {
    count: u32,
    /// Those that the budget has paid for.
    pub(crate) paid: u32,
    /// Time lost to local refusals. They cost no attempt, so this is what bounds them.
    refused_for: Duration,
}

/// A request whose latest attempt has failed.
pub(crate) struct Situation {
    pub(crate) step: AttemptReport,
    pub(crate) status: Option<StatusCode>,
    /// Whether an earlier attempt with the same `Idempotency-Key` may still be running.
    pub(crate) may_be_running: bool,
    /// Whether it has failed as others lately have through their own fault.
    pub(crate) may_be_poison: bool,
    pub(crate) now: Instant,
    pub(crate) took: Duration,
    pub(crate) attempts: u32,
    pub(crate) cap: Option<u32>,
    pub(crate) time_left: Option<Duration>,
    pub(crate) may_resend: Result<(), Stop>,
}

impl Policy {
    pub(crate) fn new(config: RetryConfig, budget: Budget) -> Self {
        Self { config, budget, free: Mutex::default() }
    }

    pub(crate) fn decide(
        &self,
        retries: &mut Retries,
        situation: &Situation,
    ) -> Result<Duration, Stop> {
        let Situation { step, .. } = situation;
        let verdict = self.retryable(situation)?;
        situation.may_resend?;
        if situation.attempts >= situation.cap.unwrap_or(DEFAULT_ATTEMPTS) {
            return Err(Stop::AttemptsSpent);
        }

        let stated = verdict.wait().unwrap_or_default();
        let (least, patience) = if step.refusal.is_some() {
            retries.refused_for = retries.refused_for.saturating_add(situation.took);
            (MIN_REFUSAL_WAIT, self.config.max_wait.checked_sub(retries.refused_for))
        } else {
            (self.backoff(retries.count), Some(self.config.max_wait))
        };
        let fits = |delay: &Duration| situation.time_left.is_none_or(|left| *delay < left);
        let spread = (stated / 10).min(MAX_SPREAD).mul_f64(fastrand::f64());
        let mut delays = [stated.saturating_add(spread).max(least), stated.max(least)].into_iter();
        let delay =
            delays.find(fits).filter(|_| patience.is_some_and(|patience| stated <= patience));
        let delay = delay.ok_or(Stop::WaitTooLong)?;

        // Failover will hold it behind an open circuit, so it adds nothing to the outage.
        let is_held = verdict == Class::Throttled.into() && step.verdict.class().blames_endpoint();
        if step.refusal.is_some() {
            retries.refused_for = retries.refused_for.saturating_add(delay);
        } else if self.pay(situation) {
            (retries.count, retries.paid) = (retries.count + 1, retries.paid + 1);
        } else if is_held || !situation.may_be_poison && self.takes_free_retry(situation.now) {
            retries.count += 1;
        } else {
            return Err(Stop::BudgetSpent);
        }
        Ok(delay)
    }

    fn pay(&self, situation: &Situation) -> bool {
        if situation.may_be_poison { self.budget.withdraw_spare() } else { self.budget.withdraw() }
    }

    /// Notes a request that its retries have cured.
    pub(crate) fn note_cure(&self, retries: &Retries, now: Instant) {
        self.budget.refund(retries.paid);
        if retries.count > 0 {
            self.free.lock().note_cure(now);
        }
    }

    fn takes_free_retry(&self, now: Instant) -> bool {
        self.config.budget_per_second.is_some_and(|rate| self.free.lock().take(rate, now))
    }

    /// The verdict to wait by, if another attempt could do better.
    fn retryable(&self, situation: &Situation) -> Result<Verdict, Stop> {
        let Situation { step, status, .. } = situation;
        let by_status = status.and_then(|status| match &self.config.statuses {
            Some(listed) => Some(listed.contains(&status.as_u16())),
            // The resend itself caused this conflict, and the real answer is still to come.
            None => (status == StatusCode::CONFLICT && situation.may_be_running).then_some(true),
        });
        let verdict = match step.outlook {
            Ok(verdict) => verdict,
            // This layer's own settings may allow what an inner layer would not.
            Err(Stop::NotReplayable) => step.verdict,
            Err(Stop::NotRetryable) if by_status == Some(true) => step.verdict,
            Err(stop) => return Err(stop),
        };
        // An empty account fails for ever, listed or not. An inner layer may renew a refused token.
        let is_hopeless = verdict.parks_endpoint()
            || verdict.is_about_account() && *status != Some(StatusCode::UNAUTHORIZED);
        match by_status.unwrap_or(verdict.class().retry_here()) && !is_hopeless {
            true => Ok(verdict),
            false => Err(Stop::NotRetryable),
        }
    }

    fn backoff(&self, retries: u32) -> Duration {
        let full = time::doubled(self.config.backoff, retries, self.config.max_backoff);
        let share = 1.0 - self.config.jitter * fastrand::f64();
        Duration::try_from_secs_f64(full.as_secs_f64() * share).unwrap_or(full)
    }
}
