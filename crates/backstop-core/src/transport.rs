//! Tells from a client's error whether the server can have seen the request.

use std::{error::Error as StdError, io, iter};

use hyper_util::client::legacy;

use crate::{BoxError, Class, Error, ErrorKind};

/// Bounds the walk, since nothing stops a chain of sources from being a cycle.
const MAX_DEPTH: usize = 32;

pub(crate) fn judge(error: BoxError) -> Error {
    let first: &(dyn StdError + 'static) = &*error;
    let known = iter::successors(Some(first), |&e| e.source()).take(MAX_DEPTH).find_map(recognise);
    known.unwrap_or(Error::new(ErrorKind::Transport, Class::Transient)).with_source(error)
}

fn recognise(error: &(dyn StdError + 'static)) -> Option<Error> {
    if let Some(ours) = error.downcast_ref::<Error>() {
        Some(Error::new(ours.kind(), ours.verdict()))
    } else if never_arrived(error) {
        Some(Error::new(ErrorKind::Connect, Class::Transient))
    } else if is_misuse(error) {
        Some(Error::bad_request("the client rejected its URI, method, version or body"))
    } else {
        None
    }
}

fn never_arrived(error: &(dyn StdError + 'static)) -> bool {
    error.downcast_ref().is_some_and(|e: &legacy::Error| e.is_connect() || is_kind(e, "Canceled"))
        || error
            .downcast_ref()
            .is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::ConnectionRefused)
        || error.downcast_ref().is_some_and(stream_was_refused)
}

/// h2 gives a graceful GOAWAY only to the streams above the last one that the server took.
fn stream_was_refused(error: &h2::Error) -> bool {
    let refusal =
        if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
    error.is_remote() && error.reason() == Some(refusal)
}

/// hyper-util names an error's kind only in its text. It says "Canceled" of a request that it
/// could not hand to any connection.
fn is_kind(error: &legacy::Error, kind: &str) -> bool {
    error.to_string().split_once('(').is_some_and(|(_, named)| named.starts_with(kind))
}

fn is_misuse(error: &(dyn StdError + 'static)) -> bool {
    error.downcast_ref().is_some_and(|e| is_kind(e, "User"))
        // hyper's other "user" errors include a connection task that went away.
        || error.downcast_ref().is_some_and(|e: &hyper::Error| {
            e.is_user() && e.to_string().contains("Body")
        })
}
