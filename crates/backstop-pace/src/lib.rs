//! A tower layer that makes every request obey a server's `Retry-After` and rate-limit headers.
//!
//! One request's `Retry-After` holds back all requests to that origin, account and
//! [`Partition`](backstop_core::Partition). Limit headers feed a local token bucket, so that calls
//! slow down before the first 429. Requests that must wait do so in order, within bounds and their
//! deadlines, and leave gradually. Inside failover they go to another endpoint instead.
//!
//! ```
//! use backstop_pace::PaceLayer;
//! use backstop_test::{Fake, Reply, chat_request};
//! use std::time::Duration;
//! use tower::{Layer, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let wait = Duration::from_secs(5);
//! let server = Fake::new("api").sequence([Reply::rate_limited(wait)], Reply::ok());
//! let client = PaceLayer::default().layer(server.clone());
//!
//! // One request is told to wait, and the next obeys.
//! client.clone().oneshot(chat_request("http://api")).await?;
//! client.oneshot(chat_request("http://api")).await?;
//! assert!(server.calls()[1].at >= wait);
//! # Ok(()) }
//! ```
//!
//! Limits that are known in advance go in the [`PaceConfig`].

mod bucket;
mod config;
mod future;
mod lane;
mod layer;
mod limit;
mod pacer;
mod ramp;

pub use config::PaceConfig;
pub use future::PaceFuture;
pub use layer::{Pace, PaceLayer};
