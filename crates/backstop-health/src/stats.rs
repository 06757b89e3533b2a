use std::time::Duration;

use backstop_core::{
    Availability, CircuitState, Doubt, Gate,
    kit::{Lease, Table},
};
use parking_lot::Mutex;

use crate::{ProbeResult, tracker::Tracker};

/// One endpoint's gate and record.
pub(crate) struct Record {
    pub(crate) gate: Gate,
    pub(crate) tracker: Mutex<Tracker>,
}

/// An endpoint's health in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub enum Status {
    /// It serves as usual.
    Healthy,
    /// It serves, but some calls fail, are overdue or are throttled.
    Degraded,
    /// It is shut, or its calls or probes keep failing.
    Unhealthy,
}

/// One endpoint's health at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EndpointHealth {
    /// The endpoint's name, or the origin's `host:port`.
    pub name: String,
    /// Its health in one word.
    pub status: Status,
    /// What its gate says, and why.
    pub availability: Availability,
    /// The state of its breaker.
    pub circuit: CircuitState,
    /// Calls made, probes apart.
    pub requests: u64,
    /// Calls that failed through the endpoint's fault.
    pub errors: u64,
    /// Calls under way, with their bodies.
    pub in_flight: usize,
    /// The share of successes among the last 100 successes and errors.
    pub success_rate: Option<f64>,
    /// The moving average of the time to first output, over successes.
    pub latency: Option<Duration>,
    /// Errors since the last success.
    pub consecutive_failures: u32,
    /// The time since the last success.
    pub last_success: Option<Duration>,
    /// How the last probe went.
    pub last_probe: Option<ProbeResult>,
}

/// Reads the health of the endpoints that a [`HealthLayer`](crate::HealthLayer) has seen.
#[derive(Clone, Debug)]
pub struct HealthHandle(pub(crate) Vec<Table<Record>>);

impl HealthHandle {
    /// Each endpoint's health.
    pub fn endpoints(&self) -> Vec<EndpointHealth> {
        self.records().map(|record| record.health()).collect()
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Lease<Record>> {
        self.0.iter().flat_map(|table| {
            let mut records = table.all();
            records.sort_unstable_by(|a, b| a.gate.name().cmp(b.gate.name()));
            records
        })
    }
}

/// Joins the handles of several layers, such as one for each endpoint of a failover.
impl FromIterator<Self> for HealthHandle {
    fn from_iter<I: IntoIterator<Item = Self>>(handles: I) -> Self {
        Self(handles.into_iter().flat_map(|handle| handle.0).collect())
    }
}

impl Record {
    pub(crate) fn health(&self) -> EndpointHealth {
        let mut tracker = self.tracker.lock();
        tracker.follow_gate();
        let availability = self.gate.availability();
        let status = match availability {
            _ if tracker.consecutive_failures >= tracker.config.unhealthy_after => {
                Status::Unhealthy
            }
            Availability::Ready if self.gate.is_untroubled() => Status::Healthy,
            Availability::Ready
            | Availability::Degraded { doubt: Doubt::Calls | Doubt::Peer, .. } => Status::Degraded,
            _ => Status::Unhealthy,
        };
        EndpointHealth {
            name: self.gate.name().to_string(),
            status,
            availability,
            circuit: self.gate.circuit(),
            requests: tracker.requests,
            errors: tracker.errors,
            in_flight: tracker.in_flight,
            success_rate: tracker.recent.bad_share().map(|bad| 1.0 - bad),
            latency: tracker.latency,
            consecutive_failures: tracker.consecutive_failures,
            last_success: tracker.last_success.map(|at| at.elapsed()),
            last_probe: tracker.last_probe,
        }
    }
}
