//! An LLM gateway that fails over between providers: an axum `Router` to nest in your own app, and
//! a program of the same name.
//!
//! ```
//! use backstop_gateway::{Config, Gateway};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let gateway = Gateway::new(Config::parse(
//!     r#"
//!     [[endpoint]]
//!     url = "http://localhost:9001/v1"
//!
//!     [[endpoint]]
//!     url = "http://localhost:9002/v1"
//!     "#,
//! )?)?;
//! let app: axum::Router = axum::Router::new()
//!     .nest("/llm", gateway.router())
//!     .nest("/ops", gateway.monitoring().router());
//! # Ok(()) }
//! ```
//!
//! [`Monitoring`] also works without a gateway, for any stack.

mod access;
mod api;
mod config;
mod failure;
mod gateway;
mod intake;
#[cfg(feature = "metrics")]
mod meters;
mod monitoring;
mod refusal;
mod relay;
mod reply;
mod server;
mod stall;
mod webhook;

pub use access::Access;
pub use config::{Config, ConfigFileError};
pub use failure::ATTEMPTS;
pub use gateway::Gateway;
use intake::Limits;
pub use monitoring::Monitoring;
pub use server::bind;
