//! The gateway's behaviour, over loopback sockets.

mod access;
mod affinity;
mod bulkhead;
mod config;
#[cfg(all(target_os = "linux", feature = "bin"))]
mod endurance;
mod errors;
mod fleet;
mod limits;
mod monitoring;
#[cfg(all(unix, feature = "bin"))]
mod program;
mod rig;
mod serving;
mod spans;
mod streams;
#[cfg(all(unix, feature = "bin"))]
mod tls;
