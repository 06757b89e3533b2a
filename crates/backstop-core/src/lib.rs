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

mod bounds;
mod budget;
mod config;
mod error;
mod gate;
pub mod kit;
mod ledger;
mod marks;
mod progress;
mod resend;
mod route;
mod transport;
mod verdict;

pub use bounds::HttpService;
pub use budget::Budget;
pub use config::ConfigError;
pub use error::{BoxError, Error, ErrorKind};
pub use gate::{Availability, Change, CircuitState, Doubt, Gate, Gates, Reason};
pub use ledger::{Attempt, Ledger, Stop};
pub use marks::{CallKind, Deadline, Partition, Replayable, SERVED_BY, Upload, Weight, served_by};
pub use progress::Progress;
pub use resend::{Cloned, Collected, Resend};
pub use route::Route;
pub use verdict::{Class, Verdict};
