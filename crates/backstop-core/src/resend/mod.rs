//! Keeps a copy of a request, and says when it may be sent again.

mod packed;
mod recording;
mod snapshot;
mod strategy;

pub use snapshot::{PendingSnapshot, ResendScope, Snapshot, is_harmless};
pub use strategy::{Cloned, Collected, Resend};
