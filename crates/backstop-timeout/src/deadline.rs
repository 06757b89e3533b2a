use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use backstop_core::{
    BoxError, Class, ConfigError, Deadline, Error, ErrorKind, RequestContext,
    context::CallDeadline, service::Call, time,
};
use http::Request;
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower_layer::Layer;
use tower_service::Service;

use crate::timer::Timer;

/// Puts one deadline on all of a call's attempts and waits. Default: 30 s.
///
/// Inner layers see it, and start no wait that would outlast it. A request's own [`Deadline`]
/// extension applies too, if it is sooner.
///
/// The service is always ready, so that the wait for the inner one is within the deadline too.
/// To shed load, put the limit outside this layer.
#[derive(Clone, Copy, Debug)]
pub struct DeadlineLayer {
    limit: Duration,
}

impl DeadlineLayer {
    /// A deadline of `limit` after each call.
    pub fn new(limit: Duration) -> Result<Self, ConfigError> {
        ConfigError::ensure(!limit.is_zero(), "deadline", "must be above zero")?;
        Ok(Self { limit })
    }
}

impl Default for DeadlineLayer {
    fn default() -> Self {
        Self { limit: Duration::from_secs(30) }
    }
}

impl<S> Layer<S> for DeadlineLayer {
    type Service = DeadlineService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        DeadlineService { inner, is_inner_ready: false, limit: self.limit }
    }
}

/// The service that [`DeadlineLayer`] makes.
#[derive(Debug)]
pub struct DeadlineService<S> {
    inner: S,
    is_inner_ready: bool,
    limit: Duration,
}

impl<S: Clone> Clone for DeadlineService<S> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), is_inner_ready: false, ..*self }
    }
}

impl<S, B> Service<Request<B>> for DeadlineService<S>
where
    S: Service<Request<B>, Error: Into<BoxError> + 'static> + Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = DeadlineFuture<Call<S, Request<B>>>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.is_inner_ready = self.inner.poll_ready(cx).map_err(Error::wrap)?.is_ready();
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let now = Instant::now();
        let Deadline(at) = Deadline::at_most(&request, now, self.limit);
        // A deadline from outside is the caller's, and blames nobody. Under this layer's own, an
        // attempt that had at least half of the time has had a fair chance.
        let is_ours = at == time::after(now, self.limit);
        let blames_until = is_ours.then(|| time::after(now, self.limit / 2));
        let context = RequestContext::of_mut(&mut request);
        context.deadline = Some(CallDeadline { at, blames_until, is_enforced: true });
        context.arrived.get_or_insert(now);
        let inner = if self.is_inner_ready && now < at {
            Some(Call::Made { future: self.inner.call(request) })
        } else {
            // Its reservation, or its place in a queue, goes with the request.
            let fresh = self.inner.clone();
            let inner = mem::replace(&mut self.inner, fresh);
            (now < at).then(|| Call::when_ready(inner, request))
        };
        DeadlineFuture { inner, at, timer: Timer::default() }
    }
}

pin_project! {
    /// The future of [`DeadlineService`].
    #[derive(Debug)]
    pub struct DeadlineFuture<F> {
        // `None` once the deadline has passed, so that all work for the call stops.
        #[pin]
        inner: Option<F>,
        at: Instant,
        #[pin]
        timer: Timer,
    }
}

impl<F, T, E> Future for DeadlineFuture<F>
where
    F: Future<Output = Result<T, E>>,
    E: Into<BoxError> + 'static,
{
    type Output = Result<T, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(mut inner) = this.inner.as_mut().as_pin_mut() {
            if let Poll::Ready(result) = inner.as_mut().poll(cx) {
                return Poll::Ready(result.map_err(Error::wrap));
            }
            ready!(this.timer.poll_until(*this.at, cx));
            // A timeout inside is due by now too, and its error tells more.
            if let Poll::Ready(result) = inner.poll(cx) {
                return Poll::Ready(result.map_err(Error::wrap));
            }
            this.inner.set(None);
        }
        tracing::debug!("the deadline passed");
        Poll::Ready(Err(Error::new(ErrorKind::Deadline, Class::CallerError)))
    }
}
