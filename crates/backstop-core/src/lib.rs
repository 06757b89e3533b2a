//! The vocabulary that every Backstop layer shares.
//!
//! Layers agree on what happened to a call by reading one [`Verdict`], report trouble with one
//! [`Error`], log attempts in one [`Ledger`], and share an endpoint's availability through a
//! [`Gate`]. Callers steer a request with extensions such as [`Replayable`], [`Deadline`] and
//! [`Route`].
//!
//! ```
//! use backstop_core::{Class, Verdict};
//! use std::time::Duration;
//!
//! let response = http::Response::builder().status(429).header("retry-after", "7").body(())?;
//! let verdict = Verdict::of(Ok(&response));
//! assert_eq!(verdict.class(), Class::Throttled);
//! assert_eq!(verdict.wait(), Some(Duration::from_secs(7)));
//! # Ok::<_, http::Error>(())
//! ```
//!
//! The modules are for writing a layer. [`context`] has an example of one.

pub mod attempts;
pub mod body;
pub mod config;
pub mod context;
pub mod counter;
pub mod credentials;
pub mod evidence;
pub mod headers;
pub mod observe;
pub mod origin;
pub mod permits;
pub mod queue;
pub mod rate_limit;
pub mod resend;
pub mod service;
pub mod state;
pub mod sync;
pub mod time;

mod bounds;
mod budget;
mod error;
mod extensions;
mod gate;
mod ledger;
mod progress;
mod route;
mod transport;
mod verdict;

pub use body::RequestBody;
pub use bounds::{HttpService, ResponseBody};
pub use budget::Budget;
pub use config::ConfigError;
pub use context::RequestContext;
pub use error::{BoxError, Error, ErrorKind};
pub use extensions::{
    Affinity, AnswerSize, CallKind, Deadline, Partition, Replayable, SERVED_BY, Upload, Weight,
    served_by,
};
pub use gate::{Availability, Change, CircuitState, Doubt, Gate, Gates, Reason};
pub use ledger::{Attempt, Ledger, Stop};
pub use permits::Priority;
pub use progress::Progress;
pub use resend::{Cloned, Collected, Resend};
pub use route::Route;
pub use verdict::{Class, Verdict};
