use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use backstop_core::{
    BoxError, Class, Error, ErrorKind, RequestContext, ResponseBody, observe::Observed,
    permits::Waiter, service, state::StateRef,
};
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use crate::{AdmittedCall, BulkheadBody, limiter::Limiter};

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
    let mut waiter = Waiter::new(&request);
    waiter.join(&limiter.permits, request.body().size_hint().lower());
    let mut call = loop {
        let permit = waiter.wait(Duration::MAX).await?;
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
