//! A tower retry layer for HTTP that obeys `Retry-After` and never repeats a side effect.
//!
//! A request is sent again only if its method is idempotent, the server never processed it, it
//! has an `Idempotency-Key`, or it is marked [`Replayable`](backstop_core::Replayable). Waits
//! double, with jitter; a wait that the server states is never cut short; and a
//! [`Budget`](backstop_core::Budget) keeps retries from multiplying an outage.
//!
//! ```
//! use backstop_retry::RetryLayer;
//! use std::time::Duration;
//!
//! let usual = RetryLayer::default();
//! let patient = RetryLayer::builder().attempts(Some(6)).backoff(Duration::from_secs(1)).build()?;
//! # Ok::<_, backstop_core::ConfigError>(())
//! ```
//!
//! When every attempt fails, the caller gets the best failure, and with it a
//! [`Ledger`](backstop_core::Ledger) of what happened.

mod future;
mod layer;
mod policy;

pub use future::RetryFuture;
pub use layer::{Retry, RetryConfig, RetryLayer};
