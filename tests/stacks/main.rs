//! Whole stacks, on paused time and over loopback sockets.

mod estimates;
mod evidence;
mod incidents;
mod load;
mod local_causes;
mod overload;
mod redirects;
mod resuming;
mod scale;
mod separate;
mod steering;
mod support;
mod tls;
mod traffic;
mod uploads;
