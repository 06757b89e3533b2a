//! The circuits of the partitions that fail while the rest of their endpoint works.

use std::sync::Arc;

use backstop_core::{Error, Gate, Partition, Reason, state::BoundedMap};
use tokio::time::Instant;

use crate::{
    BreakerConfig,
    call::{Applicant, CallId, Outcome},
    machine::Machine,
};

/// Holds only the circuits that are not closed. Each writes to a gate that nobody else sees.
#[derive(Default)]
pub(crate) struct OpenPartitions(BoundedMap<Partition, Option<Machine>>);

impl OpenPartitions {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().next().is_none()
    }

    pub(crate) fn open(
        &mut self,
        partition: Partition,
        config: &Arc<BreakerConfig>,
        endpoint: &Gate,
        next: u64,
        now: Instant,
    ) {
        self.0.get_or_default(partition).get_or_insert_with(|| {
            let mut machine = Machine::new(config.clone(), Gate::new(endpoint.name().clone()));
            machine.open(Reason::CircuitOpen, next, now);
            machine
        });
    }

    /// Lets call `number` through, and says whether it is its partition's trial.
    pub(crate) fn admit(
        &mut self,
        partition: Partition,
        number: u64,
        applicant: Applicant,
        now: Instant,
    ) -> Result<bool, Error> {
        // The evidence already sends all but a few requests elsewhere, if they can go elsewhere.
        let applicant = Applicant { is_last_resort: true, ..applicant };
        let admission = self.with(partition, |machine| machine.admit(number, applicant, now));
        Ok(admission.transpose()?.is_some_and(|call| call.is_trial))
    }

    pub(crate) fn release(&mut self, partition: Partition, number: u64) {
        self.with(partition, |machine| machine.release(CallId { number, is_trial: true }));
    }

    pub(crate) fn record_trial(
        &mut self,
        partition: Partition,
        number: u64,
        outcome: Outcome,
        next: u64,
        now: Instant,
    ) {
        self.with(partition, |machine| {
            machine.record(CallId { number, is_trial: true }, outcome, next, now)
        });
    }

    fn with<T>(
        &mut self,
        partition: Partition,
        access: impl FnOnce(&mut Machine) -> T,
    ) -> Option<T> {
        let machine = self.0.peek_mut(&partition)?.as_mut()?;
        let result = access(machine);
        if machine.is_closed() {
            self.0.remove(&partition);
        }
        Some(result)
    }
}
