//! Whole stacks, on paused time and over loopback sockets.

mod estimates;
mod evidence;
mod incidents;
mod local_causes;
mod redirects;
mod resuming;
mod scale;
mod separate;
mod steering;
mod support;
mod tls;
mod traffic;
mod uploads;
