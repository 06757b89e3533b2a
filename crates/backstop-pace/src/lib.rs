//! A tower layer that makes every request obey a server's `Retry-After` and rate-limit headers.
//!
//! One request's `Retry-After` holds back all requests to that origin, account and
//! [`Partition`](backstop_core::Partition). Limit headers feed a local token bucket, so that calls
//! slow down before the first 429. Requests that must wait do so in order, within bounds and their
//! deadlines, and leave gradually. Inside failover they go to another endpoint instead.
//!
//! ```
//! use backstop_pace::PaceLayer;
//!
//! let learns = PaceLayer::default();
//! let told = PaceLayer::builder().requests_per_minute(Some(500)).build()?;
//! # Ok::<_, backstop_core::ConfigError>(())
//! ```

mod bucket;
mod future;
mod lane;
mod layer;
mod limit;
mod pacer;
mod ramp;

pub use future::PaceFuture;
pub use layer::{Pace, PaceConfig, PaceLayer};
