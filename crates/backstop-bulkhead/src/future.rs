use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use backstop_core::{
    BoxError, Class, Deadline, Error, ErrorKind, Gate, RequestContext, ResponseBody, Verdict,
    observe::Observed, permits::Waiter, service, state::StateRef,
};
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tokio::time::{Instant, sleep_until};
use tower_service::Service;

use crate::{AdmittedCall, BulkheadBody, limiter::Limiter};

/// The longest stated wait that a request sits out here.
const MAX_COOLDOWN: Duration = Duration::from_secs(60);

/// A request that may go now, and a service that is ready for it.
type Turn<S, B> = (S, Request<B>, AdmittedCall);

pin_project! {
    /// The future of [`Bulkhead`](crate::Bulkhead). It allocates only if no permit is free.
    pub struct BulkheadFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        waiting: Option<Pin<Box<dyn Future<Output = Result<Turn<S, B>, Error>> + Send>>>,
        #[pin]
        call: Option<Observed<S::Future, AdmittedCall>>,
    }
}

impl<S, B> BulkheadFuture<S, B>
where
    S: Service<Request<B>, Error: Into<BoxError> + 'static> + Clone + Send + 'static,
    B: Body + Send + 'static,
{
    #[inline]
    pub(crate) fn sent(future: S::Future, call: Option<AdmittedCall>) -> Self {
        Self { waiting: None, call: Some(Observed::new(future, call)) }
    }

    pub(crate) fn waiting(service: S, request: Request<B>, limiter: StateRef<Limiter>) -> Self {
        Self { waiting: Some(Box::pin(wait_for_turn(service, request, limiter))), call: None }
    }
}

async fn wait_for_turn<S, B>(
    mut service: S,
    request: Request<B>,
    mut limiter: StateRef<Limiter>,
) -> Result<Turn<S, B>, Error>
where
    S: Service<Request<B>, Error: Into<BoxError> + 'static>,
    B: Body,
{
    // Inside failover the request goes elsewhere, or waits there for any of its endpoints.
    if RequestContext::of(&request).placement.is_some() {
        let refusal = Error::new(ErrorKind::Overloaded, Class::Throttled);
        return Err(refusal.with_permits(limiter.permits.clone()));
    }
    tracing::debug!(endpoint = &**limiter.gate.name(), "waiting for a permit");
    let (mut waiter, bytes) = (Waiter::new(&request), request.body().size_hint().lower());
    let mut call = loop {
        waiter.join(&limiter.permits, bytes);
        let permit = waiter
            .wait(Duration::MAX)
            .await
            .inspect_err(|_| limiter.gate.evidence().note_shed())?;
        if let Some(cooldown) = cooldown(&limiter.gate, &request) {
            drop((permit, waiter.leave()));
            sleep_until(cooldown?).await;
            continue;
        }
        match AdmittedCall::new(limiter, permit, &request) {
            Ok(call) => break call,
            Err(still_full) => limiter = still_full,
        }
    };
    waiter.leave();
    service::ready(&mut service).await?;
    call.restart_clock();
    Ok((service, request, call))
}

/// The end of a wait that the server has stated while the request was in line, unless that is too
/// long to sit out.
fn cooldown<B>(gate: &Gate, request: &Request<B>) -> Option<Result<Instant, Error>> {
    let partition = RequestContext::of(request).paced_as.or(request.extensions().get().copied());
    let now = Instant::now();
    let ends = gate.cooling_until(partition.unwrap_or_default(), now)?;
    let Deadline(give_up) = Deadline::at_most(request, now, MAX_COOLDOWN);
    let verdict = Verdict::new(Class::Throttled).with_wait(Some(ends - now));
    Some(if ends < give_up { Ok(ends) } else { Err(Error::new(ErrorKind::CoolingDown, verdict)) })
}

impl<S, B, ResBody> Future for BulkheadFuture<S, B>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
    ResBody: ResponseBody,
{
    type Output = Result<Response<BulkheadBody<ResBody>>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(waiting) = this.waiting {
            let (mut service, request, call) = ready!(waiting.as_mut().poll(cx))?;
            *this.waiting = None;
            this.call.set(Some(Observed::new(service.call(request), Some(call))));
        }
        this.call.as_pin_mut().expect("polled after completion").poll(cx)
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for BulkheadFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BulkheadFuture").finish_non_exhaustive()
    }
}
