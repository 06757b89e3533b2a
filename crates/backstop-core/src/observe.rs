//! Follows a call from its future into its body, to learn how it really ended.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::{BoxError, Error, ErrorKind, Progress, ResponseBody, Verdict, evidence::Suspicion};

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The whole answer came.
    Success,
    /// It failed: with an error of this kind, or else with a response.
    Failure(Verdict, Option<ErrorKind>),
    /// The caller left before the head.
    Dropped,
    /// The caller left part of the way through a good body.
    Abandoned,
}

/// Is told how one call goes.
pub trait Observer: Sized {
    /// A good head has come, and with it the first output.
    fn output(&mut self) {}

    /// The call is about to [`end`](Self::end) with this failed status or error.
    /// A suspicion that it returns goes with the result.
    fn failure(
        &mut self,
        _what: Result<StatusCode, &Error>,
        _verdict: Verdict,
    ) -> Option<Suspicion> {
        None
    }

    /// The body's reader is waiting for the server, and will be polled again when `cx` is woken.
    fn waiting(&mut self, _progress: Option<&Progress>, _cx: &mut Context<'_>) {}

    /// A frame of the body has come, which `progress` may show to be only a keep-alive.
    fn frame(&mut self, _progress: Option<&Progress>) {}

    /// The call is over.
    fn end(self, end: End);
}

/// Makes sure that an observer hears of the end exactly once.
struct EndGuard<O: Observer>(Option<O>);

impl<O: Observer> EndGuard<O> {
    #[inline]
    fn end(&mut self, end: End) {
        if let Some(observer) = self.0.take() {
            observer.end(end);
        }
    }

    #[inline]
    fn head<B: Body>(&mut self, response: &mut Response<B>) -> Option<Progress> {
        let observer = self.0.as_mut()?;
        if !Verdict::is_success(response) {
            let verdict = Verdict::of(Ok(response));
            if let Some(suspicion) = observer.failure(Ok(response.status()), verdict) {
                response.extensions_mut().insert(suspicion);
            }
            self.end(End::Failure(verdict, None));
            return None;
        }
        observer.output();
        if response.body().is_end_stream() {
            self.end(End::Success);
        }
        response.extensions().get().cloned()
    }

    #[cold]
    fn fail(&mut self, mut error: Error) -> Error {
        if let Some(suspicion) =
            self.0.as_mut().and_then(|observer| observer.failure(Err(&error), error.verdict()))
        {
            *error.suspicion() = Some(suspicion);
        }
        self.end(End::Failure(error.verdict(), Some(error.kind())));
        error
    }
}

impl<O: Observer> Drop for EndGuard<O> {
    #[inline]
    fn drop(&mut self) {
        self.end(End::Dropped);
    }
}

pin_project! {
    /// A response future that reports to an [`Observer`].
    pub struct Observed<F, O: Observer> {
        #[pin]
        future: F,
        watch: EndGuard<O>,
    }
}

impl<F, O: Observer> Observed<F, O> {
    /// Follows `future`, if there is an observer.
    #[inline]
    pub fn new(future: F, observer: Option<O>) -> Self {
        Self { future, watch: EndGuard(observer) }
    }

    /// The observer, until the future completes.
    #[inline]
    pub fn observer(self: Pin<&mut Self>) -> Option<&mut O> {
        self.project().watch.0.as_mut()
    }
}

impl<F, O, B, E> Future for Observed<F, O>
where
    F: Future<Output = Result<Response<B>, E>>,
    O: Observer,
    B: ResponseBody,
    E: Into<BoxError> + 'static,
{
    type Output = Result<Response<ObservedBody<B, O>>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let watch = this.watch;
        match this.future.poll(cx) {
            Poll::Ready(Ok(mut response)) => {
                let progress = watch.head(&mut response);
                let watch = EndGuard(watch.0.take());
                Poll::Ready(Ok(response.map(|inner| ObservedBody { inner, progress, watch })))
            }
            Poll::Ready(Err(error)) => Poll::Ready(Err(watch.fail(Error::wrap(error)))),
            Poll::Pending => Poll::Pending,
        }
    }
}

/// A response body that reports to an [`Observer`].
pub struct ObservedBody<B: ResponseBody, O: Observer> {
    inner: B,
    progress: Option<Progress>,
    watch: EndGuard<O>,
}

impl<B: ResponseBody, O: Observer> ObservedBody<B, O> {
    /// A body that belongs to no call.
    pub fn unobserved(inner: B) -> Self {
        Self { inner, progress: None, watch: EndGuard(None) }
    }
}

// Only `inner` is ever pinned, and it is `Unpin`.
impl<B: ResponseBody, O: Observer> Unpin for ObservedBody<B, O> {}

impl<B: ResponseBody, O: Observer> Body for ObservedBody<B, O> {
    type Data = Bytes;
    type Error = Error;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { inner, progress, watch } = &mut *self;
        let polled = Pin::new(inner).poll_frame(cx);
        match (&mut watch.0, polled.is_ready()) {
            (Some(observer), true) => observer.frame(progress.as_ref()),
            (Some(observer), false) => observer.waiting(progress.as_ref(), cx),
            (None, _) => {}
        }
        Poll::Ready(match ready!(polled) {
            Some(Ok(frame)) => {
                // Readers need not poll again once the body says that it has ended.
                if self.watch.0.is_some() && self.inner.is_end_stream() {
                    self.watch.end(End::Success);
                }
                Some(Ok(frame))
            }
            Some(Err(error)) => Some(Err(self.watch.fail(Error::wrap_body(error)))),
            None => {
                self.watch.end(End::Success);
                None
            }
        })
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl<B: ResponseBody, O: Observer> Drop for ObservedBody<B, O> {
    #[inline]
    fn drop(&mut self) {
        if self.watch.0.is_none() {
            return;
        }
        if let Some(verdict) = self.progress.as_ref().and_then(Progress::failure) {
            return self.watch.end(End::Failure(verdict, Some(ErrorKind::BrokenStream)));
        }
        self.watch.end(match &self.progress {
            Some(progress) if progress.is_complete() => End::Success,
            // A server that states the length had the whole answer ready.
            None if self.inner.size_hint().exact().is_some() => End::Success,
            _ => End::Abandoned,
        });
    }
}

impl<F, O: Observer> fmt::Debug for Observed<F, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observed").finish_non_exhaustive()
    }
}

impl<B: ResponseBody, O: Observer> fmt::Debug for ObservedBody<B, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ObservedBody").finish_non_exhaustive()
    }
}
