use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use backstop_core::{
    BoxError, Class, Deadline, Error, HttpService, RequestContext, Resend, ResponseBody, Stop,
    Verdict,
    attempts::{AttemptStart, AttemptTracker},
    body::ReadAhead,
    resend::{ResendScope, Snapshot},
    service,
    sync::Mutex,
    time,
};
use http::{Request, Response};
use pin_project_lite::pin_project;
use tokio::time::{Instant, sleep, timeout_at};
use tower_service::Service;
use tracing::Instrument;

use crate::policy::{Policy, Retries, Situation};

/// The body of a response from [`Retry`](crate::Retry).
pub type RetryBody<B> = ReadAhead<B>;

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
    }
}

#[derive(Debug)]
pub(crate) struct Shared<S> {
    pub(crate) policy: Arc<Policy>,
    /// Cloned only for a resend. The lock spares the service from being `Sync`.
    pub(crate) spare: Mutex<S>,
}

/// What it takes to send a request again.
struct Resender<S, B, R: Resend<B>> {
    shared: Arc<Shared<S>>,
    snapshot: Option<Snapshot<B, R>>,
    sent: AttemptStart,
}

impl<S: Service<Request<B>>, B, R: Resend<B>, ResBody> RetryFuture<S, B, R, ResBody> {
    /// Makes the first attempt through `ready`.
    #[inline]
    pub(crate) fn start(
        ready: &mut S,
        request: Request<B>,
        shared: Arc<Shared<S>>,
        snapshot: Option<Snapshot<B, R>>,
    ) -> Self {
        let resender = Resender { shared, snapshot, sent: AttemptStart::new(&request) };
        Self { first: Some(ready.call(request)), resender: Some(resender), rest: None }
    }

    pub(crate) fn boxed(rest: impl Future<Output = Outcome<ResBody>> + Send + 'static) -> Self {
        Self { first: None, resender: None, rest: Some(Box::pin(rest)) }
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

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const DONE: &str = "polled after completion";
        let mut this = self.project();
        if let Some(first) = this.first.as_mut().as_pin_mut() {
            let failure = match ready!(first.poll(cx)) {
                Ok(response) if Verdict::is_success(&response) => {
                    return Poll::Ready(Ok(response.map(ReadAhead::new)));
                }
                failure => failure.map_err(Error::wrap),
            };
            this.first.set(None);
            *this.rest = Some(Box::pin(this.resender.take().expect(DONE).carry_on(failure)));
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
        let head = self.snapshot.as_ref().map(Snapshot::head).unwrap_or_default();
        let (deadline, context) =
            (Deadline::of(&head).map(|Deadline(at)| at), RequestContext::of(&head));
        let (cap, mut tracker) = (context.max_attempts, AttemptTracker::new(context));
        drop(head);
        if !self.snapshot.as_ref().is_some_and(Snapshot::is_harmless) {
            tracker.put_effects_first();
        }
        let has_key = self.snapshot.as_ref().is_some_and(Snapshot::has_idempotency_key);
        let mut retries = Retries::default();
        loop {
            let status = result.as_ref().ok().map(Response::status);
            let may_be_running = has_key && tracker.ledger().may_have_been_processed();
            let step = tracker.record(self.sent, None, result);
            if step.verdict.class() == Class::Success {
                policy.note_cure(&retries, Instant::now());
                return tracker.finish(Ok(step.verdict));
            }
            let now = Instant::now();
            let intact = self.snapshot.as_ref().filter(|snapshot| snapshot.is_intact());
            let situation = Situation {
                step,
                status,
                may_be_running,
                may_be_poison: tracker.ledger().may_be_poison(),
                now,
                took: now - self.sent.started(),
                attempts: tracker.attempts(),
                cap,
                time_left: deadline.map(|at| at.saturating_duration_since(now)),
                may_resend: match intact.map(|snapshot| snapshot.resend_scope(tracker.ledger())) {
                    None => Err(Stop::BodyNotKept),
                    Some(ResendScope::Nowhere) => Err(Stop::NotReplayable),
                    Some(_) if tracker.ledger().is_poison() => Err(Stop::FailsEverywhere),
                    Some(_) if tracker.ledger().is_outbid() => Err(Stop::NotRetryable),
                    Some(_) => Ok(()),
                },
            };
            let resend = policy.decide(&mut retries, &situation).and_then(|delay| {
                Ok((
                    delay,
                    self.snapshot.as_ref().and_then(Snapshot::request).ok_or(Stop::BodyNotKept)?,
                ))
            });
            let (delay, mut request) = match resend {
                Ok(resend) => resend,
                Err(stop) => {
                    tracing::debug!(attempts = situation.attempts, "not retrying: {stop}");
                    return tracker.finish(Err(stop));
                }
            };
            tracing::debug!(class = step.verdict.class().as_str(), ?delay, "retrying");
            if let Err(stop) = tracker.during(pause(&mut service, delay, deadline)).await {
                return tracker.finish(Err(stop));
            }
            // Other requests may have been served during the pause.
            if tracker.ledger().is_poison() {
                policy.budget.refund(retries.paid.min(1));
                return tracker.finish(Err(Stop::FailsEverywhere));
            }
            self.sent = tracker.send(&mut request, None);
            let span =
                tracing::debug_span!("retry", http.request.resend_count = situation.attempts);
            result =
                tracker.during(service.call(request).instrument(span)).await.map_err(Error::wrap);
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
    let deadline = deadline.unwrap_or_else(|| time::after(Instant::now(), Duration::MAX));
    match timeout_at(deadline, service::ready(service)).await {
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
