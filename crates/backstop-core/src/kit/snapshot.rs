//! The copy of a request from which it is sent again, and the rules for when it may be.

use std::{
    fmt,
    future::poll_fn,
    task::{Context, Poll, Waker},
};

use http::{Extensions, Method, Request, Version, header};
use http_body::Body;

use super::{Gather, packed::PackedHead};
use crate::{Error, Ledger, Replayable, Resend, Upload};

/// Where a request that has failed may be sent next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Latitude {
    /// To any endpoint: it is harmless, or was never processed.
    Anywhere,
    /// Only to the endpoint that may have processed it, which knows its `Idempotency-Key`.
    SameEndpoint,
    /// Nowhere.
    Nowhere,
}

/// Whether sending a request twice is known to do no harm.
#[inline]
pub fn is_harmless(method: &Method, extensions: &Extensions) -> bool {
    method.is_idempotent() || extensions.get::<Replayable>().is_some()
}

/// A request on its way to having a [`Snapshot`] taken.
#[derive(Debug)]
pub struct Keeping {
    read: Gather,
    cap: usize,
}

impl Keeping {
    /// Will keep a body of up to `cap` bytes.
    #[inline]
    pub fn new(cap: usize) -> Self {
        Self { read: Gather::default(), cap }
    }

    /// Takes the snapshot if the body is at hand. If not, go on with [`finish`](Self::finish).
    ///
    /// There is no snapshot of a request whose body cannot be kept.
    #[inline(always)]
    pub fn now<B: Body, R: Resend<B>>(
        &mut self,
        request: &mut Request<B>,
    ) -> Poll<Result<Option<Snapshot<B, R>>, Error>> {
        self.poll(request, &mut Context::from_waker(Waker::noop()))
    }

    /// Waits for the body, and takes the snapshot.
    pub async fn finish<B: Body, R: Resend<B>>(
        mut self,
        request: &mut Request<B>,
    ) -> Result<Option<Snapshot<B, R>>, Error> {
        poll_fn(|cx| self.poll(request, cx)).await
    }

    #[inline(always)]
    fn poll<B: Body, R: Resend<B>>(
        &mut self,
        request: &mut Request<B>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Snapshot<B, R>>, Error>> {
        let headers = request.headers();
        let declared = || headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse::<u64>().ok();
        if request.body().size_hint().exact().or_else(declared) > Some(self.cap as u64)
            || headers.contains_key(header::TRAILER)
        {
            return Poll::Ready(Ok(pass_on(request)));
        }
        R::poll_keep(request.body_mut(), &mut self.read, self.cap, cx).map_ok(|kept| {
            Some(Snapshot {
                body: kept.or_else(|| pass_on(request))?,
                method: request.method().clone(),
                version: request.version(),
                head: PackedHead::new(request.uri(), request.headers()),
                extensions: request.extensions().clone(),
            })
        })
    }
}

/// Nothing is kept of this request.
#[cold]
fn pass_on<B, T>(request: &mut Request<B>) -> Option<T> {
    request.extensions_mut().insert(Upload);
    None
}

/// A copy of a request.
pub struct Snapshot<B, R: Resend<B>> {
    method: Method,
    version: Version,
    head: PackedHead,
    extensions: Extensions,
    body: R::Kept,
}

impl<B, R: Resend<B>> Snapshot<B, R> {
    /// Makes the request anew.
    pub fn request(&self) -> Request<B> {
        let mut request = Request::new(R::rebuild(&self.body));
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.head.uri();
        *request.version_mut() = self.version;
        *request.headers_mut() = self.head.headers();
        *request.extensions_mut() = self.extensions.clone();
        request
    }

    /// The extensions that the request came with.
    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    /// Marks the request [`Replayable`].
    pub fn mark_replayable(&mut self) {
        self.extensions.insert(Replayable);
    }

    /// Whether sending the request twice is known to do no harm.
    pub fn is_harmless(&self) -> bool {
        is_harmless(&self.method, &self.extensions)
    }

    /// Whether the request has an `Idempotency-Key`.
    pub fn has_idempotency_key(&self) -> bool {
        self.head.has_header("idempotency-key")
    }

    /// Where the request may go, given what has happened to it.
    pub fn latitude(&self, ledger: &Ledger) -> Latitude {
        if self.is_harmless() || !ledger.may_have_been_processed() {
            Latitude::Anywhere
        } else if self.has_idempotency_key() {
            Latitude::SameEndpoint
        } else {
            Latitude::Nowhere
        }
    }
}

impl<B, R: Resend<B>> fmt::Debug for Snapshot<B, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("method", &self.method).finish_non_exhaustive()
    }
}
