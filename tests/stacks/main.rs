//! Whole stacks, on paused time and over loopback sockets.

mod incidents;
mod scale;
mod steering;
mod support;
mod tls;
