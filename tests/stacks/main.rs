//! Whole stacks, on paused time and over loopback sockets.

mod incidents;
mod secrets;
mod support;
mod tls;
