use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use backstop_core::{
    BoxError, Error, Resend, ResponseBody, Verdict,
    attempts::AttemptStart,
    body::ReadAhead,
    observe::Observed,
    resend::{PendingSnapshot, Snapshot},
};
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use crate::{
    flights::EndedAttempt,
    member::{InFlightCall, Outcome},
    run::Run,
    services::{Broken, Shared},
};

pin_project! {
    /// The future of [`Failover`](crate::Failover). It allocates only to fail over, wait or hedge.
    pub struct FailoverFuture<S, B, R, ResBody>
    where
        S: Service<Request<B>>,
        R: Resend<B>,
        ResBody: ResponseBody,
    {
        #[pin]
        attempt: Option<Observed<S::Future, InFlightCall>>,
        first: Option<FirstAttempt<S, B, R>>,
        rest: Option<Pin<Box<dyn Future<Output = Outcome<ResBody>> + Send>>>,
    }
}

/// What it takes to carry on if the first attempt fails.
pub(crate) struct FirstAttempt<S, B, R: Resend<B>> {
    pub(crate) shared: Arc<Shared<S>>,
    pub(crate) snapshot: Snapshot<B, R>,
    pub(crate) index: usize,
    pub(crate) sent: AttemptStart,
}

const DONE: &str = "polled after completion";

impl<S, B, R, ResBody> FailoverFuture<S, B, R, ResBody>
where
    S: Service<Request<B>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    S::Future: Send,
    R: Resend<B>,
    B: Body + Send + 'static,
    ResBody: ResponseBody + Send + 'static,
{
    #[inline]
    pub(crate) fn first(
        attempt: Observed<S::Future, InFlightCall>,
        first: FirstAttempt<S, B, R>,
    ) -> Self {
        Self { attempt: Some(attempt), first: Some(first), rest: None }
    }

    /// For a request that cannot go straight out. `kept` is what has come of `pending` so far.
    #[cold]
    pub(crate) fn unusual(
        shared: Arc<Shared<S>>,
        mut request: Request<B>,
        pending: PendingSnapshot,
        kept: Poll<Result<Option<Snapshot<B, R>>, Error>>,
        broken: Option<Broken>,
    ) -> Self {
        if shared.pool.config.hedge {
            shared.pool.hedges.deposit();
        }
        let rest = async move {
            let snapshot = match kept {
                Poll::Ready(snapshot) => snapshot?,
                Poll::Pending => pending.finish(&mut request).await?,
            };
            let mut run = Run::new(shared, &request, snapshot)?.starting_with(request);
            if let Some((index, error)) = broken {
                run.discard(index, error);
            }
            run.finish(None).await
        };
        Self { attempt: None, first: None, rest: Some(Box::pin(rest)) }
    }
}

impl<S, B, R, ResBody> Future for FailoverFuture<S, B, R, ResBody>
where
    S: Service<Request<B>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    S::Future: Send,
    R: Resend<B>,
    B: Body + Send + 'static,
    ResBody: ResponseBody + Send + 'static,
{
    type Output = Outcome<ResBody>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let (Some(attempt), Some(first)) = (this.attempt.as_mut().as_pin_mut(), &this.first) {
            let result = match ready!(attempt.poll(cx)) {
                Ok(mut response) if Verdict::is_success(&response) => {
                    first.shared.pool.members[first.index].sign(&mut response);
                    return Poll::Ready(Ok(response.map(ReadAhead::new)));
                }
                failure => failure,
            };
            this.attempt.set(None);
            let FirstAttempt { shared, snapshot, index, sent } = this.first.take().expect(DONE);
            let run = Run::new(shared, &snapshot.head(), Some(snapshot))?;
            *this.rest = Some(Box::pin(run.finish(Some(EndedAttempt { index, sent, result }))));
        }
        this.rest.as_mut().expect(DONE).as_mut().poll(cx)
    }
}

impl<S: Service<Request<B>>, B, R: Resend<B>, ResBody: ResponseBody> fmt::Debug
    for FailoverFuture<S, B, R, ResBody>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FailoverFuture").finish_non_exhaustive()
    }
}
