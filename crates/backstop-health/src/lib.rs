//! A tower layer that tracks each endpoint's health, from real calls and from probes.
//!
//! It keeps statistics for each origin, or inside failover for each endpoint. It also learns how
//! long first output usually takes, and marks a call *overdue* long before any timeout would.
//! When too many calls fail or are overdue it degrades the endpoint's gate, so that failover
//! prefers others. It never refuses or cuts a call itself.
//!
//! ```
//! use backstop_health::{HealthLayer, Status};
//! use backstop_test::{Fake, Reply, chat_request};
//! use tower::{Layer, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let health = HealthLayer::default();
//! let client = health.layer(Fake::new("api").always(Reply::status(500)));
//!
//! for _ in 0..5 {
//!     client.clone().oneshot(chat_request("http://api")).await?;
//! }
//! let report = health.handle().report();
//! assert_eq!(report.status, Status::Unhealthy);
//! println!("{report}");
//! # Ok(()) }
//! ```
//!
//! A [`Monitor`] raises [`Alert`]s and keeps a short history. With the `metrics` feature, calls are
//! counted and timed through the `metrics` crate; with `serde`, the [`Report`] serializes.

mod alert;
mod config;
mod future;
mod gaps;
mod incident;
mod layer;
#[cfg(feature = "metrics")]
mod meters;
#[cfg(feature = "serde")]
mod millis;
mod monitor;
mod probe;
mod report;
mod stats;
mod tracker;
mod watcher;

pub use alert::{Alert, AlertConfig, AlertState, Cause};
pub use config::HealthConfig;
pub use future::{HealthBody, HealthFuture};
pub use layer::{Health, HealthLayer};
pub use monitor::{Monitor, Sample};
pub use probe::ProbeHandle;
pub use report::{EndpointHealth, ProbeResult, Report, Status};
pub use stats::HealthHandle;
pub use watcher::Watcher;
