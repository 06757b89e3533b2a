//! The copy of a request from which it is sent again, and the rules for when it may be.

use std::{
    fmt,
    future::poll_fn,
    mem,
    task::{Context, Poll, Waker, ready},
};

use http::{Extensions, Method, Request, Version, header};
use http_body::Body;

use super::{
    Resend,
    packed::PackedHead,
    recording::{PIECE, Recordable, Recorder},
};
use crate::{
    Error, Ledger, Replayable, RequestContext, Upload,
    body::{BytesBuilder, UploadProgress},
};

/// A body of up to this size takes little time to send, so its attempt keeps its usual limit.
const QUICK_UPLOAD: u64 = 1 << 20;

/// Where a request that has failed may be sent next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResendScope {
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
pub struct PendingSnapshot {
    read: BytesBuilder,
    cap: usize,
}

impl PendingSnapshot {
    /// Will keep a body of up to `cap` bytes.
    #[inline]
    pub fn new(cap: usize) -> Self {
        Self { read: BytesBuilder::default(), cap }
    }

    /// Takes the snapshot, unless the body must first be waited for with [`finish`](Self::finish).
    ///
    /// A stream of a type that can be recorded is never waited for. Of a request whose body can
    /// be neither recorded nor read within the cap, there is no snapshot.
    #[inline]
    pub fn now<B: Body + 'static, R: Resend<B>>(
        &mut self,
        request: &mut Request<B>,
    ) -> Poll<Result<Option<Snapshot<B, R>>, Error>> {
        self.poll(request, &mut Context::from_waker(Waker::noop()))
    }

    /// Waits for the body, and takes the snapshot.
    pub async fn finish<B: Body + 'static, R: Resend<B>>(
        mut self,
        request: &mut Request<B>,
    ) -> Result<Option<Snapshot<B, R>>, Error> {
        poll_fn(|cx| self.poll(request, cx)).await
    }

    #[inline]
    fn poll<B: Body + 'static, R: Resend<B>>(
        &mut self,
        request: &mut Request<B>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Snapshot<B, R>>, Error>> {
        let body = ready!(self.poll_body::<B, R>(request, cx))?;
        Poll::Ready(Ok(body.map(|body| {
            let has_context = request.extensions().get::<RequestContext>().is_some();
            let has_others = request.extensions().len() > usize::from(has_context);
            Snapshot {
                body,
                method: request.method().clone(),
                version: request.version(),
                head: PackedHead::new(request.uri(), request.headers()),
                context: RequestContext::of(request).clone(),
                // Most requests have only a context, which is copied without allocating.
                extensions: if has_others {
                    request.extensions().clone()
                } else {
                    Extensions::new()
                },
            }
        })))
    }

    #[inline]
    fn poll_body<B: Body + 'static, R: Resend<B>>(
        &mut self,
        request: &mut Request<B>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<KeptBody<B, R>>, Error>> {
        let (headers, hint) = (request.headers(), request.body().size_hint());
        let declared = || headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse::<u64>().ok();
        let length = hint.exact().or(request.body().is_end_stream().then_some(0)).or_else(declared);
        let recordable = Recordable::find(request.body());
        let most = if recordable.is_some() { self.cap.min(PIECE) } else { self.cap };
        let size = length.or(hint.upper()).or((!R::READS_BODY).then(|| hint.lower()));
        let is_whole = size.is_some_and(|size| size <= most as u64)
            && !(R::READS_BODY && headers.contains_key(header::TRAILER));
        if is_whole || !self.read.is_empty() {
            let kept = R::poll_keep(request.body_mut(), &mut self.read, self.cap, cx);
            if kept.is_ready() || recordable.is_none() {
                return kept.map_ok(|kept| Some(KeptBody::Whole(kept, size.unwrap_or_default())));
            }
        }
        let Some(recordable) = recordable else {
            request.extensions_mut().insert(Upload);
            if size.is_none_or(|size| size > QUICK_UPLOAD) {
                RequestContext::of_mut(request).upload = Some(UploadProgress::default());
            }
            return Poll::Ready(Ok(None));
        };
        let start = mem::take(&mut self.read).into_bytes();
        let recorder = Recorder::new(recordable, request.body_mut(), start, length, self.cap);
        RequestContext::of_mut(request).upload = Some(recorder.progress().clone());
        Poll::Ready(Ok(Some(KeptBody::Recorded(recorder))))
    }
}

enum KeptBody<B, R: Resend<B>> {
    /// With its size.
    Whole(R::Kept, u64),
    Recorded(Recorder<B>),
}

/// A copy of a request.
pub struct Snapshot<B, R: Resend<B>> {
    method: Method,
    version: Version,
    head: PackedHead,
    context: RequestContext,
    extensions: Extensions,
    body: KeptBody<B, R>,
}

impl<B, R: Resend<B>> Snapshot<B, R> {
    /// Makes the request anew, unless its body is no longer [intact](Self::is_intact). An earlier
    /// attempt that is still reading the body is cut off.
    pub fn request(&self) -> Option<Request<B>> {
        let body = match &self.body {
            KeptBody::Whole(kept, _) => R::rebuild(kept),
            KeptBody::Recorded(recorder) => recorder.replay()?,
        };
        Some(self.head().map(|()| body))
    }

    /// Makes the request anew, with no body.
    pub fn head(&self) -> Request<()> {
        let mut request = Request::new(());
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.head.uri();
        *request.version_mut() = self.version;
        *request.headers_mut() = self.head.headers();
        *request.extensions_mut() = self.extensions.clone();
        request.extensions_mut().insert(self.context.clone());
        request
    }

    /// Whether the body can still be sent from its start: it has neither failed nor outgrown the cap.
    pub fn is_intact(&self) -> bool {
        !matches!(&self.body, KeptBody::Recorded(recorder) if !recorder.is_intact())
    }

    /// Whether the body declares a length over the cap, and so is lost as soon as it is read.
    pub fn is_too_large(&self) -> bool {
        matches!(&self.body, KeptBody::Recorded(recorder) if recorder.is_known_too_large())
    }

    /// Whether the whole body is kept, so that it can be sent beside an attempt that is under way.
    pub fn is_complete(&self) -> bool {
        !matches!(&self.body, KeptBody::Recorded(recorder) if !recorder.is_complete())
    }

    /// How many bytes of the body are kept, or will be.
    pub fn size(&self) -> u64 {
        match &self.body {
            KeptBody::Whole(_, size) => *size,
            KeptBody::Recorded(recorder) => recorder.size(),
        }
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
    pub fn resend_scope(&self, ledger: &Ledger) -> ResendScope {
        if self.is_harmless() || !ledger.may_have_been_processed() {
            ResendScope::Anywhere
        } else if self.has_idempotency_key() {
            ResendScope::SameEndpoint
        } else {
            ResendScope::Nowhere
        }
    }
}

impl<B, R: Resend<B>> fmt::Debug for Snapshot<B, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("method", &self.method).finish_non_exhaustive()
    }
}
