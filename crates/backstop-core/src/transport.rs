//! Tells from a client's error whether the server can have seen the request.
//!
//! The errors of hyper, h2 and tower are known by their text, so that no layer depends on those crates.

use std::{error::Error as StdError, io, iter};

use crate::{BoxError, Class, Error, ErrorKind};

/// Bounds the walk, since nothing stops a chain of sources from being a cycle.
pub(crate) const MAX_DEPTH: usize = 32;

/// How the errors begin that prove that no server had the request.
const NEVER_ARRIVED: [&str; 4] = [
    "client error (Connect)",
    // It could not be handed to any connection.
    "client error (Canceled)",
    "stream error received: refused stream",
    // h2 gives a graceful GOAWAY only to the streams above the last one that the server took.
    "connection error received: not a result of an error",
];

/// How the errors begin that blame the request's URI, method, version or body.
const MISUSE: [&str; 3] =
    ["client error (User", "error from user's Body", "stream error sent by user"];

/// What tower's `LoadShed` says of a request that it has not passed on.
const LOAD_SHED: &str = "service overloaded";

/// How the errors begin with which tower's `Buffer` says that its own task has ended.
const LOCAL: [&str; 2] = ["buffer's worker closed", "buffered service failed"];

type Cause<'a> = &'a (dyn StdError + 'static);

pub(crate) fn judge(error: BoxError) -> Error {
    let first: Cause<'_> = &*error;
    let known = iter::successors(Some(first), |&e| e.source()).take(MAX_DEPTH).find_map(recognise);
    known.unwrap_or(Error::new(ErrorKind::Transport, Class::Transient)).with_source(error)
}

fn recognise(error: Cause<'_>) -> Option<Error> {
    if let Some(ours) = error.downcast_ref::<Error>() {
        return Some(Error::new(ours.kind(), ours.verdict()));
    }
    let text = error.to_string();
    let begins = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    let io_kind = error.downcast_ref().map(io::Error::kind);
    if io_kind == Some(io::ErrorKind::ConnectionRefused) || begins(&NEVER_ARRIVED) {
        Some(Error::new(ErrorKind::Connect, Class::Transient))
    } else if text == LOAD_SHED {
        Some(Error::new(ErrorKind::QueueFull, Class::Unsuitable))
    } else if begins(&LOCAL) {
        Some(Error::new(ErrorKind::Transport, Class::Unsuitable))
    } else if begins(&MISUSE) {
        Some(Error::bad_request("the client rejected its URI, method, version or body"))
    } else {
        None
    }
}
