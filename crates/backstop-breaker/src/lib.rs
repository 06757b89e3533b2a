//! A tower circuit breaker for HTTP.
//!
//! A circuit **opens** when ten calls in a row fail, in the order they were sent, and then refuses
//! calls at once, saying when to come back. After a pause it is **half open**: one trial goes
//! through, and **closes** it by succeeding to the end of its body. Each origin has its own circuit.
//! A caller's mistakes, deadlines and dropped calls never count.
//!
//! ```
//! use backstop_breaker::BreakerLayer;
//! use backstop_core::ErrorKind;
//! use backstop_test::{Fake, Reply, chat_request};
//! use tower::{Layer, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Fake::new("api").always(Reply::status(500));
//! let client = BreakerLayer::builder().failure_threshold(3).build()?.layer(server);
//!
//! for _ in 0..3 {
//!     client.clone().oneshot(chat_request("http://api")).await?;
//! }
//! let refusal = client.oneshot(chat_request("http://api")).await.unwrap_err();
//! assert_eq!(refusal.kind(), ErrorKind::CircuitOpen);
//! # Ok(()) }
//! ```
//!
//! [`BreakerLayer::handle`] reads the circuits, and lets an operator open or reset them.

mod call;
mod circuit;
mod config;
mod handle;
mod layer;
mod machine;
mod outage;
mod partitions;
mod permit;

pub use config::BreakerConfig;
pub use handle::{BreakerHandle, CircuitHandle, CircuitStats};
pub use layer::{Breaker, BreakerBody, BreakerFuture, BreakerLayer};
pub use permit::Permit;
