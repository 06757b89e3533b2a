//! A tower layer that spreads HTTP calls over endpoints, and moves on when one fails.
//!
//! Requests go to the first endpoint that is ready, and return to it when it recovers. Each
//! endpoint gets its own URL and credentials, and never anyone else's. A failed request goes to
//! each other endpoint once, if it is safe to resend; repeats are the retry layer's job. When no
//! endpoint can take a request it waits its turn, unless that would be in vain.
//!
//! ```
//! use backstop_failover::{Endpoint, FailoverLayer};
//!
//! let layer = FailoverLayer::new([
//!     Endpoint::new("primary", "https://a.example/v1").bearer("key-a"),
//!     Endpoint::new("backup", "https://b.example/v1").bearer("key-b"),
//! ])?;
//! # Ok::<_, backstop_core::ConfigError>(())
//! ```
//!
//! Give each endpoint a breaker, pace or health layer with [`FailoverLayer::per_endpoint`], and
//! read who answered with [`served_by`](backstop_core::served_by).

mod balance;
mod endpoint;
mod flights;
mod future;
mod layer;
mod pool;
mod rewrite;
mod run;
mod service;
mod standings;
mod target;
mod usage;

pub use balance::Balance;
pub use endpoint::Endpoint;
pub use future::{FailoverBody, FailoverFuture};
pub use layer::{Bare, FailoverConfig, FailoverLayer, PerEndpoint};
pub use rewrite::{Rewrite, RewriteFuture, RewriteLayer};
pub use service::Failover;
pub use usage::Usage;
