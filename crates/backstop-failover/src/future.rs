use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use backstop_core::{
    BoxError, Error, Resend, Verdict,
    kit::{Keeping, Observed, ObservedBody, Replay, ResponseBody, Sent, Snapshot, loan},
};
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use crate::{
    flights::Landing,
    member::Booking,
    run::{Attempted, Run},
    service::{Broken, Shared},
};

/// The body of a response from [`Failover`](crate::Failover).
pub type FailoverBody<B> = Replay<ObservedBody<B, Booking>>;

pub(crate) type Outcome<B> = Result<Response<FailoverBody<B>>, Error>;

pin_project! {
    /// The future of [`Failover`](crate::Failover). It allocates only to fail over, wait or hedge.
    pub struct FailoverFuture<S, B, R, ResBody>
    where
        S: Service<Request<B>>,
        R: Resend<B>,
        ResBody: ResponseBody,
    {
        #[pin]
        attempt: Option<Observed<S::Future, Booking>>,
        first: Option<First<S, B, R>>,
        // Boxed, so that the usual future stays small.
        failure: Option<Box<Attempted<ResBody>>>,
        rest: Option<Pin<Box<dyn Future<Output = Outcome<ResBody>> + Send>>>,
    }
}

/// What it takes to carry on if the first attempt fails.
pub(crate) struct First<S, B, R: Resend<B>> {
    pub(crate) shared: Arc<Shared<S>>,
    /// `None` if a retry layer will lend its copy.
    pub(crate) snapshot: Option<Snapshot<B, R>>,
    pub(crate) index: usize,
    pub(crate) sent: Sent,
    pub(crate) untried: u32,
    pub(crate) is_harmless: bool,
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
    #[inline(always)]
    pub(crate) fn first(attempt: Observed<S::Future, Booking>, first: First<S, B, R>) -> Self {
        Self { attempt: Some(attempt), first: Some(first), failure: None, rest: None }
    }

    /// For a request that cannot go straight out. `kept` is what has come of `keeping` so far.
    #[cold]
    pub(crate) fn unusual(
        shared: Arc<Shared<S>>,
        mut request: Request<B>,
        keeping: Keeping,
        kept: Poll<Result<Option<Snapshot<B, R>>, Error>>,
        broken: Option<Broken>,
    ) -> Self {
        if shared.pool.config.hedge {
            shared.pool.hedges.deposit();
        }
        let rest = async move {
            let snapshot = match kept {
                Poll::Ready(snapshot) => snapshot?,
                Poll::Pending => keeping.finish(&mut request).await?,
            };
            let mut run = Run::new(shared, request, snapshot)?;
            if let Some((index, error)) = broken {
                run.discard(index, error);
            }
            run.finish(None).await
        };
        Self { attempt: None, first: None, failure: None, rest: Some(Box::pin(rest)) }
    }

    #[cold]
    fn poll_rest(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome<ResBody>> {
        let this = self.project();
        if let Some(first) = this.first {
            let mut request = match &first.snapshot {
                Some(snapshot) => snapshot.request(),
                None => ready!(loan::borrow()),
            };
            let First { shared, snapshot, index, sent, .. } = this.first.take().expect(DONE);
            let landing = Landing { index, sent, result: *this.failure.take().expect(DONE) };
            *this.rest = Some(Box::pin(async move {
                let snapshot = match snapshot {
                    None => Keeping::new(usize::MAX).finish(&mut request).await?,
                    own => own,
                };
                Run::new(shared, request, snapshot)?.finish(Some(landing)).await
            }));
        }
        this.rest.as_mut().expect(DONE).as_mut().poll(cx)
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

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.as_mut().project();
        if let (Some(attempt), Some(first)) = (this.attempt.as_mut().as_pin_mut(), &this.first) {
            let pool = &first.shared.pool;
            let _entered = pool.attempt_scope(0, first.untried, first.is_harmless).enter();
            match attempt.poll(cx) {
                Poll::Ready(Ok(mut response)) if Verdict::is_success(&response) => {
                    pool.members[first.index].sign(&mut response);
                    return Poll::Ready(Ok(response.map(Replay::new)));
                }
                Poll::Ready(failure) => *this.failure = Some(Box::new(failure)),
                Poll::Pending => return Poll::Pending,
            }
            this.attempt.set(None);
        }
        self.poll_rest(cx)
    }
}

impl<S: Service<Request<B>>, B, R: Resend<B>, ResBody: ResponseBody> fmt::Debug
    for FailoverFuture<S, B, R, ResBody>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FailoverFuture").finish_non_exhaustive()
    }
}
