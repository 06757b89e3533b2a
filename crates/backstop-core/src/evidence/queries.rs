//! What the layers ask of the evidence, and the notes that they leave there.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::Instant;

use super::{
    Advice, CallFacts, Evidence, Extent, FailureKind, Phase, Summary, Workload, call,
    endpoint::EndpointRecord,
};
use crate::{Availability, Doubt, Gate, Reason};

/// Failures are forgotten once an endpoint has not been needed for this long.
const UNNEEDED: Duration = Duration::from_secs(30);

/// Callers are taken to be impatient for this long after one has left.
const IMPATIENT: Duration = Duration::from_secs(60);

/// Acting on what calls have shown.
impl Evidence<'_> {
    /// Whether a health layer reports the endpoint's calls.
    #[inline]
    pub fn is_gathered(self) -> bool {
        self.0.store().record.get().is_some()
    }

    /// How the endpoint stands.
    pub fn summary(self) -> Option<Summary> {
        self.with(|record| record.summary(Instant::now()))
    }

    /// How long a wait may last before it is overdue, if that is known.
    pub fn patience(self, workload: Workload, phase: Phase) -> Option<Duration> {
        self.with_workload(workload, |record, config| {
            record.waits(workload, phase).patience(phase, config)
        })
    }

    /// Where a request should go. Where nothing is known of how long its workload takes, the history
    /// of one of the `siblings` is borrowed, and a first attempt may be sent there to get one.
    pub fn advise<'g>(
        self,
        workload: Workload,
        is_first_attempt: bool,
        siblings: impl Iterator<Item = &'g Gate>,
    ) -> Option<Advice> {
        let (advice, is_new) =
            self.with(|record| record.advise(workload, is_first_attempt, Instant::now()))?;
        for sibling in
            siblings.take(if is_new { usize::MAX } else { 0 }).filter(|&sibling| sibling != self.0)
        {
            self.borrow(workload, sibling.evidence());
        }
        Some(advice)
    }

    fn borrow(self, workload: Workload, lender: Evidence<'_>) {
        for phase in [Phase::First, Phase::Rest] {
            let known = self
                .with_workload(workload, |record, _| record.waits(workload, phase).borrowed.len());
            if let Some(Some(history)) =
                lender.with(|record| record.history(workload, phase, known))
            {
                self.with_workload(workload, |record, _| {
                    record.waits(workload, phase).borrowed = history
                });
            }
        }
    }

    /// What the failure of such a call concerns.
    pub fn extent(self, facts: &CallFacts, kind: FailureKind) -> Extent {
        self.with(|record| record.extent(facts, kind, Instant::now())).unwrap_or(Extent::Endpoint)
    }

    /// Whether a refusal of the credential may be about this path alone, since others take it.
    pub fn doubts_refusal(self, facts: &CallFacts) -> bool {
        self.with(|record| record.paths.reconsider(facts, FailureKind::Credential))
            == Some(FailureKind::Ambiguous)
    }

    /// The failures in a row of one workload's partition, in the order sent.
    pub fn failures_in_a_row(self, workload: Workload) -> u32 {
        self.with_workload(workload, |record, _| record.outage.failures_in_a_row())
    }

    /// Whether what has shut the endpoint for `reason` says nothing of such a call.
    pub fn spares(self, facts: &CallFacts, reason: Reason, is_last_resort: bool) -> bool {
        let spares = |record: &mut EndpointRecord| match reason {
            Reason::Parked => record.paths.spares(facts.path, is_last_resort),
            _ => record.spares_partition(facts.workload.partition, Instant::now()),
        };
        reason.needs_trial() && self.with(spares) == Some(true)
    }

    /// Whether a failed trial may be its own request's fault, and so say nothing of this one.
    pub fn distrusts_trials(self, workload: Workload) -> bool {
        self.with(|record| record.last_failure == Some(FailureKind::Crash)) == Some(true)
            || self.with_workload(workload, |record, _| record.is_recent(record.last_poison))
    }

    /// Notes that a caller has left while its request was waiting for the endpoint.
    pub fn note_departure(self) {
        self.with(|record| record.last_departure = Some(Instant::now()));
    }

    /// Whether callers have lately left sooner than wait for the endpoint.
    pub fn has_impatient_callers(self) -> bool {
        self.with(|record| record.last_departure)
            .flatten()
            .is_some_and(|at| at.elapsed() < IMPATIENT)
    }

    /// Notes a request that is lost because its turn under the endpoint's limits never came.
    pub fn note_shed(self) {
        self.with(|record| record.strain.last_shed = Some((Instant::now(), record.totals.sent)));
    }

    /// Whether turns are so scarce that a resend would take another request's.
    pub fn is_shedding(self) -> bool {
        self.with(|record| record.strain.is_shedding(record.totals.sent, Instant::now()))
            == Some(true)
    }

    /// Notes that the calls so far were slow because of a queue, which a bulkhead is now ending.
    /// Until [`end_queue`](Self::end_queue), timeouts are for it to deal with, and open no circuit.
    pub fn excuse_queue(self) {
        if self.with(EndpointRecord::excuse_queue) == Some(true) {
            self.0.lift(Reason::CircuitOpen);
        }
    }

    /// Notes that the bulkhead no longer limits the endpoint.
    pub fn end_queue(self) {
        self.with(|record| record.strain.is_queueing = false);
    }

    /// How long the workload's slower answers have lately taken, to their ends.
    pub fn answer_time(self, workload: Workload) -> Duration {
        self.with_workload(workload, |record, _| record.workload(workload).answer_time)
    }

    /// How long a call must last to be a success so far.
    pub fn proof_time(self) -> Option<Duration> {
        self.with(|record| call::outlives(record.failure_time))
    }

    /// Whether a call that was sent then, and is still silent, is one of many that never answer.
    pub fn is_hung(self, workload: Workload, sent: Instant) -> bool {
        let now = Instant::now();
        self.with_workload(workload, |record, config| {
            record.review(config, now);
            let patience = record.waits(workload, Phase::First).patience(Phase::First, config);
            record.is_hung(workload, sent)
                && (record.trouble.is_some()
                    || patience.is_some_and(|patience| now - sent >= patience))
        })
    }

    /// Whether the endpoint's last calls went badly. This takes no lock.
    #[inline]
    pub fn may_have_failures(self) -> bool {
        self.0.store().has_failures.load(Relaxed) || self.0.may_be_shut()
    }

    /// Notes that a better endpoint has served a request. No call will show a backup to be well
    /// again, so after a while its failures are forgotten, unless its key or its probes are bad.
    pub fn note_unneeded(self) {
        let is_excused = match self.0.availability() {
            Availability::Shut { .. } => false,
            _ => self.0.shut_until(Reason::Parked).is_none() && !self.0.has_doubt(Doubt::Probes),
        };
        if is_excused
            && self.with(|record| record.is_idle_for(UNNEEDED, Instant::now())) == Some(true)
        {
            self.0.recover();
        }
    }
}
