//! Follows one call that a circuit has let through.

use std::fmt;

use backstop_core::{
    Class, Error, ErrorKind, Verdict,
    evidence::{CallFacts, Extent, FailureKind, Suspicion},
    observe::{End, Observer},
    state::StateRef,
    sync::atomic::Ordering::Relaxed,
};
use http::StatusCode;

use crate::{
    BreakerConfig,
    call::{CallId, Outcome},
    circuit::Circuit,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trial {
    No,
    OfEndpoint,
    OfPartition,
}

/// A call's right to go through a breaker. It moves from the future into the body.
pub struct Permit {
    pub(crate) circuit: StateRef<Circuit>,
    pub(crate) number: u64,
    pub(crate) trial: Trial,
    /// One request counts at most once against an endpoint, however often it is resent.
    pub(crate) is_repeat: bool,
    /// Set if a health layer gathers evidence about the endpoint.
    pub(crate) facts: Option<CallFacts>,
    pub(crate) failure: Option<FailureKind>,
    pub(crate) has_output: bool,
}

impl Permit {
    pub(crate) fn call(&self) -> CallId {
        CallId { number: self.number, is_trial: self.trial == Trial::OfEndpoint }
    }

    /// Whether the request has failed elsewhere too, and may be the cause.
    pub(crate) fn is_secondhand(&self, facts: &CallFacts) -> bool {
        facts.has_failed()
            && self.failure.is_some_and(FailureKind::may_be_requests_fault)
            && self.trial == Trial::No
    }

    /// A trial may crash by its own fault. And the evidence steers away from answers that break
    /// off, where a circuit would close again on the good start of each.
    pub(crate) fn is_inconclusive(&self, config: &BreakerConfig) -> bool {
        self.trial != Trial::No && self.failure == Some(FailureKind::Crash)
            || self.has_output && !config.has_own_threshold()
    }

    /// What its failure concerns. A user who has set the threshold has said how many are enough.
    pub(crate) fn extent(
        &self,
        outcome: Outcome,
        facts: &CallFacts,
        config: &BreakerConfig,
    ) -> Option<Extent> {
        let is_set = config.has_own_threshold();
        let kind = match self
            .failure
            .filter(|_| matches!(outcome, Outcome::Failure | Outcome::BadAccount))?
        {
            kind if is_set && kind.may_be_requests_fault() => FailureKind::Declared,
            kind => kind,
        };
        Some(self.circuit.gate.evidence().extent(facts, kind))
    }

    pub(crate) fn outcome(&self, end: End, config: &BreakerConfig) -> Outcome {
        match end {
            End::Success => Outcome::Success,
            End::Failure(verdict, _) if verdict.parks_endpoint() => Outcome::BadAccount,
            End::Failure(_, Some(kind)) if kind.is_refusal() => Outcome::Neutral,
            End::Failure(_, kind)
                if kind.is_some_and(ErrorKind::is_timeout) && !config.count_timeouts =>
            {
                Outcome::Neutral
            }
            End::Failure(..) if self.is_repeat && self.trial == Trial::No => Outcome::Neutral,
            End::Failure(verdict, _) if verdict.class().blames_endpoint() => Outcome::Failure,
            End::Failure(verdict, _)
                if verdict.class() == Class::Throttled && config.count_throttled =>
            {
                Outcome::Failure
            }
            End::Failure(_, None) => Outcome::Declined,
            End::Abandoned => Outcome::Abandoned,
            End::Failure(..) | End::Dropped => Outcome::Neutral,
        }
    }
}

impl Observer for Permit {
    #[inline]
    fn output(&mut self) {
        self.has_output = true;
        match (self.trial, &self.facts) {
            (Trial::OfEndpoint, _) => self.circuit.machine.lock().release(self.call()),
            (Trial::OfPartition, Some(facts)) => self
                .circuit
                .with_partitions(|open| open.release(facts.workload().partition(), self.number)),
            _ => {}
        }
    }

    #[cold]
    fn failure(&mut self, what: Result<StatusCode, &Error>, verdict: Verdict) -> Option<Suspicion> {
        self.failure = FailureKind::of(
            verdict,
            what.map_or_else(Error::status, Some),
            what.err().map(Error::kind),
        );
        None
    }

    #[inline]
    fn end(self, end: End) {
        let changes_nothing = matches!(end, End::Success | End::Abandoned)
            && !self.circuit.needs_successes.load(Relaxed);
        if self.trial != Trial::No || !changes_nothing {
            self.circuit.record(&self, end);
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("call", &self.call()).finish_non_exhaustive()
    }
}
