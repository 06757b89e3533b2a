use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use backstop_core::{
    BoxError, Class, ConfigError, Deadline, Error, ErrorKind,
    kit::{self, Call, Expiry},
};
use http::Request;
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower_layer::Layer;
use tower_service::Service;

use crate::timer::{self, Timer};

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
        DeadlineService { inner, is_inner_ready: false, limit: self.limit, half: self.limit / 2 }
    }
}

/// The service that [`DeadlineLayer`] makes.
#[derive(Debug)]
pub struct DeadlineService<S> {
    inner: S,
    is_inner_ready: bool,
    limit: Duration,
    half: Duration,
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

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.is_inner_ready = self.inner.poll_ready(cx).map_err(Error::wrap)?.is_ready();
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let now = kit::now();
        // An attempt that had at least half of the time has had a fair chance.
        let ours = Expiry {
            at: kit::after(now, self.limit),
            blames_until: Some(kit::after(now, self.half)),
        };
        let expiry = sooner(ours, request.extensions().get().map(|&Deadline(at)| at));
        if self.is_inner_ready && now < expiry.at {
            let _lent = kit::lend_now(now);
            let inner = Some(Call::Made { future: self.inner.call(request) });
            return DeadlineFuture { inner, expiry, timer: Timer::default() };
        }
        // Its reservation, or its place in a queue, goes with the request.
        let fresh = self.inner.clone();
        let inner = mem::replace(&mut self.inner, fresh);
        let inner = (now < expiry.at).then(|| Call::when_ready(inner, request));
        DeadlineFuture { inner, expiry, timer: Timer::default() }
    }
}

/// A deadline from outside is the caller's, and so blames no endpoint.
#[inline(always)]
fn sooner(ours: Expiry, callers: Option<Instant>) -> Expiry {
    callers.filter(|&at| at < ours.at).map_or(ours, |at| Expiry { at, blames_until: None })
}

pin_project! {
    /// The future of [`DeadlineService`].
    #[derive(Debug)]
    pub struct DeadlineFuture<F> {
        // `None` once the deadline has passed, so that all work for the call stops.
        #[pin]
        inner: Option<F>,
        expiry: Expiry,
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

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(inner) = this.inner.as_mut().as_pin_mut() {
            let expiry = sooner(*this.expiry, Expiry::current().map(|outer| outer.at));
            let _entered = expiry.enter();
            timer::forget_armed();
            if let Poll::Ready(result) = inner.poll(cx) {
                return Poll::Ready(result.map_err(Error::wrap));
            }
            if timer::is_armed_by(expiry.at) {
                return Poll::Pending;
            }
            ready!(this.timer.poll_until(expiry.at, cx));
            this.inner.set(None);
        }
        tracing::debug!("the deadline passed");
        Poll::Ready(Err(Error::new(ErrorKind::Deadline, Class::CallerError)))
    }
}
