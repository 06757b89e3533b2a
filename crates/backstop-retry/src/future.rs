use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use backstop_core::{
    BoxError, Class, Error, Resend, Stop, Verdict,
    kit::{self, Effort, Latitude, Replay, ResponseBody, Scope, Sent, Snapshot},
};
use http::{Request, Response};
use pin_project_lite::pin_project;
use tokio::time::{Instant, sleep};
use tower_service::Service;
use tracing::Instrument;

use crate::policy::{Policy, Retries, Situation};

type Outcome<B> = Result<Response<Replay<B>>, Error>;

pin_project! {
    /// The future of [`Retry`](crate::Retry). It allocates only once an attempt has failed, or to
    /// wait for a request body.
    pub struct RetryFuture<S, B, R, ResBody>
    where
        S: Service<Request<B>>,
        R: Resend<B>,
    {
        #[pin]
        first: Option<S::Future>,
        resender: Option<Resender<S, B, R>>,
        rest: Option<Pin<Box<dyn Future<Output = Outcome<ResBody>> + Send>>>,
        attempts: Option<u32>,
    }
}

/// What it takes to send a request again.
pub(crate) struct Resender<S, B, R: Resend<B>> {
    pub(crate) service: S,
    pub(crate) policy: Arc<Policy>,
    pub(crate) snapshot: Option<Snapshot<B, R>>,
    pub(crate) sent: Sent,
}

impl<S: Service<Request<B>>, B, R: Resend<B>, ResBody> RetryFuture<S, B, R, ResBody> {
    #[inline]
    pub(crate) fn first(first: S::Future, resender: Resender<S, B, R>) -> Self {
        let attempts = resender.policy.config.attempts;
        Self { first: Some(first), resender: Some(resender), rest: None, attempts }
    }

    pub(crate) fn boxed(
        attempts: Option<u32>,
        rest: impl Future<Output = Outcome<ResBody>> + Send + 'static,
    ) -> Self {
        Self { first: None, resender: None, rest: Some(Box::pin(rest)), attempts }
    }
}

impl<S, B, R, ResBody> Future for RetryFuture<S, B, R, ResBody>
where
    S: Service<
            Request<B>,
            Response = Response<ResBody>,
            Error: Into<BoxError> + 'static,
            Future: Send,
        >,
    S: Send + 'static,
    R: Resend<B>,
    B: Send + 'static,
    ResBody: ResponseBody + Send + 'static,
{
    type Output = Outcome<ResBody>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const DONE: &str = "polled after completion";
        let mut this = self.project();
        let mut scope = Scope::current();
        scope.attempts = scope.cap(*this.attempts);
        scope.enter(|| {
            if let Some(first) = this.first.as_mut().as_pin_mut() {
                let failure = match ready!(first.poll(cx)) {
                    Ok(response) if Verdict::of(Ok(&response)).class() == Class::Success => {
                        return Poll::Ready(Ok(response.map(Replay::new)));
                    }
                    failure => failure.map_err(Error::wrap),
                };
                this.first.set(None);
                *this.rest = Some(Box::pin(this.resender.take().expect(DONE).carry_on(failure)));
            }
            this.rest.as_mut().expect(DONE).as_mut().poll(cx)
        })
    }
}

impl<S, B, R, ResBody> Resender<S, B, R>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
    R: Resend<B>,
    ResBody: ResponseBody,
{
    async fn carry_on(mut self, mut result: Result<Response<ResBody>, Error>) -> Outcome<ResBody> {
        if let Some(snapshot) = self.snapshot.as_mut().filter(|_| self.policy.config.replayable) {
            snapshot.mark_replayable();
        }
        let mut effort =
            Effort::new(self.snapshot.as_ref().and_then(|snapshot| snapshot.extensions().get()));
        let mut retries = Retries::default();
        loop {
            let status = result.as_ref().ok().map(Response::status);
            let step = effort.record(self.sent, None, result);
            if step.verdict.class() == Class::Success {
                return effort.finish(Ok(step.verdict));
            }
            let (scope, now) = (Scope::current(), Instant::now());
            let situation = Situation {
                step,
                status,
                took: now - self.sent.started(),
                attempts: effort.attempts(),
                cap: scope.attempts,
                time_left: scope.expiry.map(|expiry| expiry.at.saturating_duration_since(now)),
                may_resend: match self
                    .snapshot
                    .as_ref()
                    .map(|snapshot| snapshot.latitude(effort.ledger()))
                {
                    None => Err(Stop::BodyNotKept),
                    Some(Latitude::Nowhere) => Err(Stop::NotReplayable),
                    Some(_) => Ok(()),
                },
            };
            let (delay, mut request) =
                match (self.policy.decide(&mut retries, &situation), &self.snapshot) {
                    (Ok(delay), Some(snapshot)) => (delay, snapshot.request()),
                    (decision, _) => {
                        let stop = decision.err().unwrap_or(Stop::BodyNotKept);
                        tracing::debug!(attempts = situation.attempts, "not retrying: {stop}");
                        return effort.finish(Err(stop));
                    }
                };
            tracing::debug!(class = step.verdict.class().as_str(), ?delay, "retrying");
            effort.during(sleep(delay)).await;
            let readiness = effort.during(kit::ready(&mut self.service)).await;
            if readiness.is_err() || Scope::current().has_expired() {
                let stop = readiness.map_or(Stop::NotRetryable, |()| Stop::WaitTooLong);
                return effort.finish(Err(stop));
            }
            self.sent = effort.send(&mut request, None);
            let span =
                tracing::debug_span!("retry", http.request.resend_count = situation.attempts);
            result = effort
                .during(self.service.call(request).instrument(span))
                .await
                .map_err(Error::wrap);
        }
    }
}

impl<S: Service<Request<B>>, B, R: Resend<B>, ResBody> fmt::Debug
    for RetryFuture<S, B, R, ResBody>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryFuture").finish_non_exhaustive()
    }
}
