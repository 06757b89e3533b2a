use std::{
    fmt,
    time::{Duration, SystemTime},
};

use backstop_core::ConfigError;
#[cfg(feature = "serde")]
use backstop_core::config::duration;

backstop_core::config! {
    /// When a [`Monitor`](crate::Monitor) raises an alert, and when it calls an incident over.
    pub struct AlertConfig {
        /// Alerts when the moving average of the time to first output is above this. Without it,
        /// an endpoint is still held to its own usual pace: see [`Cause::Overdue`]. Default: none.
        latency: Option<Duration> ["duration::optional"] = None,
        /// Alerts when the share of successes falls below this; 0 never does. Default: 0.95.
        success_rate: f64 = 0.95,
        /// Alerts when this many requests fail in a row; 0 never does. Default: 3.
        consecutive_failures: u32 = 3,
        /// How long an endpoint must be well before its incident is over. Default: 30 s.
        calm: Duration ["duration::required"] = Duration::from_secs(30),
    }
}

impl AlertConfig {
    /// Reports the first mistake in the settings, as starting a monitor would.
    pub fn check(&self) -> Result<(), ConfigError> {
        let is_share = (0.0..=1.0).contains(&self.success_rate);
        ConfigError::ensure(is_share, "success_rate", "must be from 0 to 1")?;
        ConfigError::ensure(self.latency != Some(Duration::ZERO), "latency", "must be above zero")
    }
}

/// What began an incident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Cause {
    /// The endpoint's key was refused, or has no credit.
    Parked,
    /// Too many requests failed in a row.
    ConsecutiveFailures,
    /// Too few requests succeed.
    SuccessRate,
    /// First output takes longer than [`AlertConfig::latency`](AlertConfig#structfield.latency).
    Latency,
    /// So many calls are far slower than is usual for the endpoint that it is degraded.
    Overdue,
    /// Its probes fail.
    Probes,
}

/// Which end of an incident an [`Alert`] marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub enum AlertState {
    /// It has begun.
    Firing,
    /// It is over.
    Resolved,
}

/// News of an incident at one endpoint. It quotes no URI, header or body.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Alert {
    /// The endpoint's name, or the origin's `host:port`.
    pub endpoint: String,
    /// Whether the incident has begun or is over.
    pub state: AlertState,
    /// What began it.
    pub cause: Cause,
    /// What happened, in words.
    pub message: String,
    /// When. It serializes as `at_ms`, in milliseconds since 1970.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "at_ms", serialize_with = "crate::millis::since_epoch")
    )]
    pub at: SystemTime,
}

impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.endpoint.escape_debug(), self.message)
    }
}
