//! One circuit, shared between threads. A healthy call takes a number and nothing else.

use std::{fmt, sync::Arc};

use backstop_core::{
    Attempt, Availability, Class, Error, ErrorKind, Gate, Ledger, RequestContext,
    observe::{End, Observer},
    state::StateRef,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};
use tokio::{sync::Notify, time::Instant};

use crate::{
    BreakerConfig,
    machine::{CallId, Machine, Outcome},
};

pub(crate) struct Circuit {
    pub(crate) gate: Gate,
    pub(crate) machine: Mutex<Machine>,
    is_bound: bool,
    calls: Counter,
    /// A hint only: a success that misses it is still a gap between runs of failures.
    needs_successes: AtomicBool,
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
    pub(crate) fn admit(
        circuit: StateRef<Self>,
        context: &RequestContext,
    ) -> Result<Permit, Error> {
        let ledger = context.ledger.as_deref();
        let number = circuit.calls.0.fetch_add(1, Relaxed);
        let call = match circuit.gate.may_be_shut() {
            false => CallId { number, is_trial: false },
            true => {
                // Outside a failover, there is nowhere else to go.
                let placement = context.placement.as_ref();
                let is_endpoint = circuit.is_bound || placement.is_some_and(|at| at.gate.is_some());
                let is_last_resort = !is_endpoint || placement.is_some_and(|at| at.is_last_resort);
                circuit.machine.lock().admit(
                    number,
                    ledger.is_none(),
                    is_last_resort,
                    Instant::now(),
                )?
            }
        };
        let is_repeat = ledger.is_some_and(|ledger| circuit.has_counted(ledger));
        Ok(Permit { circuit, number: call.number, is_trial: call.is_trial, is_repeat })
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

    fn record(&self, permit: &Permit, end: End) {
        let mut machine = self.machine.lock();
        let outcome = permit.outcome(end, &machine.config);
        machine.record(permit.call(), outcome, self.next_call(), Instant::now());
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

/// A call's right to go through a breaker. It moves from the future into the body.
pub struct Permit {
    circuit: StateRef<Circuit>,
    // The id's fields lie flat, which saves a word in every response.
    number: u64,
    is_trial: bool,
    /// One request counts at most once against an endpoint, however often it is resent.
    is_repeat: bool,
}

impl Permit {
    fn call(&self) -> CallId {
        CallId { number: self.number, is_trial: self.is_trial }
    }

    fn outcome(&self, end: End, config: &BreakerConfig) -> Outcome {
        match end {
            End::Success => Outcome::Success,
            End::Failure(verdict, _) if verdict.parks_endpoint() => Outcome::BadAccount,
            End::Failure(_, Some(kind)) if kind.is_refusal() => Outcome::Neutral,
            End::Failure(_, kind)
                if kind.is_some_and(ErrorKind::is_timeout) && !config.count_timeouts =>
            {
                Outcome::Neutral
            }
            End::Failure(..) if self.is_repeat && !self.is_trial => Outcome::Neutral,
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
        if self.is_trial {
            self.circuit.machine.lock().release(self.call());
        }
    }

    #[inline]
    fn end(self, end: End) {
        let changes_nothing = matches!(end, End::Success | End::Abandoned)
            && !self.circuit.needs_successes.load(Relaxed);
        if self.is_trial || !changes_nothing {
            self.circuit.record(&self, end);
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("call", &self.call()).finish_non_exhaustive()
    }
}
