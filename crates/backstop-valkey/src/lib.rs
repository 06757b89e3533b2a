//! Lets replicas that use the same endpoints tell each other what they learn, through Valkey or
//! Redis: a server's "wait", a parked key, an operator's drain, and as a hint an open breaker.
//!
//! A [`Fleet`] reads and writes [`Gate`](backstop_core::Gate)s from tasks of its own. No request
//! ever waits for the store, and while the store is away each replica goes on with what it knows.
//!
//! ```no_run
//! use backstop_core::Gate;
//! use backstop_valkey::Fleet;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), backstop_core::ConfigError> {
//! // With a `Stack`, the gates are `stack.handle().gates()`.
//! let gate = Gate::new("primary");
//! let fleet = Fleet::builder("redis://127.0.0.1:6379").namespace("shop").start()?;
//! fleet.share([gate]);
//! println!("the link is {}", fleet.link());
//! # Ok(()) }
//! ```

mod builder;
mod entry;
mod field;
mod fleet;
mod link;
mod store;
mod view;

pub use builder::FleetBuilder;
pub use fleet::Fleet;
pub use link::{Link, LinkState};
