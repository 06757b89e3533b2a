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
//! use backstop_core::ErrorKind;
//! use backstop_test::{Fake, Reply, chat_request};
//! use backstop_timeout::{DeadlineLayer, TimeoutLayer};
//! use std::time::Duration;
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = ServiceBuilder::new()
//!     .layer(DeadlineLayer::new(Duration::from_secs(20))?)
//!     // Retry, failover and the breaker go here.
//!     .layer(TimeoutLayer::builder().attempt(Duration::from_secs(5)).build()?)
//!     .service(Fake::new("api").always(Reply::hang()));
//!
//! let error = client.oneshot(chat_request("http://api")).await.unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::AttemptTimeout);
//! # Ok(()) }
//! ```

mod attempt;
mod deadline;
mod idle;
mod timer;

pub use attempt::{Timeout, TimeoutConfig, TimeoutFuture, TimeoutLayer};
pub use deadline::{DeadlineFuture, DeadlineLayer, DeadlineService};
pub use idle::IdleBody;
