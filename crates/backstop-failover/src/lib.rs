//! A tower layer that spreads HTTP calls over endpoints, and moves on when one fails.
//!
//! Requests go to the first endpoint that is ready, and return to it when it recovers. Each
//! endpoint gets its own URL and credentials, and never anyone else's. A failed request goes to
//! each other endpoint once, if it is safe to resend; repeats are the retry layer's job. When no
//! endpoint can take a request it waits its turn, unless that would be in vain.
//!
//! ```
//! use backstop_failover::{Endpoint, FailoverLayer};
//! use backstop_test::{Fake, Hosts, Reply, chat_request};
//! use tower::{Layer, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let network = Hosts::new([&Fake::new("a").always(Reply::refuse()), &Fake::new("b")]);
//! let failover = FailoverLayer::new([
//!     Endpoint::new("primary", "http://a").bearer("key-a"),
//!     Endpoint::new("backup", "http://b").bearer("key-b"),
//! ])?;
//!
//! let response = failover.layer(network).oneshot(chat_request("")).await?;
//! assert_eq!(backstop_core::served_by(&response), Some("backup"));
//! # Ok(()) }
//! ```
//!
//! Give each endpoint a breaker, pace or health layer with [`FailoverLayer::per_endpoint`], and
//! read who answered with [`served_by`](backstop_core::served_by).

mod address;
mod affinity;
mod balance;
mod balancer;
mod config;
mod credentials;
mod endpoint;
mod endpoint_attempts;
mod flights;
mod future;
mod group;
mod hop_by_hop;
mod layer;
mod member;
mod pool;
mod refusal;
mod rewrite;
mod run;
mod service;
mod services;
mod target;

pub use balance::Balance;
pub use config::FailoverConfig;
pub use endpoint::Endpoint;
pub use future::FailoverFuture;
pub use hop_by_hop::remove_hop_by_hop;
pub use layer::{Bare, FailoverLayer, PerEndpoint};
pub use member::{FailoverBody, InFlightCall};
pub use rewrite::{Rewrite, RewriteFuture, RewriteLayer};
pub use service::Failover;
