use std::time::Duration;

use backstop_core::{
    Availability, Doubt, Gate, Reason,
    evidence::Summary,
    state::{StateRef, StateTable},
    sync::Mutex,
};
use tokio::time::Instant;

use crate::{
    EndpointHealth, Report, Status,
    tracker::{Counts, Tracker},
};

/// One endpoint's gate and record.
pub(crate) struct Record {
    pub(crate) gate: Gate,
    pub(crate) tracker: Mutex<Tracker>,
    #[cfg(feature = "metrics")]
    pub(crate) meters: crate::meters::Meters,
}

/// Reads the health of the endpoints that a [`HealthLayer`](crate::HealthLayer) has seen.
#[derive(Clone, Debug)]
pub struct HealthHandle(pub(crate) Vec<StateTable<Record>>);

impl HealthHandle {
    /// Each endpoint's health.
    pub fn endpoints(&self) -> Vec<EndpointHealth> {
        self.records().map(|record| record.read().0).collect()
    }

    /// Each endpoint's health, and a word for the whole.
    pub fn report(&self) -> Report {
        Report::new(self.endpoints())
    }

    /// Each endpoint's gate.
    pub fn gates(&self) -> Vec<Gate> {
        self.records().map(|record| record.gate.clone()).collect()
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = StateRef<Record>> {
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
    pub(crate) fn read(&self) -> (EndpointHealth, Counts, Summary) {
        let summary = self.gate.evidence().summary().expect("a record starts its gate's evidence");
        let occupancy = self.gate.permits().map(|permits| permits.occupancy()).unwrap_or_default();
        let tracker = self.tracker.lock();
        let availability = self.gate.availability();
        let (status, reason, back_in) =
            self.standing(availability, &summary, tracker.config.unhealthy_after);
        let mut health = EndpointHealth {
            name: self.gate.name().to_string(),
            status,
            reason: None,
            back_in,
            availability,
            circuit: self.gate.circuit(),
            requests: tracker.counts.requests,
            errors: tracker.counts.errors,
            throttled: tracker.counts.throttled,
            in_flight: tracker.in_flight,
            limit: occupancy.limit,
            queued: occupancy.queued,
            spilled: occupancy.spilled,
            shed: occupancy.shed,
            success_rate: summary.success_rate,
            latency: tracker.latency,
            consecutive_failures: summary.failures_in_a_row,
            last_success: tracker.last_success.map(|at| at.elapsed()),
            last_failure: tracker.last_error.as_ref().map(|(_, at)| at.elapsed()),
            last_error: tracker.last_error.as_ref().map(|(words, _)| words.to_string()),
            last_probe: tracker.last_probe,
        };
        health.reason = reason.map(|words| health.with_last_error(words));
        (health, tracker.counts.with_evidence(summary.totals, self.gate.recoveries()), summary)
    }

    /// The status, why, and for how long.
    fn standing(
        &self,
        availability: Availability,
        summary: &Summary,
        unhealthy_after: u32,
    ) -> (Status, Option<String>, Option<Duration>) {
        let left = |until: Instant| until.saturating_duration_since(Instant::now());
        let cooldown = self.gate.cooldowns().into_iter().map(|(_, until)| until).max();
        let run = summary.failures_in_a_row;
        let in_a_row = || format!("its last {run} requests failed");
        let (status, reason, back_in) = match availability {
            Availability::Shut { reason, until } => {
                let is_by_operator = matches!(reason, Reason::Drained | Reason::ForcedOpen);
                (Status::Unhealthy, reason.to_string(), (!is_by_operator).then(|| left(until)))
            }
            Availability::OnTrial { .. } => {
                let is_parked = self.gate.shut_until(Reason::Parked).is_some();
                let reason = if is_parked { Reason::Parked } else { Reason::CircuitOpen };
                (Status::Unhealthy, format!("{reason}; it is on trial"), None)
            }
            _ if run >= unhealthy_after => (Status::Unhealthy, in_a_row(), None),
            Availability::Degraded { doubt: doubt @ Doubt::Probes, .. } => {
                (Status::Unhealthy, doubt.to_string(), None)
            }
            Availability::Degraded { doubt, .. } => (Status::Degraded, doubt.to_string(), None),
            _ if summary.symptom.is_some() => (
                Status::Degraded,
                "too many calls for some of its models or partitions fail or are overdue"
                    .to_owned(),
                None,
            ),
            _ if cooldown.is_some() => {
                (Status::Degraded, "it asked for a pause".to_owned(), cooldown.map(left))
            }
            _ if run > unhealthy_after / 2 => (Status::Degraded, in_a_row(), None),
            Availability::Ready => return (Status::Healthy, None, None),
        };
        (status, Some(reason), back_in)
    }
}
