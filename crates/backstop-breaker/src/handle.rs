use std::sync::Arc;

use backstop_core::{
    Change, CircuitState, Gate, Reason,
    state::{StateRef, StateTable},
};
use http::Uri;
use tokio::{
    sync::{Notify, broadcast},
    time::Instant,
};

use crate::circuit::Circuit;

/// Reaches the circuits of a [`BreakerLayer`](crate::BreakerLayer).
#[derive(Clone, Debug)]
pub struct BreakerHandle {
    pub(crate) circuits: StateTable<Circuit>,
    pub(crate) opened: Arc<Notify>,
}

impl BreakerHandle {
    /// The circuit that requests to `uri` go through.
    pub fn circuit(&self, uri: &Uri) -> CircuitHandle {
        CircuitHandle(self.circuits.get(uri))
    }

    /// Every circuit there is.
    pub fn circuits(&self) -> Vec<CircuitHandle> {
        self.circuits.all().into_iter().map(CircuitHandle).collect()
    }
}

/// Reads and controls one circuit.
#[derive(Clone, Debug)]
pub struct CircuitHandle(StateRef<Circuit>);

/// A circuit's state and counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CircuitStats {
    /// Closed, open or half open.
    pub state: CircuitState,
    /// Calls let through.
    pub calls: u64,
    /// Calls that counted as failures.
    pub failures: u64,
    /// Failures in the latest run, while closed.
    pub failures_in_a_row: u32,
    /// Calls turned away.
    pub refused: u64,
    /// How often it has opened, after failed trials too.
    pub openings: u64,
}

impl CircuitHandle {
    /// The gate that the circuit writes to, which also has its name.
    pub fn gate(&self) -> &Gate {
        &self.0.gate
    }

    /// Its state and counts.
    pub fn stats(&self) -> CircuitStats {
        let machine = self.0.machine.lock();
        CircuitStats {
            state: self.gate().circuit(),
            calls: self.0.next_call() - machine.refused,
            failures: machine.failures,
            failures_in_a_row: machine.failures_in_a_row(),
            refused: machine.refused,
            openings: machine.openings,
        }
    }

    /// Whether it is closed, or would let a request that has nowhere else to go make a trial.
    pub fn takes_last_resort(&self) -> bool {
        self.0.machine.lock().takes_last_resort(Instant::now())
    }

    /// Follows its changes: [`Change::Shut`] when it opens and [`Change::Lifted`] when it closes.
    pub fn subscribe(&self) -> broadcast::Receiver<Change> {
        self.gate().subscribe()
    }

    /// Holds it open, with no trials, until it is [reset](Self::reset).
    pub fn force_open(&self) {
        self.gate().hold(Reason::ForcedOpen);
        self.0.announce();
    }

    /// Closes it, and forgets its failures and the calls in flight.
    pub fn reset(&self) {
        self.0.machine.lock().reset(self.0.next_call());
        self.0.close_partitions();
        self.gate().lift(Reason::ForcedOpen);
    }
}
