use std::{
    error::Error as _,
    fmt, io, iter,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use backstop_core::{
    BoxError, CallKind, Class, Error, ErrorKind, Ledger, RequestContext, ResponseBody, Upload,
    body::UploadProgress,
    observe::{End, Observed, ObservedBody, Observer},
    state::StateRef,
    time,
};
use http::{Request, Response, StatusCode};
use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::{stats::Record, tracker::Call};

/// The body of a response from [`Health`](crate::Health).
pub type HealthBody<B> = ObservedBody<B, Watcher>;

/// Follows one call for [`Health`](crate::Health). It moves from the future into the body.
pub struct Watcher {
    record: StateRef<Record>,
    call: Call,
    /// The endpoint's patience when the call was sent. With none, it is never overdue.
    patience: Option<Duration>,
    upload: Option<UploadProgress>,
    latency: Option<Duration>,
    failure: Option<Box<str>>,
}

impl Watcher {
    #[inline]
    pub(crate) fn new<B>(record: StateRef<Record>, request: &Request<B>) -> Self {
        let (kind, context) = (CallKind::of(request), RequestContext::of(request));
        let is_repeat = context.ledger.as_deref().is_some_and(Ledger::has_blamed_destination);
        let call = record.tracker.lock().begin(kind, is_repeat, Instant::now());
        let patience =
            record.gate.patience(kind).filter(|_| request.extensions().get::<Upload>().is_none());
        let upload = context.upload.clone();
        Self { patience, record, call, upload, latency: None, failure: None }
    }

    /// When the wait for the server began, which is once the request's body stopped moving.
    fn waiting_since(&self) -> Instant {
        match &self.upload {
            Some(upload) if upload.waits_for_caller() => Instant::now(),
            Some(upload) => upload.quiet_since(self.call.started),
            None => self.call.started,
        }
    }

    /// The first calls to finish are the quick ones, so patience that has grown since applies too.
    fn overdue_at(&self) -> Option<Instant> {
        let patience = self.patience.filter(|_| !self.call.is_overdue)?;
        let patience = patience.max(self.record.gate.patience(self.call.kind)?);
        Some(time::after(self.waiting_since(), patience))
    }

    fn check_overdue(&mut self, now: Instant) {
        if self.overdue_at().is_some_and(|at| at <= now) {
            tracing::debug!(endpoint = &**self.record.gate.name(), "a call is overdue");
            self.record.tracker.lock().overdue(&mut self.call, now);
        }
    }
}

impl Observer for Watcher {
    #[inline]
    fn output(&mut self) {
        self.latency = Some(self.waiting_since().elapsed());
    }

    #[cold]
    fn failure(&mut self, what: Result<StatusCode, &Error>) {
        self.failure = Some(describe(what).into());
    }

    fn end(mut self, end: End) {
        let now = Instant::now();
        if end == End::Dropped {
            self.check_overdue(now);
        }
        #[cfg(feature = "metrics")]
        self.record.meters.count(end, self.latency);
        let mut tracker = self.record.tracker.lock();
        match (end, self.latency) {
            (End::Success, Some(latency)) => tracker.succeeded(&mut self.call, latency, now),
            (End::Failure(verdict, _), _) if verdict.class().blames_endpoint() => {
                let words = self
                    .failure
                    .take()
                    .unwrap_or_else(|| ErrorKind::BrokenStream.to_string().into());
                tracker.last_error = Some((words, now));
                tracker.failed(&mut self.call, now)
            }
            (End::Failure(verdict, _), _) if verdict.class() == Class::Throttled => {
                tracker.counts.throttled += 1;
            }
            _ => {}
        }
        tracker.leave();
    }
}

/// Of an error's sources only an I/O error's kind is told, since their words may hold a secret.
fn describe(failure: Result<StatusCode, &Error>) -> String {
    let error = match failure {
        Ok(status) => return format!("status {}", status.as_u16()),
        Err(error) => error,
    };
    let mut sources = iter::successors(error.source(), |&source| source.source());
    match sources.find_map(|source| source.downcast_ref::<io::Error>()) {
        Some(cause) if cause.kind() != io::ErrorKind::Other => format!("{error}: {}", cause.kind()),
        _ => error.to_string(),
    }
}

pin_project! {
    /// The future of [`Health`](crate::Health).
    #[derive(Debug)]
    pub struct HealthFuture<F> {
        #[pin]
        inner: Observed<F, Watcher>,
        #[pin]
        overdue: Option<Sleep>,
    }
}

impl<F> HealthFuture<F> {
    #[inline]
    pub(crate) fn new(inner: F, watcher: Watcher) -> Self {
        Self { inner: Observed::new(inner, Some(watcher)), overdue: None }
    }
}

impl<F, B, E> Future for HealthFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: ResponseBody,
    E: Into<BoxError> + 'static,
{
    type Output = Result<Response<HealthBody<B>>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let poll = this.inner.as_mut().poll(cx);
        let Some(watcher) = this.inner.observer() else { return poll };
        while let Some(at) = watcher.overdue_at() {
            // A timer that is set too early only costs a second look.
            if this
                .overdue
                .as_ref()
                .as_pin_ref()
                .is_none_or(|timer| timer.is_elapsed() && timer.deadline() < at)
            {
                this.overdue.set(Some(sleep_until(at)));
            }
            if this.overdue.as_mut().as_pin_mut().is_some_and(|timer| timer.poll(cx).is_pending()) {
                break;
            }
            watcher.check_overdue(Instant::now());
        }
        poll
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").field("call", &self.call).finish_non_exhaustive()
    }
}
