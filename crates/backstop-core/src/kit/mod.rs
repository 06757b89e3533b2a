//! The parts that layers are made of. You need these only to write a layer of your own.

mod call;
mod credentials;
mod effort;
mod gather;
mod headers;
#[doc(hidden)]
pub mod loan;
mod merit;
mod observe;
mod origin;
mod packed;
mod queue;
mod quota;
mod replay;
mod scope;
mod snapshot;
#[doc(hidden)]
pub mod sync;
mod table;
mod tally;
mod time;
mod wait;

pub use crate::bounds::ResponseBody;
pub use call::{Call, ready};
pub use credentials::{
    CREDENTIAL_HEADERS, CREDENTIAL_PARAMETERS, caller_partition, is_credential_parameter,
};
pub use effort::{Effort, Outlook, Sent, Step};
pub use gather::Gather;
pub use headers::{remove_headers, remove_hop_by_hop};
pub use observe::{End, Observed, ObservedBody, Observer};
pub use origin::{path_under, same_origin};
pub use queue::{Place, Queue};
pub use quota::{Quota, Resource, quotas};
pub use replay::Replay;
pub use scope::{Entered, Expiry, Scope};
pub use snapshot::{Keeping, Latitude, Snapshot, is_harmless};
pub use table::{Lease, Table};
pub use tally::{Share, Tally};
pub use time::{after, doubled, lend_now, now};
pub use wait::{retry_after, stated_wait};

pub(crate) use origin::Origin;
pub(crate) use queue::Lines;

/// Serde helpers for settings: durations are written as `"500ms"` or `"1m 30s"`.
#[cfg(feature = "serde")]
pub use jiff::fmt::serde::unsigned_duration::friendly::compact as duration;

/// The cap on a request's attempts where no layer sets one.
pub const DEFAULT_ATTEMPTS: u32 = 4;

/// A request extension by which failover tells a breaker that no other endpoint is usable.
#[derive(Clone, Copy, Debug)]
pub struct LastResort;
