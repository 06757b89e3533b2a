use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

#[cfg(feature = "serde")]
use backstop_core::config::duration;
use backstop_core::{
    BoxError, CallKind, Class, ConfigError, Doubt, Error, ErrorKind, Gate, Reason, RequestContext,
    ResponseBody, Upload, body::UploadProgress, context::CallDeadline, evidence::Workload, time,
};
use http::{Request, Response};
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower_layer::Layer;
use tower_service::Service;

use crate::{IdleBody, timer::Timer};

backstop_core::config! {
    /// The settings of a [`TimeoutLayer`]. `None` turns a clock off.
    pub struct TimeoutConfig {
        /// The limit on one attempt. Default: 10 s.
        attempt: Option<Duration> ["duration::optional"] = Some(Duration::from_secs(10)),
        /// The limit on a [`CallKind::Stream`]'s wait for first output, in place of `attempt` and
        /// `attempt_share`. Default: none.
        stream_attempt: Option<Duration> ["duration::optional"] = None,
        /// Limits an attempt to this share of the time until the deadline, unless failover has
        /// nowhere else to go. Default: none.
        attempt_share: Option<f64> = None,
        /// The most time that `attempt_share` gives a stream. Default: none.
        max_stream_share: Option<Duration> ["duration::optional"] = None,
        /// The limit on each gap in a body's output. Default: 30 s.
        idle: Option<Duration> ["duration::optional"] = Some(Duration::from_secs(30)),
    }
}

impl TimeoutConfig {
    /// Checks the settings, and makes the layer.
    pub fn build(self) -> Result<TimeoutLayer, ConfigError> {
        for (name, limit) in [
            ("attempt", self.attempt),
            ("stream_attempt", self.stream_attempt),
            ("max_stream_share", self.max_stream_share),
            ("idle", self.idle),
        ] {
            ConfigError::ensure(limit != Some(Duration::ZERO), name, "must be above zero")?;
        }
        let is_share = self.attempt_share.is_none_or(|share| share > 0.0 && share <= 1.0);
        ConfigError::ensure(is_share, "attempt_share", "must be above 0 and at most 1")?;
        Ok(TimeoutLayer { config: self, gate: None })
    }
}

/// Limits each attempt, and each gap in its body.
///
/// An attempt never gets more than the time until the deadline. Put this inside the breaker: from
/// outside, a hang looks like a caller who left.
#[derive(Clone, Debug, Default)]
pub struct TimeoutLayer {
    config: TimeoutConfig,
    gate: Option<Gate>,
}

impl TimeoutLayer {
    /// The default settings, to change and then build.
    pub fn builder() -> TimeoutConfig {
        TimeoutConfig::default()
    }

    /// Lets an attempt outlast its `attempt_share` if `gate` shows no trouble when that runs out.
    /// One call's silence is no evidence where an answer may rightly take minutes.
    #[must_use]
    pub fn spare_while_healthy(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }
}

impl<S> Layer<S> for TimeoutLayer {
    type Service = Timeout<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Timeout { inner, config: self.config.clone(), gate: self.gate.clone() }
    }
}

/// The service that [`TimeoutLayer`] makes.
#[derive(Clone, Debug)]
pub struct Timeout<S> {
    inner: S,
    config: TimeoutConfig,
    gate: Option<Gate>,
}

impl<S, B, ResBody> Service<Request<B>> for Timeout<S>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
    ResBody: ResponseBody,
{
    type Response = Response<IdleBody<ResBody>>;
    type Error = Error;
    type Future = TimeoutFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let TimeoutConfig { attempt, stream_attempt, attempt_share, max_stream_share, .. } =
            self.config;
        let is_stream = CallKind::of(&request) == CallKind::Stream;
        let (fixed, share) = match stream_attempt {
            Some(limit) if is_stream => (Some(limit), None),
            _ => (
                attempt,
                attempt_share
                    .map(|part| TimeShare { part, most: max_stream_share.filter(|_| is_stream) }),
            ),
        };
        let (context, deadline) = (RequestContext::of(&request), CallDeadline::of(&request));
        let is_last_chance = context.placement.as_ref().is_some_and(|at| at.is_last_chance);
        let is_unwatched = context.upload.as_ref().is_some_and(|upload| !upload.is_watched());
        let (fixed, share) = match is_unwatched && deadline.is_some() {
            // The upload may be making progress, and cannot be resent, so it gets all the time left.
            true => (None, Some(TimeShare { part: 1.0, most: None })),
            false => (fixed, share.filter(|share| share.part < 1.0 && !is_last_chance)),
        };
        let limits = Limits {
            fixed,
            share,
            deadline,
            upload: context.upload.clone(),
            is_marked_upload: request.extensions().get::<Upload>().is_some(),
        };
        let is_in_time = deadline.is_none_or(|deadline| Instant::now() < deadline.at);
        let context = request.extensions_mut().get_mut::<RequestContext>();
        let is_marked = context.map(|context| context.is_attempt = true).is_some();
        TimeoutFuture {
            limits,
            is_marked,
            gate: share.and(self.gate.as_ref()).map(|gate| (gate.clone(), Workload::of(&request))),
            started: None,
            idle: self.config.idle,
            inner: if is_in_time { Some(self.inner.call(request)) } else { None },
            timer: Timer::default(),
        }
    }
}

#[derive(Debug)]
struct Limits {
    fixed: Option<Duration>,
    share: Option<TimeShare>,
    deadline: Option<CallDeadline>,
    upload: Option<UploadProgress>,
    is_marked_upload: bool,
}

#[derive(Clone, Copy, Debug)]
struct TimeShare {
    part: f64,
    most: Option<Duration>,
}

impl Limits {
    /// When the attempt ends, by which clock, and what that says of the endpoint.
    #[inline]
    fn first(&self, started: Instant) -> Option<(Instant, ErrorKind, Class)> {
        // The clock starts again with each piece of the request's body that is sent.
        let started = self.upload.as_ref().map_or(started, |upload| upload.quiet_since(started));
        let may_be_caller = self.is_marked_upload
            || self.upload.as_ref().is_some_and(UploadProgress::waits_for_caller);
        let class = if may_be_caller { Class::Unsuitable } else { Class::Transient };
        let mut first =
            self.fixed.map(|limit| (time::after(started, limit), ErrorKind::AttemptTimeout, class));
        let Some(deadline) = self.deadline else { return first };
        let blames = !may_be_caller && deadline.blames_until.is_some_and(|until| started <= until);
        let (at, kind, blameless) = match self.share {
            Some(share) => {
                let part = deadline.at.saturating_duration_since(started).mul_f64(share.part);
                let part = share.most.map_or(part, |most| part.min(most));
                (
                    time::after(started, part).min(deadline.at),
                    ErrorKind::AttemptTimeout,
                    Class::Unsuitable,
                )
            }
            None => (deadline.at, ErrorKind::Deadline, Class::CallerError),
        };
        if first.is_none_or(|(fixed, ..)| at < fixed) {
            first = Some((at, kind, if blames { Class::Transient } else { blameless }));
        }
        first
    }
}

/// One call's silence is no evidence, and nor is an operator's hold.
fn shows_trouble(gate: &Gate, workload: Workload, sent: Instant) -> bool {
    gate.shut_until(Reason::CircuitOpen).is_some()
        || gate.has_doubt(Doubt::Probes)
        || gate.has_doubt(Doubt::Peer)
        || gate.evidence().is_hung(workload, sent)
}

/// The failure of a call that the inner service made for itself says nothing of the endpoint.
#[cold]
fn disown(error: Error) -> Error {
    match error.is_from_other_call() {
        true => Error::new(ErrorKind::Transport, Class::Unsuitable)
            .with_reason("an inner client's own call failed")
            .with_source(error),
        false => error,
    }
}

pin_project! {
    /// The future of [`Timeout`].
    #[derive(Debug)]
    pub struct TimeoutFuture<F> {
        // `None` once it has timed out, so that all work for the attempt stops.
        #[pin]
        inner: Option<F>,
        limits: Limits,
        // Whether a stack inside can tell that the request is this layer's.
        is_marked: bool,
        gate: Option<(Gate, Workload)>,
        // Set by the first poll: most clients send nothing before it, so the endpoint is not late.
        started: Option<Instant>,
        idle: Option<Duration>,
        #[pin]
        timer: Timer,
    }
}

impl<F, B, E> Future for TimeoutFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: ResponseBody,
    E: Into<BoxError> + 'static,
{
    type Output = Result<Response<IdleBody<B>>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let Some(inner) = this.inner.as_mut().as_pin_mut() else {
            return Poll::Ready(Err(Error::new(ErrorKind::Deadline, Class::CallerError)));
        };
        if let Poll::Ready(result) = inner.poll(cx) {
            let response = result
                .map_err(Error::wrap)
                .map_err(|error| if *this.is_marked { disown(error) } else { error })?;
            let progress = response.extensions().get().cloned();
            return Poll::Ready(Ok(response.map(|body| IdleBody::new(body, *this.idle, progress))));
        }
        let started = *this.started.get_or_insert_with(Instant::now);
        let (at, kind, class) = loop {
            let Some(first @ (at, ..)) = this.limits.first(started) else { return Poll::Pending };
            ready!(this.timer.as_mut().poll_until(at, cx));
            let is_spared = this
                .gate
                .take()
                .is_some_and(|(gate, workload)| !shows_trouble(&gate, workload, started));
            if !is_spared {
                break first;
            }
            this.limits.share = None;
        };
        this.inner.set(None);
        tracing::debug!(after = ?at.saturating_duration_since(started), "{kind}");
        Poll::Ready(Err(Error::new(kind, class)))
    }
}
