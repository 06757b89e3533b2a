//! A client for LLM APIs, with every layer around it.
//!
//! ```no_run
//! use backstop::llm::{Client, Message, Provider};
//!
//! # async fn run(key_a: String, key_b: String) -> Result<(), Box<dyn std::error::Error>> {
//! let llm = Client::builder()
//!     .endpoint(Provider::openai("https://a.example/v1").key(key_a).model("big"))
//!     .endpoint(Provider::openai("https://b.example/v1").key(key_b).model("other"))
//!     .build()?;
//! let answer = llm.chat([Message::user("Hello")]).await?;
//! println!("{} says {}", answer.served_by, answer.text);
//! # Ok(()) }
//! ```
//!
//! [`Client`] is also a tower `Service` for any call in any [`Dialect`].

mod address;
mod answer;
mod answer_builder;
mod builder;
mod chat;
mod client;
mod config;
mod connect;
mod stale;
mod stream;
mod surrogates;

pub use answer::{Answer, ToolCall};
pub use backstop_llm::*;
pub use builder::ClientBuilder;
pub use chat::{Chat, Message};
pub use client::Client;
pub use config::{ClientConfig, EndpointConfig};
pub use connect::http_client;
pub use stream::{ChatStream, Delta};
