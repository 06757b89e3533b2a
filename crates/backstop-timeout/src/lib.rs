//! Tower layers for an HTTP call's three clocks.
//!
//! | Clock | Covers | Layer |
//! |---|---|---|
//! | deadline | all attempts and waits, until the response is handed over | [`DeadlineLayer`], outermost |
//! | attempt | one attempt, until the response is handed over | [`TimeoutLayer`], inside any breaker |
//! | idle | each gap in the body's output | [`TimeoutLayer`] |
//!
//! No clock limits a body's length in time, so a steady stream is never cut.
//!
//! ```
//! use backstop_timeout::{DeadlineLayer, TimeoutLayer};
//! use std::time::Duration;
//!
//! let stack = tower::ServiceBuilder::new()
//!     .layer(DeadlineLayer::new(Duration::from_secs(20))?)
//!     // Retry, failover and the breaker go here.
//!     .layer(TimeoutLayer::builder().attempt(Some(Duration::from_secs(5))).build()?);
//! # Ok::<_, backstop_core::ConfigError>(())
//! ```

// The hot paths are `inline(always)`: left to itself, the compiler moves the request and the
// response several more times, which costs a third as much again.
mod attempt;
mod deadline;
mod idle;
mod timer;

pub use attempt::{Timeout, TimeoutConfig, TimeoutFuture, TimeoutLayer};
pub use deadline::{DeadlineFuture, DeadlineLayer, WithDeadline};
pub use idle::IdleBody;
