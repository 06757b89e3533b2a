use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use backstop_breaker::{BreakerHandle, CircuitHandle};
use backstop_bulkhead::BulkheadLayer;
use backstop_core::{Budget, Gate};
use backstop_failover::Endpoint;
use backstop_health::{HealthHandle, ProbeHandle};
use backstop_pace::PaceLayer;

/// Reads and controls the endpoints of a [`Stack`](crate::Stack). It does not keep the stack alive.
#[derive(Clone, Debug)]
pub struct StackHandle(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    endpoints: Vec<Endpoint>,
    /// One for each endpoint, or one for all origins.
    controls: Vec<Controls>,
    budget: Budget,
    /// A stack that is built outside a runtime starts its probes when it is first used.
    have_probes_started: AtomicBool,
}

#[derive(Debug)]
pub(super) struct Controls {
    pub(super) pace: PaceLayer,
    pub(super) bulkhead: BulkheadLayer,
    pub(super) breaker: BreakerHandle,
    pub(super) health: HealthHandle,
    pub(super) probe: Option<ProbeHandle>,
}

impl StackHandle {
    pub(super) fn new(endpoints: Vec<Endpoint>, controls: Vec<Controls>, budget: &Budget) -> Self {
        let have_probes_started = controls
            .iter()
            .flat_map(|controls| &controls.probe)
            .all(ProbeHandle::is_running)
            .into();
        Self(Arc::new(Inner { endpoints, controls, budget: budget.clone(), have_probes_started }))
    }

    /// The endpoints, in the order given.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.0.endpoints
    }

    /// Reads the health of each endpoint, or of each origin seen.
    pub fn health(&self) -> HealthHandle {
        self.0.controls.iter().map(|controls| controls.health.clone()).collect()
    }

    /// The circuit of each endpoint, or of each origin seen.
    pub fn circuits(&self) -> Vec<CircuitHandle> {
        self.0.controls.iter().flat_map(|controls| controls.breaker.circuits()).collect()
    }

    /// The circuit with this name: an endpoint's, or an origin's `host:port`.
    pub fn circuit(&self, name: &str) -> Option<CircuitHandle> {
        self.circuits().into_iter().find(|circuit| &**circuit.gate().name() == name)
    }

    /// The gate of each endpoint, or of each origin seen.
    pub fn gates(&self) -> Vec<Gate> {
        self.circuits().iter().map(|circuit| circuit.gate().clone()).collect()
    }

    /// The probes of the endpoints that have them.
    pub fn probes(&self) -> impl Iterator<Item = &ProbeHandle> {
        self.0.controls.iter().flat_map(|controls| &controls.probe)
    }

    #[inline]
    pub(super) fn start_probes_once(&self) {
        if !self.0.have_probes_started.load(Relaxed) && self.probes().all(ProbeHandle::start) {
            self.0.have_probes_started.store(true, Relaxed);
        }
    }

    pub(super) fn budget(&self) -> &Budget {
        &self.0.budget
    }

    /// The controls for all origins, if the stack has no endpoints.
    pub(super) fn per_origin(&self) -> Option<&Controls> {
        self.0.controls.first().filter(|_| self.0.endpoints.is_empty())
    }

    pub(super) fn find(&self, name: &str) -> Option<(&Endpoint, &Controls)> {
        self.0.endpoints.iter().zip(&self.0.controls).find(|(endpoint, _)| endpoint.name() == name)
    }
}
