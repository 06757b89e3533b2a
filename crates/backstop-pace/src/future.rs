use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use backstop_core::{
    BoxError, Class, Error, ErrorKind, Verdict,
    kit::{self, Call, Scope},
};
use http::{Request, Response};
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower_service::Service;

use crate::{lane::Ticket, pacer::Claim};

type Turn<S, B> = (S, Request<B>, Claim, Ticket);

pin_project! {
    /// The future of [`Pace`](crate::Pace). It allocates only if the request must wait.
    pub struct PaceFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        waiting: Option<Pin<Box<dyn Future<Output = Result<Turn<S, B>, Error>> + Send>>>,
        #[pin]
        call: Option<Call<S, Request<B>>>,
        admitted: Option<(Claim, Ticket)>,
    }
}

impl<S, B> PaceFuture<S, B>
where
    S: Service<Request<B>, Error: Into<BoxError> + 'static> + Clone + Send + 'static,
    B: Send + 'static,
{
    #[inline]
    pub(crate) fn sent(future: S::Future, admitted: Option<(Claim, Ticket)>) -> Self {
        Self { waiting: None, call: Some(Call::Made { future }), admitted }
    }

    /// `refused` is `None` for a request that found others waiting.
    pub(crate) fn waiting(
        mut service: S,
        request: Request<B>,
        bytes: u64,
        claim: Claim,
        refused: Option<(ErrorKind, Duration)>,
    ) -> Self {
        let waiting = async move {
            if let Some(refused) = refused.filter(|_| Scope::current().queues_above) {
                return Err(refusal(refused));
            }
            let ticket = wait_for_turn(&mut service, &claim, bytes).await?;
            Ok((service, request, claim, ticket))
        };
        Self { waiting: Some(Box::pin(waiting)), call: None, admitted: None }
    }
}

fn refusal((kind, wait): (ErrorKind, Duration)) -> Error {
    Error::new(kind, Verdict::new(Class::Throttled).with_wait(Some(wait)))
}

/// Leaves `service` ready. It is readied first, since a cooldown may begin while it is not.
async fn wait_for_turn<S, R>(service: &mut S, claim: &Claim, bytes: u64) -> Result<Ticket, Error>
where
    S: Service<R, Error: Into<BoxError> + 'static> + Clone,
{
    let give_up =
        Scope::current().or_deadline(kit::after(Instant::now(), claim.pacer.config.max_wait));
    tracing::debug!(endpoint = &**claim.pacer.gate.name(), "waiting for a turn");
    let place = claim.pacer.queue.join(claim.partition.0, bytes, give_up).await?;
    loop {
        kit::ready(service).await?;
        let (kind, wait) = match claim.admit(Instant::now()) {
            Ok(ticket) => return Ok(ticket),
            Err(refused) => refused,
        };
        *service = service.clone();
        if !place.pause(kind, wait).await {
            return Err(refusal((kind, wait)));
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
            let (mut service, request, claim, ticket) = ready!(waiting.as_mut().poll(cx))?;
            (*this.waiting, *this.admitted) = (None, Some((claim, ticket)));
            this.call.set(Some(Call::Made { future: service.call(request) }));
        }
        let result = ready!(this.call.as_pin_mut().expect("polled after completion").poll(cx));
        if let Some((claim, ticket)) = this.admitted.take() {
            claim.settle(&ticket, result.as_ref());
        }
        Poll::Ready(result)
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for PaceFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaceFuture").finish_non_exhaustive()
    }
}
