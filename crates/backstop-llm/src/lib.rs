//! Everything that Backstop knows of LLM providers. No other layer knows any of it.
//!
//! Most users want `backstop::llm::Client`, which stacks these parts in the right order:
//!
//! | Part | Where | Job |
//! |---|---|---|
//! | [`InspectLayer`] | on top | reads the request once, and marks it for the layers below |
//! | [`TierLayer`] | next, if wanted | picks a [`Tier`] by how hard the prompt is |
//! | [`SteerLayer`] | above retry and failover | keeps a request to the endpoints that can serve it, and finds its affinity key |
//! | [`AdaptLayer`] | around each endpoint's client | sets the model, judges by [`LlmRules`], counts [`Spend`] |
//!
//! ```
//! use backstop_llm::{InspectLayer, Provider, Providers};
//! use backstop_test::{Fake, Reply, chat_request};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let providers = Providers::new([Provider::openai("http://a/v1").name("a").model("big")])?;
//! let fake = Fake::new("a").always(Reply::blank());
//! let stack = ServiceBuilder::new()
//!     .layer(InspectLayer::default())
//!     .layer(providers.adapt("a")?)
//!     .service(fake.clone());
//!
//! // A 200 with no output is an error.
//! assert!(stack.oneshot(chat_request("http://a")).await.is_err());
//! assert_eq!(fake.calls()[0].json()["model"], "big");
//! assert_eq!(providers.spend().total.wasted.calls, 1);
//! # Ok(())
//! # }
//! ```

mod adapt;
mod affinity;
mod answer;
mod api;
mod chain;
mod classify;
mod dialect;
mod error_rule;
mod errors;
mod extensions;
mod habits;
mod inspect;
mod json;
mod judge;
mod memory;
mod objects;
mod operation;
mod probe;
mod problem;
mod provider;
mod providers;
mod recent;
mod request;
mod secret;
mod spend;
mod steer;
mod tier;
mod tier_layer;
mod upstream;
mod usage;

pub use adapt::{Adapt, AdaptLayer};
pub use api::{Api, Auth, LimitField};
pub use chain::Chain;
pub use classify::{Prompt, classify};
pub use dialect::Dialect;
pub use error_rule::{ErrorCause, ErrorRule};
pub use extensions::TokenLimit;
pub use inspect::{Inspect, InspectFuture, InspectLayer};
pub use judge::{LlmJudge, LlmRules};
pub use problem::Problem;
pub use provider::{ACCOUNT_HEADERS, Probe, Provider};
pub use providers::Providers;
pub use secret::Secret;
pub use spend::{Price, Spend, SpendReport, Totals};
pub use steer::{Steer, SteerLayer};
pub use tier::Tier;
pub use tier_layer::{TIER, TierFuture, TierLayer, TierService, Tiers};
pub use usage::Usage;
