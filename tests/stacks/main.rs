//! Whole stacks, on paused time and over loopback sockets.

mod incidents;
mod scale;
mod secrets;
mod support;
mod tls;
