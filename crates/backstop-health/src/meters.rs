//! Reports through the `metrics` crate.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use backstop_core::{CircuitState, Class, Gate, Gates, observe::End};
use metrics::{Counter, Histogram, counter, gauge, histogram};

use crate::{EndpointHealth, Status};

/// The origins that get a label of their own. Callers may choose origins, so the rest share one.
const MAX_ORIGINS: usize = 100;

/// Gives out the `endpoint` labels of one layer.
pub(crate) struct Labels {
    left: AtomicUsize,
}

impl Labels {
    pub(crate) fn new(gates: &Gates) -> Self {
        Self { left: gates.single().map_or(MAX_ORIGINS, |_| 1).into() }
    }

    pub(crate) fn meters(&self, gate: &Gate) -> Meters {
        let has_own = self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        Meters { label: has_own.then(|| gate.name().clone()), healthy: OnceLock::new() }
    }
}

pub(crate) struct Meters {
    label: Option<Arc<str>>,
    /// Registered at the first success, so that the recorder may be installed after the layer is made.
    healthy: OnceLock<(Counter, Histogram)>,
}

impl Meters {
    pub(crate) fn count(&self, end: End, latency: Option<Duration>) {
        let outcome = match end {
            End::Success => {
                let (calls, latencies) = self.healthy.get_or_init(|| {
                    let latencies =
                        histogram!("backstop_first_output_seconds", "endpoint" => self.label());
                    (self.calls(Class::Success.as_str()), latencies)
                });
                calls.increment(1);
                return latencies.record(latency.unwrap_or_default());
            }
            End::Failure(verdict, _) => verdict.class().as_str(),
            End::Dropped | End::Abandoned => "cancelled",
        };
        self.calls(outcome).increment(1);
    }

    /// Sets the gauges, or blanks them for an endpoint that is gone.
    pub(crate) fn publish(&self, health: Option<&EndpointHealth>) {
        let Some(label) = &self.label else { return };
        let set = |name: &'static str, read: fn(&EndpointHealth) -> f64| {
            gauge!(name, "endpoint" => label.clone()).set(health.map_or(f64::NAN, read));
        };
        set("backstop_in_flight", |health| health.in_flight as f64);
        set("backstop_concurrency_limit", |health| {
            health.limit.map_or(f64::INFINITY, |limit| limit as f64)
        });
        set("backstop_queued", |health| health.queued as f64);
        if let Some(health) = health {
            counter!("backstop_spilled_total", "endpoint" => label.clone())
                .absolute(health.spilled);
            counter!("backstop_shed_total", "endpoint" => label.clone()).absolute(health.shed);
        }
        set("backstop_endpoint_status", |health| match health.status {
            Status::Healthy => 0.0,
            Status::Degraded => 1.0,
            Status::Unhealthy => 2.0,
        });
        set("backstop_circuit_state", |health| match health.circuit {
            CircuitState::Closed => 0.0,
            CircuitState::HalfOpen => 1.0,
            CircuitState::Open => 2.0,
        });
    }

    fn calls(&self, outcome: &'static str) -> Counter {
        counter!("backstop_calls_total", "endpoint" => self.label(), "outcome" => outcome)
    }

    fn label(&self) -> Arc<str> {
        self.label.clone().unwrap_or_else(|| "other".into())
    }
}
