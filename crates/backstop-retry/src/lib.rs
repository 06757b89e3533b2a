//! A tower retry layer for HTTP that obeys `Retry-After` and never repeats a side effect.
//!
//! A request is sent again only if its method is idempotent, the server never processed it, it
//! has an `Idempotency-Key`, or it is marked [`Replayable`](backstop_core::Replayable). Waits
//! double, with jitter; a wait that the server states is never cut short; and a
//! [`Budget`](backstop_core::Budget) keeps retries from multiplying an outage.
//!
//! ```
//! use backstop_retry::RetryLayer;
//! use backstop_test::{Fake, Reply, chat_request};
//! use std::time::Duration;
//! use tower::{Layer, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Fake::new("api").sequence([Reply::rate_limited(Duration::from_secs(2))], Reply::ok());
//! let client = RetryLayer::builder().attempts(6).build()?.layer(server.clone());
//!
//! let response = client.oneshot(chat_request("http://api")).await?;
//! assert_eq!(response.status(), 200);
//! assert_eq!(server.count(), 2);
//! # Ok(()) }
//! ```
//!
//! When every attempt fails, the caller gets the best failure, and with it a
//! [`Ledger`](backstop_core::Ledger) of what happened.

mod config;
mod free;
mod future;
mod layer;
mod policy;

pub use config::RetryConfig;
pub use future::{RetryBody, RetryFuture};
pub use layer::{Retry, RetryLayer};
