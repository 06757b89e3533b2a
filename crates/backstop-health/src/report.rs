use std::{fmt, time::Duration};

use backstop_core::{Availability, CircuitState};

/// Health in one word.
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

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Unhealthy => "unhealthy",
        })
    }
}

/// How a probe went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum ProbeResult {
    /// It got a good answer.
    Passed,
    /// The endpoint failed it.
    Failed,
    /// The endpoint rejected the probe itself, which says nothing of real calls.
    Misconfigured,
}

/// One endpoint's health at one moment. Its times serialize as milliseconds, named `*_ms`.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct EndpointHealth {
    /// The endpoint's name, or the origin's `host:port`.
    pub name: String,
    /// Its health in one word.
    pub status: Status,
    /// Why it is not healthy, in words.
    pub reason: Option<String>,
    /// The time until its next trial, or until its cooldown ends.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "back_in_ms", serialize_with = "crate::millis::span")
    )]
    pub back_in: Option<Duration>,
    /// What its gate says. It serializes as one word: `ready`, `degraded`, `on_trial`, or the
    /// [`Reason`](backstop_core::Reason) for being shut.
    #[cfg_attr(feature = "serde", serde(serialize_with = "in_one_word"))]
    pub availability: Availability,
    /// The state of its breaker.
    pub circuit: CircuitState,
    /// Calls made, probes apart.
    pub requests: u64,
    /// Calls that failed through the endpoint's fault.
    pub errors: u64,
    /// Calls that were told to slow down.
    pub throttled: u64,
    /// Calls under way, with their bodies.
    pub in_flight: usize,
    /// The most calls that its bulkhead allows, once that is set or has been learned.
    pub limit: Option<usize>,
    /// Requests that are waiting for its bulkhead.
    pub queued: usize,
    /// Requests that found it full, and went to another endpoint.
    pub spilled: u64,
    /// Requests that found it full, and were refused.
    pub shed: u64,
    /// The share of successes among the last 100 successes and failed requests.
    pub success_rate: Option<f64>,
    /// The moving average of the time to first output, over successes.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "latency_ms", serialize_with = "crate::millis::span")
    )]
    pub latency: Option<Duration>,
    /// Requests that failed since the last success. A request counts once, however often it is resent.
    pub consecutive_failures: u32,
    /// The time since the last success.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "last_success_ms", serialize_with = "crate::millis::span")
    )]
    pub last_success: Option<Duration>,
    /// The time since the last call that failed through the endpoint's fault.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "last_failure_ms", serialize_with = "crate::millis::span")
    )]
    pub last_failure: Option<Duration>,
    /// What went wrong then, in words that quote nothing.
    pub last_error: Option<String>,
    /// How the last probe went.
    pub last_probe: Option<ProbeResult>,
}

impl EndpointHealth {
    /// `words`, and then what went wrong last, if nothing has gone right since.
    pub(crate) fn with_last_error(&self, words: String) -> String {
        match self.last_error.as_ref().filter(|_| self.consecutive_failures > 0) {
            Some(error) => format!("{words} ({error})"),
            None => words,
        }
    }
}

#[cfg(feature = "serde")]
fn in_one_word<S: serde::Serializer>(state: &Availability, to: S) -> Result<S::Ok, S::Error> {
    match state {
        Availability::Ready => to.serialize_str("ready"),
        Availability::Degraded { .. } => to.serialize_str("degraded"),
        Availability::OnTrial { .. } => to.serialize_str("on_trial"),
        Availability::Shut { reason, .. } => serde::Serialize::serialize(reason, to),
    }
}

/// The health of every endpoint at one moment. It displays as a table.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report {
    /// Healthy if every endpoint is, unhealthy if every endpoint is, and otherwise degraded.
    pub status: Status,
    /// The endpoints in the order given, or the origins by name.
    pub endpoints: Vec<EndpointHealth>,
}

impl Report {
    pub(crate) fn new(endpoints: Vec<EndpointHealth>) -> Self {
        let are_all = |status: &Status| endpoints.iter().all(|each| each.status == *status);
        let status = [Status::Healthy, Status::Unhealthy].into_iter().find(are_all);
        Self { status: status.unwrap_or(Status::Degraded), endpoints }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> =
            self.endpoints.iter().map(|each| each.name.escape_debug().to_string()).collect();
        let width =
            names.iter().map(|name| name.chars().count()).fold("endpoint".len(), usize::max);
        write!(
            f,
            "{:width$}  status     circuit      latency  success   requests     errors",
            "endpoint"
        )?;
        for (name, endpoint) in names.iter().zip(&self.endpoints) {
            let EndpointHealth { status, requests, errors, .. } = endpoint;
            let circuit = match endpoint.circuit {
                CircuitState::Closed => "closed",
                CircuitState::Open => "open",
                CircuitState::HalfOpen => "half-open",
            };
            let latency = endpoint.latency.map_or("-".into(), |latency| format!("{latency:.1?}"));
            let rate =
                endpoint.success_rate.map_or("-".into(), |rate| format!("{:.0}%", rate * 100.0));
            write!(f, "\n{name:width$}  {status:9}  {circuit:9}  {latency:>9}  {rate:>7}")?;
            write!(f, "  {requests:>9}  {errors:>9}")?;
            if let EndpointHealth { limit: Some(limit), queued, spilled, shed, .. } = endpoint {
                write!(f, "  limit {limit}: {queued} queued, {spilled} spilled, {shed} shed")?;
            }
            if let Some(reason) = &endpoint.reason {
                write!(f, "  {reason}")?;
            }
        }
        Ok(())
    }
}
