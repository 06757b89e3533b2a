//! A tower layer that judges a response by its body, so that a failed 200 is not handed over.
//!
//! A response is held until its *commit point*: the whole of a plain body, or a stream's first
//! real output. A failure before that point is an `Err`, which retry and failover can act on
//! unseen. After it, whole events pass unchanged and at once, and a failure fails the body. A
//! non-2xx response stays `Ok`, with its body intact. A compressed body is decoded to be judged.
//!
//! ```
//! use backstop_core::Class;
//! use backstop_test::{Fake, Reply, chat_request};
//! use backstop_validate::{Flaw, ValidateLayer};
//! use tower::{Layer, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let validate = ValidateLayer::default().check_body(|_head, body| match body {
//!     b"{}" => Err(Flaw::invalid("the answer is empty")),
//!     _ => Ok(()),
//! });
//! let client = validate.layer(Fake::new("api").always(Reply::body(200, "{}")));
//!
//! let error = client.oneshot(chat_request("http://api")).await.unwrap_err();
//! assert_eq!(error.verdict().class(), Class::Invalid);
//! # Ok(()) }
//! ```
//!
//! For rules that keep state or depend on the request, implement [`Rules`].

mod body;
mod checks;
mod coding;
mod config;
mod decoded;
mod event;
mod future;
mod hold;
mod layer;
mod rules;
mod stream;

pub use body::ValidateBody;
pub use checks::Checks;
pub use config::ValidateConfig;
pub use event::{Event, Format};
pub use future::ValidateFuture;
pub use layer::{Validate, ValidateLayer};
pub use rules::{Flaw, Judge, Plan, Rules, Signal};
