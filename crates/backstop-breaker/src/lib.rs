//! A tower circuit breaker for HTTP.
//!
//! A circuit **opens** when ten calls in a row fail, in the order they were sent, and then refuses
//! calls at once, saying when to come back. After a pause it is **half open**: one trial goes
//! through, and **closes** it by succeeding to the end of its body. Each origin has its own circuit.
//! A caller's mistakes, deadlines and dropped calls never count.
//!
//! ```
//! use backstop_breaker::BreakerLayer;
//!
//! let layer = BreakerLayer::builder().failure_threshold(5).build()?;
//! let handle = layer.handle();
//! handle.circuit(&"https://api.example".parse()?).force_open();
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

mod circuit;
mod config;
mod handle;
mod layer;
mod machine;
mod runs;

pub use circuit::Permit;
pub use config::BreakerConfig;
pub use handle::{BreakerHandle, BreakerStats, CircuitHandle};
pub use layer::{Breaker, BreakerFuture, BreakerLayer};
