//! One circuit, shared between threads. A healthy call takes a number and nothing else.

use std::sync::Arc;

use backstop_core::{
    Attempt, Availability, Class, Deadline, Error, Gate, Ledger, Reason, RequestContext,
    evidence::{CallFacts, Extent},
    observe::End,
    state::StateRef,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};
use http::Request;
use tokio::{sync::Notify, time::Instant};

use crate::{
    BreakerConfig,
    call::{Applicant, CallId, Outcome, Testimony},
    machine::Machine,
    partitions::OpenPartitions,
    permit::{Permit, Trial},
};

pub(crate) struct Circuit {
    pub(crate) gate: Gate,
    pub(crate) machine: Mutex<Machine>,
    /// Locked after `machine`, if both are.
    partitions: Mutex<OpenPartitions>,
    has_open_partitions: AtomicBool,
    is_bound: bool,
    calls: Counter,
    /// A hint only: a success that misses it is still a gap between runs of failures.
    pub(crate) needs_successes: AtomicBool,
    opened: Arc<Notify>,
}

/// On a cache line of its own, since it is the only thing that healthy calls write.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

impl Circuit {
    pub(crate) fn new(
        config: Arc<BreakerConfig>,
        gate: Gate,
        is_bound: bool,
        opened: Arc<Notify>,
    ) -> Self {
        let machine = Machine::new(config, gate.clone());
        let needs_successes = AtomicBool::new(machine.needs_successes());
        Self {
            gate,
            machine: Mutex::new(machine),
            partitions: Mutex::default(),
            has_open_partitions: AtomicBool::new(false),
            is_bound,
            calls: Counter::default(),
            needs_successes,
            opened,
        }
    }

    pub(crate) fn configure(&self, config: Arc<BreakerConfig>) {
        let mut machine = self.machine.lock();
        machine.configure(config);
        self.needs_successes.store(machine.needs_successes(), Relaxed);
    }

    pub(crate) fn next_call(&self) -> u64 {
        self.calls.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn admit<B>(circuit: StateRef<Self>, request: &Request<B>) -> Result<Permit, Error> {
        let number = circuit.calls.0.fetch_add(1, Relaxed);
        let facts = circuit.gate.evidence().is_gathered().then(|| CallFacts::of(request));
        let ledger = RequestContext::of(request).ledger.as_deref();
        let trial = match circuit.gate.may_be_shut() || circuit.has_open_partitions.load(Relaxed) {
            true => circuit.decide(number, request, facts)?,
            false => Trial::No,
        };
        let is_repeat = ledger.is_some_and(|ledger| circuit.has_counted(ledger));
        Ok(Permit { circuit, number, trial, is_repeat, facts, failure: None, has_output: false })
    }

    #[cold]
    fn decide<B>(
        &self,
        number: u64,
        request: &Request<B>,
        facts: Option<CallFacts>,
    ) -> Result<Trial, Error> {
        let (context, evidence, now) =
            (RequestContext::of(request), self.gate.evidence(), Instant::now());
        // Outside a failover, there is nowhere else to go.
        let placement = context.placement.as_ref();
        let is_endpoint = self.is_bound || placement.is_some_and(|at| at.gate.is_some());
        let is_last_resort = !is_endpoint || placement.is_some_and(|at| at.is_last_resort);
        let reason = [Reason::Parked, Reason::CircuitOpen]
            .into_iter()
            .find(|&reason| self.gate.shut_until(reason).is_some());
        let applicant = Applicant {
            is_new: context.ledger.is_none(),
            is_last_resort,
            evidence: facts.map(|facts| Testimony {
                is_spared: reason
                    .is_some_and(|reason| evidence.spares(&facts, reason, is_last_resort)),
                partition: facts.workload().partition(),
                has_failed: facts.has_failed(),
                distrusts_trials: evidence.distrusts_trials(facts.workload()),
                has_impatient_callers: evidence.has_impatient_callers(),
                proof_time: evidence.proof_time().unwrap_or_default(),
                arrived: context.arrived,
                time_left: Deadline::of(request).map(|Deadline(at)| at - now),
            }),
        };
        let mut machine = self.machine.lock();
        if machine.admit(number, applicant, now)?.is_trial {
            return Ok(Trial::OfEndpoint);
        }
        let Some(partition) = facts.map(|facts| facts.workload().partition()) else {
            return Ok(Trial::No);
        };
        let admission = self.with_partitions(|open| open.admit(partition, number, applicant, now));
        if admission.is_err() {
            machine.refused += 1;
            machine.record(
                CallId { number, is_trial: false },
                Outcome::Neutral,
                self.next_call(),
                now,
            );
        }
        Ok(if admission? { Trial::OfPartition } else { Trial::No })
    }

    pub(crate) fn with_partitions<T>(&self, access: impl FnOnce(&mut OpenPartitions) -> T) -> T {
        let mut partitions = self.partitions.lock();
        let result = access(&mut partitions);
        self.has_open_partitions.store(!partitions.is_empty(), Relaxed);
        result
    }

    pub(crate) fn close_partitions(&self) {
        self.with_partitions(|open| *open = OpenPartitions::default());
    }

    fn has_counted(&self, ledger: &Ledger) -> bool {
        let was_throttled_here = |attempt: &Attempt| {
            attempt.verdict().class() == Class::Throttled
                && attempt.endpoint().is_none_or(|name| name == &**self.gate.name())
        };
        ledger.has_blamed_destination()
            || ledger.attempts().iter().any(was_throttled_here)
                && self.machine.lock().config.count_throttled
    }

    /// Whether it is refusing calls for now, and not looking for a trial.
    pub(crate) fn is_open(&self) -> bool {
        self.gate.may_be_shut() && matches!(self.gate.availability(), Availability::Shut { .. })
    }

    pub(crate) fn record(&self, permit: &Permit, end: End) {
        let (mut machine, next, now) = (self.machine.lock(), self.next_call(), Instant::now());
        let mut outcome = permit.outcome(end, &machine.config);
        if let Some(facts) = &permit.facts {
            let (workload, config) = (facts.workload(), &machine.config);
            if outcome == Outcome::Failure && permit.is_inconclusive(config) {
                outcome = Outcome::Inconclusive;
            }
            if permit.trial == Trial::OfPartition {
                self.with_partitions(|open| {
                    open.record_trial(workload.partition(), permit.number, outcome, next, now)
                });
            }
            let is_run =
                || self.gate.evidence().failures_in_a_row(workload) >= config.failure_threshold;
            let extent = permit.extent(outcome, facts, config);
            if extent == Some(Extent::Partition)
                && outcome == Outcome::Failure
                && config.enabled
                && is_run()
            {
                self.with_partitions(|open| {
                    open.open(workload.partition(), config, &self.gate, next, now)
                });
            }
            outcome = match (outcome, extent) {
                (Outcome::BadAccount, _) if self.gate.evidence().doubts_refusal(facts) => {
                    if extent == Some(Extent::Endpoint) && is_run() {
                        outcome
                    } else {
                        Outcome::Neutral
                    }
                }
                (Outcome::Failure, Some(_)) if permit.is_secondhand(facts) => Outcome::Neutral,
                (Outcome::Failure, Some(Extent::Requests | Extent::Partition)) => {
                    Outcome::Inconclusive
                }
                _ => outcome,
            };
        }
        machine.record(permit.call(), outcome, next, now);
        self.needs_successes.store(machine.needs_successes(), Relaxed);
        drop(machine);
        self.announce();
    }

    /// Wakes the services that are waiting for their inner service, if they can now refuse.
    pub(crate) fn announce(&self) {
        if self.gate.may_be_shut() {
            self.opened.notify_waiters();
        }
    }
}
