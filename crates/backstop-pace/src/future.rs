use std::{
    fmt,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use backstop_core::{BoxError, Class, Deadline, Error, RequestContext, Verdict, service, time};
use futures_util::future::{Either, select};
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower_service::Service;

use crate::{lane::Admission, limit::Delay, pacer::Claim};

/// A request that may go now, and a service that is ready for it.
type Turn<S, B> = (S, Request<B>, Claim, Admission);

pin_project! {
    /// The future of [`Pace`](crate::Pace). It allocates only if the request must wait.
    pub struct PaceFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        waiting: Option<Pin<Box<dyn Future<Output = Result<Turn<S, B>, Error>> + Send>>>,
        #[pin]
        call: Option<S::Future>,
        admitted: Option<(Claim, Admission)>,
    }
}

impl<S, B> PaceFuture<S, B>
where
    S: Service<Request<B>, Error: Into<BoxError> + 'static> + Clone + Send + 'static,
    B: Body + Send + 'static,
{
    #[inline]
    pub(crate) fn sent(future: S::Future, admitted: Option<(Claim, Admission)>) -> Self {
        Self { waiting: None, call: Some(future), admitted }
    }

    pub(crate) fn waiting(service: S, request: Request<B>, claim: Claim) -> Self {
        let waiting = Box::pin(wait_for_turn(service, request, claim));
        Self { waiting: Some(waiting), call: None, admitted: None }
    }
}

fn refusal((kind, wait): Delay) -> Error {
    Error::new(kind, Verdict::new(Class::Throttled).with_wait(Some(wait)))
}

async fn wait_for_turn<S, B>(
    service: S,
    request: Request<B>,
    mut claim: Claim,
) -> Result<Turn<S, B>, Error>
where
    S: Service<Request<B>, Error: Into<BoxError> + 'static> + Clone,
    B: Body,
{
    let Deadline(give_up) = Deadline::at_most(&request, Instant::now(), claim.pacer.max_wait());
    let bytes = request.body().size_hint().lower();
    // Inside failover the request goes elsewhere, or waits there.
    let wait = RequestContext::of(&request).placement.is_none().then_some((give_up, bytes));
    let mut turn = admit(service.clone(), &claim, wait).await;
    if wait.is_some() && turn.as_ref().is_err_and(|error| error.kind().is_paced()) {
        claim.heeds_estimates = false;
        if claim.hold(Instant::now()).is_none() {
            turn = admit(service, &claim, None).await;
        }
    }
    turn.map(|(service, admission)| (service, request, claim, admission))
}

/// `wait` is the latest that the request may wait until, and the size of its body.
async fn admit<S, R>(
    service: S,
    claim: &Claim,
    wait: Option<(Instant, u64)>,
) -> Result<(S, Admission), Error>
where
    S: Service<R, Error: Into<BoxError> + 'static> + Clone,
{
    let mut line = None;
    if let Some((give_up, bytes)) = wait {
        let now = Instant::now();
        if let Some(hold) = claim.hold(now).filter(|&(_, wait)| time::after(now, wait) >= give_up) {
            return Err(refusal(hold));
        }
        tracing::debug!(endpoint = &**claim.pacer.gate.name(), "waiting for a turn");
        let place = claim.pacer.queue.join(claim.partition.0, bytes, give_up).await?;
        line = Some((place, claim.bell()));
    }
    loop {
        let Some(hold @ (kind, wait)) = claim.hold(Instant::now()) else {
            // Readiness comes first, since a cooldown can begin while the service is busy.
            let mut service = service.clone();
            service::ready(&mut service).await?;
            match claim.admit(Instant::now()) {
                Ok(admission) => return Ok((service, admission)),
                Err(_) => continue,
            }
        };
        let Some((place, bell)) = &line else { return Err(refusal(hold)) };
        let (pause, news) = (pin!(place.pause(kind, wait)), pin!(bell.notified()));
        if let Either::Left((false, _)) = select(pause, news).await {
            return Err(refusal(hold));
        }
    }
}

impl<S, B, ResBody> Future for PaceFuture<S, B>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
{
    type Output = Result<Response<ResBody>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(waiting) = this.waiting {
            let (mut service, request, claim, admission) = ready!(waiting.as_mut().poll(cx))?;
            (*this.waiting, *this.admitted) = (None, Some((claim, admission)));
            this.call.set(Some(service.call(request)));
        }
        let result = ready!(this.call.as_pin_mut().expect("polled after completion").poll(cx));
        let result = result.map_err(Error::wrap);
        if let Some((claim, admission)) = this.admitted.take() {
            claim.settle(&admission, result.as_ref());
        }
        Poll::Ready(result)
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for PaceFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaceFuture").finish_non_exhaustive()
    }
}
