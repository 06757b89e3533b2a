//! Tower layers that keep HTTP calls working when the other side fails.
//!
//! [`Stack`] puts them around any HTTP client in the right order:
//!
//! ```text
//! deadline > retry > failover > per endpoint [ pace > bulkhead > breaker > health > rewrite > timeouts > client ]
//! ```
//!
//! ```no_run
//! use backstop::{Endpoint, Stack};
//! use http_body_util::Full;
//! use hyper_util::{client::legacy::Client, rt::TokioExecutor};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Stack::builder()
//!     .endpoint(Endpoint::new("primary", "http://a.example/api").bearer("key-a"))
//!     .endpoint(Endpoint::new("backup", "http://b.example/api").bearer("key-b"))
//!     .build(Client::builder(TokioExecutor::new()).build_http())?;
//! let response = client.send(http::Request::get("/widgets").body(Full::default())?).await?;
//! println!("{:?} answered {}", backstop::served_by(&response), response.status());
//! # Ok(()) }
//! ```
//!
//! Each layer also works alone, and has a feature and a module of its own here.

mod client;
#[cfg(feature = "llm")]
pub mod llm;
#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "stack")]
mod stack;

#[cfg(feature = "reqwest")]
pub use self::reqwest::Reqwest;
pub use backstop_core::*;
pub use client::{Body, BoxClient, BoxFuture};
#[cfg(feature = "stack")]
pub use stack::{Member, Stack, StackBuilder, StackConfig, StackHandle};
#[cfg(feature = "breaker")]
pub use {backstop_breaker as breaker, backstop_breaker::BreakerLayer};
#[cfg(feature = "bulkhead")]
pub use {backstop_bulkhead as bulkhead, backstop_bulkhead::BulkheadLayer};
#[cfg(feature = "failover")]
pub use {
    backstop_failover as failover,
    backstop_failover::{Endpoint, FailoverLayer},
};
#[cfg(feature = "health")]
pub use {backstop_health as health, backstop_health::HealthLayer};
#[cfg(feature = "pace")]
pub use {backstop_pace as pace, backstop_pace::PaceLayer};
#[cfg(feature = "retry")]
pub use {backstop_retry as retry, backstop_retry::RetryLayer};
#[cfg(feature = "timeout")]
pub use {
    backstop_timeout as timeout,
    backstop_timeout::{DeadlineLayer, TimeoutLayer},
};
#[cfg(feature = "validate")]
pub use {backstop_validate as validate, backstop_validate::ValidateLayer};
#[cfg(feature = "valkey")]
pub use {backstop_valkey as valkey, backstop_valkey::Fleet};
