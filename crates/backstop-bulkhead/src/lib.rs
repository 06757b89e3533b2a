//! A tower layer that limits the calls under way, to a fixed number or to a capacity that it learns.
//!
//! A call holds its permit until its body ends. Requests that find none free wait here, where that
//! costs the server nothing, in order of [`Priority`](backstop_core::Priority). One that cannot make
//! its deadline is refused at once. Inside failover they go to another endpoint instead.
//!
//! ```
//! use backstop_bulkhead::BulkheadLayer;
//! use backstop_test::{Fake, Reply, chat_request};
//! use std::time::Duration;
//! use tower::{Layer, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let second = Duration::from_secs(1);
//! let server = Fake::new("api").sequence([], Reply::ok().delay(second));
//! let client = BulkheadLayer::builder().max_in_flight(1).build()?.layer(server.clone());
//!
//! // The second call waits for the first.
//! let call = async || client.clone().oneshot(chat_request("http://api")).await.map(drop);
//! tokio::try_join!(call(), call())?;
//! assert_eq!(server.calls()[1].at, second);
//! # Ok(()) }
//! ```
//!
//! The default layer has no limit until its calls show that the server is queueing them. On a
//! server's own routes, use [`BulkheadLayer::for_server`].

mod call;
mod config;
mod future;
mod layer;
mod learn;
mod limiter;
mod server;

pub use call::{AdmittedCall, BulkheadBody};
pub use config::BulkheadConfig;
pub use future::BulkheadFuture;
pub use layer::{Bulkhead, BulkheadLayer};
pub use server::{ServerBulkhead, ServerBulkheadFuture, ServerBulkheadLayer};
