//! Whole stacks, on paused time and over loopback sockets.

mod incidents;
mod scale;
mod support;
mod tls;
