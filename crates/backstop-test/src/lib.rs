//! A fake LLM provider that fails when and how you tell it to.
//!
//! A [`Fake`] is a tower `Service` that runs in memory, on paused tokio time too. With the default
//! `server` feature it also listens on a loopback port. A script picks the [`Reply`] to each
//! [`Call`], and the fake keeps a record of what it was sent.
//!
//! ```
//! use backstop_test::{Fake, Reply, chat_request, read_body};
//! use tower::ServiceExt;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! let fake = Fake::new("primary");
//! fake.sequence([Reply::status(503)], Reply::ok());
//!
//! let first = fake.clone().oneshot(chat_request("http://primary")).await?;
//! assert_eq!(first.status(), 503);
//!
//! let second = fake.clone().oneshot(chat_request("http://primary")).await?;
//! assert!(read_body(second).await.text().contains("Hello from primary"));
//! assert_eq!(fake.count(), 2);
//! # Ok(())
//! # }
//! ```

mod body;
mod dialect;
mod fake;
mod helpers;
mod hosts;
mod record;
mod render;
mod reply;
#[cfg(feature = "server")]
mod server;
mod workers;

pub use body::FakeBody;
pub use fake::{Fake, ResponseFuture};
pub use helpers::{Received, chat_request, post_json, read_body, stream_request};
pub use hosts::Hosts;
pub use record::Call;
pub use reply::{End, Reply};
#[cfg(feature = "server")]
pub use server::Server;
pub use workers::{Work, Workers};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
