//! The bulkhead alone, on paused time.

mod fixed;
mod learned;
mod server;
mod support;
