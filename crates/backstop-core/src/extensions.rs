//! Extensions that tell the layers about one request.

use std::{hash::Hasher, time::Duration};

use http::{HeaderName, Response};
use siphasher::sip::SipHasher13;
use tokio::time::Instant;

use crate::time::after;

/// Marks a request as harmless to send twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Replayable;

/// Marks a request whose body is read while it is sent. Its caller may be the slow one, so no
/// endpoint is blamed for the time that it takes. Retry and failover mark a body that they can
/// neither keep nor watch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Upload;

/// A caller's own deadline for one request. Its expiry is never held against an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(pub Instant);

impl Deadline {
    /// A deadline `limit` from now.
    pub fn after(limit: Duration) -> Self {
        Self(after(Instant::now(), limit))
    }
}

/// How much of an endpoint's token allowance a request is expected to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight(pub u64);

/// The most output that a request asks for, in any unit. Requests that ask for far more than others
/// are timed apart from them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AnswerSize(pub u64);

/// Separates calls whose times to first output cannot be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallKind {
    /// The answer comes in one piece.
    #[default]
    Whole,
    /// The answer is a stream.
    Stream,
    /// The answer comes in one piece, and far sooner than the endpoint's main work.
    Brief,
}

impl CallKind {
    /// How many kinds there are; `kind as usize` is less than this.
    pub const COUNT: usize = 3;

    /// Reads the request's extension.
    #[inline]
    pub fn of<B>(request: &http::Request<B>) -> Self {
        request.extensions().get().copied().unwrap_or_default()
    }
}

/// A part of an endpoint, such as one model, that has rate limits and failures of its own.
///
/// It is a hash that is the same in every process, so it can be shared and reveals nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Partition(pub u64);

impl Partition {
    /// The partition with this name.
    pub fn named(name: impl AsRef<[u8]>) -> Self {
        Self::default().and(name)
    }

    /// A subdivision of this partition.
    #[must_use]
    pub fn and(self, name: impl AsRef<[u8]>) -> Self {
        let mut hasher = SipHasher13::new_with_keys(self.0, 0);
        hasher.write(name.as_ref());
        Self(hasher.finish())
    }
}

/// Keeps the requests that have the same key on one of several equal endpoints, for its cache.
///
/// It is a hash that is the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Affinity(pub u64);

impl Affinity {
    /// The request header that names a key. Failover does not send it on.
    pub const HEADER: HeaderName = HeaderName::from_static("backstop-affinity");

    /// The key with this name, such as a session's id.
    pub fn named(name: impl AsRef<[u8]>) -> Self {
        Self(Partition::named(name).0)
    }

    /// Reads the request's extension, or else its header.
    pub fn of<B>(request: &http::Request<B>) -> Option<Self> {
        let name = || request.headers().get(Self::HEADER).filter(|name| !name.is_empty());
        request.extensions().get().copied().or_else(|| name().map(Self::named))
    }
}

/// The response header in which failover names the endpoint that answered.
pub const SERVED_BY: HeaderName = HeaderName::from_static("backstop-endpoint");

/// The name of the endpoint that gave this response, if it came through failover.
pub fn served_by<B>(response: &Response<B>) -> Option<&str> {
    response.headers().get(SERVED_BY)?.to_str().ok()
}
