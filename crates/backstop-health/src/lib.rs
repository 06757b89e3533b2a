//! A tower layer that tracks each endpoint's health, from real calls and from probes.
//!
//! It keeps statistics for each origin, or inside failover for each endpoint. It also learns how
//! long first output usually takes, and marks a call *overdue* long before any timeout would.
//! When too many calls fail or are overdue it degrades the endpoint's gate, so that failover
//! prefers others. It never refuses or cuts a call itself.
//!
//! ```
//! use backstop_health::HealthLayer;
//!
//! let layer = HealthLayer::default();
//! let handle = layer.handle();
//! // Put `layer` around a client and make some calls. Then:
//! println!("{}", handle.report());
//! ```
//!
//! A [`Monitor`] raises [`Alert`]s and keeps a short history. With the `metrics` feature, calls are
//! counted and timed through the `metrics` crate; with `serde`, the [`Report`] serializes.

mod alert;
mod future;
mod incident;
mod latency;
mod layer;
mod marks;
#[cfg(feature = "metrics")]
mod meters;
#[cfg(feature = "serde")]
mod millis;
mod monitor;
mod probe;
mod report;
mod stats;
mod tracker;

pub use alert::{Alert, AlertConfig, AlertState, Cause};
pub use future::{HealthFuture, Watcher};
pub use layer::{Health, HealthConfig, HealthLayer};
pub use monitor::{Monitor, Sample};
pub use probe::{ProbeHandle, ProbeResult};
pub use report::{EndpointHealth, Report, Status};
pub use stats::HealthHandle;
