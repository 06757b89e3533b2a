//! Whole stacks, on paused time and over loopback sockets.

mod incidents;
mod redirects;
mod resuming;
mod scale;
mod separate;
mod steering;
mod support;
mod tls;
mod uploads;
