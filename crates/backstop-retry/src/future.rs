use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use backstop_core::{
    BoxError, Class, Deadline, Error, HttpService, Resend, Stop, Verdict,
    kit::{self, Effort, Expiry, Latitude, Replay, ResponseBody, Scope, Sent, Snapshot, loan},
};
use http::{Request, Response};
use pin_project_lite::pin_project;
use tokio::time::{Instant, sleep, timeout_at};
use tower_service::Service;
use tracing::Instrument;

use crate::{
    layer::Shared,
    policy::{Retries, Situation},
};

/// The body of a response from [`Retry`](crate::Retry).
pub type RetryBody<B> = Replay<B>;

type Outcome<B> = Result<Response<RetryBody<B>>, Error>;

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
struct Resender<S, B, R: Resend<B>> {
    shared: Arc<Shared<S>>,
    snapshot: Option<Snapshot<B, R>>,
    sent: Sent,
}

impl<S: Service<Request<B>> + 'static, B, R: Resend<B>, ResBody> RetryFuture<S, B, R, ResBody> {
    /// Makes the first attempt through `ready`.
    #[inline(always)]
    pub(crate) fn start(
        ready: &mut S,
        request: Request<B>,
        shared: Arc<Shared<S>>,
        snapshot: Option<Snapshot<B, R>>,
    ) -> Self {
        let sent = Sent::new(&request, kit::now());
        let offer = loan::offer::<S>(snapshot.is_some());
        let future = Self {
            first: Some(ready.call(request)),
            attempts: shared.policy.config.attempts,
            resender: Some(Resender { shared, snapshot, sent }),
            rest: None,
        };
        drop(offer);
        future
    }

    pub(crate) fn boxed(rest: impl Future<Output = Outcome<ResBody>> + Send + 'static) -> Self {
        Self { first: None, resender: None, rest: Some(Box::pin(rest)), attempts: None }
    }
}

impl<S, B, R, ResBody> Future for RetryFuture<S, B, R, ResBody>
where
    S: Service<Request<B>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    S::Future: Send,
    R: Resend<B>,
    B: Send + 'static,
    ResBody: ResponseBody + Send + 'static,
{
    type Output = Outcome<ResBody>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const DONE: &str = "polled after completion";
        let mut this = self.project();
        let mut scope = Scope::current();
        scope.attempts = scope.cap(*this.attempts);
        let _entered = scope.enter();
        while let Some(first) = this.first.as_mut().as_pin_mut() {
            match first.poll(cx) {
                Poll::Ready(Ok(response)) if Verdict::is_success(&response) => {
                    return Poll::Ready(Ok(response.map(Replay::new)));
                }
                Poll::Ready(failure) => {
                    this.first.set(None);
                    let resender = this.resender.take().expect(DONE);
                    *this.rest = Some(Box::pin(resender.carry_on(failure.map_err(Error::wrap))));
                }
                Poll::Pending if loan::is_wanted() => loan::lend(
                    this.resender
                        .as_ref()
                        .and_then(|resender| resender.snapshot.as_ref())
                        .map(Snapshot::request),
                ),
                Poll::Pending => return Poll::Pending,
            }
        }
        this.rest.as_mut().expect(DONE).as_mut().poll(cx)
    }
}

impl<S: HttpService<B>, B, R: Resend<B>> Resender<S, B, R> {
    async fn carry_on(mut self, mut result: Result<Response<S::Body>, Error>) -> Outcome<S::Body> {
        let (policy, mut service) = (&self.shared.policy, self.shared.spare.lock().clone());
        if let Some(snapshot) = self.snapshot.as_mut().filter(|_| policy.config.replayable) {
            snapshot.mark_replayable();
        }
        let extensions = self.snapshot.as_ref().map(Snapshot::extensions);
        let callers = extensions.and_then(|all| all.get()).map(|&Deadline(at)| at);
        let deadline = Expiry::current().map(|expiry| expiry.at).into_iter().chain(callers).min();
        let mut effort = Effort::new(extensions.and_then(|all| all.get()));
        if !self.snapshot.as_ref().is_some_and(Snapshot::is_harmless) {
            effort.put_effects_first();
        }
        let has_key = self.snapshot.as_ref().is_some_and(Snapshot::has_idempotency_key);
        let mut retries = Retries::default();
        loop {
            let status = result.as_ref().ok().map(Response::status);
            let may_be_running = has_key && effort.ledger().may_have_been_processed();
            let step = effort.record(self.sent, None, result);
            if step.verdict.class() == Class::Success {
                return effort.finish(Ok(step.verdict));
            }
            let now = Instant::now();
            let latitude =
                self.snapshot.as_ref().map(|snapshot| snapshot.latitude(effort.ledger()));
            let situation = Situation {
                step,
                status,
                may_be_running,
                took: now - self.sent.started(),
                attempts: effort.attempts(),
                cap: Scope::current().attempts,
                time_left: deadline.map(|at| at.saturating_duration_since(now)),
                may_resend: match latitude {
                    None => Err(Stop::BodyNotKept),
                    Some(Latitude::Nowhere) => Err(Stop::NotReplayable),
                    Some(_) => Ok(()),
                },
            };
            let (delay, mut request) =
                match (policy.decide(&mut retries, &situation), &self.snapshot) {
                    (Ok(delay), Some(snapshot)) => (delay, snapshot.request()),
                    (decision, _) => {
                        let stop = decision.err().unwrap_or(Stop::BodyNotKept);
                        tracing::debug!(attempts = situation.attempts, "not retrying: {stop}");
                        return effort.finish(Err(stop));
                    }
                };
            tracing::debug!(class = step.verdict.class().as_str(), ?delay, "retrying");
            if let Err(stop) = effort.during(pause(&mut service, delay, deadline)).await {
                return effort.finish(Err(stop));
            }
            self.sent = effort.send(&mut request, None);
            let span =
                tracing::debug_span!("retry", http.request.resend_count = situation.attempts);
            result =
                effort.during(service.call(request).instrument(span)).await.map_err(Error::wrap);
        }
    }
}

/// Sits out `delay`, and then waits for `service` to be ready, but not past `deadline`.
async fn pause<S, R>(
    service: &mut S,
    delay: Duration,
    deadline: Option<Instant>,
) -> Result<(), Stop>
where
    S: Service<R, Error: Into<BoxError> + 'static>,
{
    sleep(delay).await;
    let deadline = deadline.unwrap_or_else(|| kit::after(Instant::now(), Duration::MAX));
    match timeout_at(deadline, kit::ready(service)).await {
        Ok(Ok(())) if Instant::now() < deadline => Ok(()),
        Ok(Err(_)) => Err(Stop::NotRetryable),
        _ => Err(Stop::WaitTooLong),
    }
}

impl<S: Service<Request<B>>, B, R: Resend<B>, ResBody> fmt::Debug
    for RetryFuture<S, B, R, ResBody>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryFuture").finish_non_exhaustive()
    }
}
