use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use backstop_core::{
    BoxError, Class, Error, Resend, Verdict,
    kit::{Observed, ObservedBody, Replay, ResponseBody, Sent, Snapshot},
};
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use crate::{Usage, flights::Event, run::Run, service::Shared};

/// The body of a response from [`Failover`](crate::Failover).
pub type FailoverBody<B> = Replay<ObservedBody<B, Usage>>;

type Outcome<B> = Result<Response<FailoverBody<B>>, Error>;

pin_project! {
    /// The future of [`Failover`](crate::Failover). It allocates only to fail over, wait or hedge.
    pub struct FailoverFuture<S, B, R, ResBody>
    where
        S: Service<Request<B>>,
        R: Resend<B>,
        ResBody: ResponseBody,
    {
        #[pin]
        attempt: Option<Observed<S::Future, Usage>>,
        first: Option<First<S, B, R>>,
        rest: Option<Pin<Box<dyn Future<Output = Outcome<ResBody>> + Send>>>,
    }
}

/// What it takes to carry on if the first attempt fails.
pub(crate) struct First<S, B, R: Resend<B>> {
    pub(crate) shared: Arc<Shared<S>>,
    pub(crate) snapshot: Snapshot<B, R>,
    pub(crate) index: usize,
    pub(crate) sent: Sent,
    pub(crate) untried: u32,
    pub(crate) is_harmless: bool,
}

impl<S: Service<Request<B>>, B, R: Resend<B>, ResBody: ResponseBody>
    FailoverFuture<S, B, R, ResBody>
{
    #[inline]
    pub(crate) fn first(attempt: Observed<S::Future, Usage>, first: First<S, B, R>) -> Self {
        Self { attempt: Some(attempt), first: Some(first), rest: None }
    }

    pub(crate) fn boxed(rest: impl Future<Output = Outcome<ResBody>> + Send + 'static) -> Self {
        Self { attempt: None, first: None, rest: Some(Box::pin(rest)) }
    }
}

impl<S, B, R, ResBody> Future for FailoverFuture<S, B, R, ResBody>
where
    S: Service<
            Request<B>,
            Response = Response<ResBody>,
            Error: Into<BoxError> + 'static,
            Future: Send,
        >,
    S: Clone + Send + 'static,
    R: Resend<B>,
    B: Body + Send + 'static,
    ResBody: ResponseBody + Send + 'static,
{
    type Output = Outcome<ResBody>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const DONE: &str = "polled after completion";
        let mut this = self.project();
        if let (Some(attempt), Some(first)) = (this.attempt.as_mut().as_pin_mut(), &this.first) {
            let pool = &first.shared.pool;
            let scope = pool.attempt_scope(0, first.untried, first.is_harmless);
            let failure = match ready!(scope.enter(|| attempt.poll(cx))) {
                Ok(mut response) if Verdict::of(Ok(&response)).class() == Class::Success => {
                    pool.members[first.index].sign(&mut response);
                    return Poll::Ready(Ok(response.map(Replay::new)));
                }
                failure => failure,
            };
            this.attempt.set(None);
            let First { shared, snapshot, index, sent, .. } = this.first.take().expect(DONE);
            let run = Run::new(shared, snapshot.request(), Some(snapshot));
            *this.rest = Some(Box::pin(run.finish(Some(Event::Landed(index, sent, failure)))));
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
