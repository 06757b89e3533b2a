//! The fake, through its public API.

mod memory;
#[cfg(feature = "server")]
mod socket;
