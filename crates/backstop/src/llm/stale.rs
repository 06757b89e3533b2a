//! Gives up a kept connection that only brings errors.
//!
//! After a rollout, a connection can lead to a proxy with nothing behind it while a new one would work.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use http::{Request, Response};
use hyper_util::client::legacy::connect::{CaptureConnection, capture_connection};
use tokio::time::Instant;

/// A younger connection is kept, so that an outage costs few handshakes.
const MIN_AGE: Duration = Duration::from_secs(1);

/// A response extension that says when its connection was made.
#[derive(Clone, Copy)]
pub(super) struct ConnectedAt(pub(super) Instant);

#[derive(Default)]
pub(super) struct StaleConnections {
    has_just_failed: AtomicBool,
}

impl StaleConnections {
    /// Finding out a request's connection allocates, so it is done only after a failure.
    pub(super) fn watch<B>(&self, request: &mut Request<B>) -> Option<CaptureConnection> {
        self.has_just_failed.load(Relaxed).then(|| capture_connection(request))
    }

    /// Other requests that are on the connection finish, and no new one gets it.
    pub(super) fn judge<B>(&self, response: &Response<B>, watched: Option<CaptureConnection>) {
        let has_failed = matches!(response.status().as_u16(), 421 | 502..=504);
        if self.has_just_failed.load(Relaxed) != has_failed {
            self.has_just_failed.store(has_failed, Relaxed);
        }
        let is_old =
            || response.extensions().get().is_some_and(|&ConnectedAt(at)| at.elapsed() >= MIN_AGE);
        if let Some(watched) = watched.filter(|_| has_failed && is_old()) {
            watched.connection_metadata().iter().for_each(|connection| connection.poison());
        }
    }
}
