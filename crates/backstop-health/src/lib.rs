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
//! for endpoint in handle.endpoints() {
//!     println!("{}: {:?}, {} errors", endpoint.name, endpoint.status, endpoint.errors);
//! }
//! ```

mod future;
mod latency;
mod layer;
mod marks;
mod probe;
mod stats;
mod tracker;

pub use future::{HealthFuture, Watcher};
pub use layer::{Health, HealthConfig, HealthLayer};
pub use probe::{ProbeHandle, ProbeResult};
pub use stats::{EndpointHealth, HealthHandle, Status};
