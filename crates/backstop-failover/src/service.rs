use std::{
    fmt,
    marker::PhantomData,
    sync::Arc,
    task::{Context, Poll},
};

use backstop_core::{
    BoxError, Collected, Error, RequestContext, Resend, ResponseBody, attempts::AttemptStart,
    context::CallDeadline, evidence::CallFacts, observe::Observed, resend::PendingSnapshot,
    sync::Mutex,
};
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use crate::{
    FailoverBody, FailoverFuture,
    future::FirstAttempt,
    pool::{Pick, Pool, Tolerance, Turn},
    services::{Broken, Shared, readiness},
};

/// The service that [`FailoverLayer`](crate::FailoverLayer) makes.
///
/// It is always ready. An endpoint's service is readied only for a request that is going there,
/// and one that is not ready is passed over.
pub struct Failover<S, R = Collected> {
    shared: Arc<Shared<S>>,
    /// This clone's copy of the service that it used last.
    recent: Option<(usize, S)>,
    resend: PhantomData<fn() -> R>,
}

impl<S: Clone, R> Failover<S, R> {
    pub(crate) fn new(pool: Arc<Pool>, services: impl Iterator<Item = S>) -> Self {
        let shared = Shared { pool, services: services.map(Mutex::new).collect() };
        Self { shared: Arc::new(shared), recent: None, resend: PhantomData }
    }

    /// The endpoint for a request that can go straight out, with nothing to wait or watch for.
    #[inline]
    fn pick_ready<B>(&mut self, request: &Request<B>) -> Result<(Pick, &mut S), Option<Broken>>
    where
        S: Service<Request<B>, Error: Into<BoxError> + 'static>,
    {
        let (pool, extensions) = (&self.shared.pool, request.extensions());
        if pool.config.hedge
            || !pool.queue.is_empty()
            || RequestContext::of(request).ledger.is_some()
            || CallDeadline::of(request).is_some_and(|deadline| !deadline.is_enforced)
            || !pool.is_for_any(request.uri())
        {
            return Err(None);
        }
        let (affinity, facts) = (pool.affinity_of(request), CallFacts::of(request));
        let pick = pool
            .pick(extensions.get(), affinity, &facts, Tolerance::Canaries, |_| true)
            .ok_or(None)?;
        let index = pick.index;
        let recent = self.recent.take().filter(|(recent, _)| *recent == index);
        let mut service = recent.map_or_else(|| self.shared.service(index), |(_, service)| service);
        match readiness(&mut service) {
            Poll::Ready(Ok(())) => Ok((pick, &mut self.recent.insert((index, service)).1)),
            Poll::Ready(Err(error)) => Err(Some((index, error))),
            Poll::Pending => Err(None),
        }
    }
}

impl<S, R, B, ResBody> Service<Request<B>> for Failover<S, R>
where
    S: Service<Request<B>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Error: Into<BoxError> + 'static,
    S::Future: Send,
    R: Resend<B>,
    B: Body + Send + 'static,
    ResBody: ResponseBody + Send + 'static,
{
    type Response = Response<FailoverBody<ResBody>>;
    type Error = Error;
    type Future = FailoverFuture<S, B, R, ResBody>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let shared = self.shared.clone();
        let pool = &shared.pool;
        let mut pending = PendingSnapshot::new(pool.config.max_resend_body);
        let snapshot = match pending.now::<B, R>(&mut request) {
            Poll::Ready(Ok(Some(snapshot))) => snapshot,
            kept => return FailoverFuture::unusual(shared, request, pending, kept, None),
        };
        let (pick, service) = match self.pick_ready(&request) {
            Ok(ready) => ready,
            Err(broken) => {
                let kept = Poll::Ready(Ok(Some(snapshot)));
                return FailoverFuture::unusual(shared, request, pending, kept, broken);
            }
        };
        let turn = Turn {
            index: pick.index,
            made: 0,
            untried: pool.allowed(request.extensions().get()) as u32 - 1,
            is_harmless: pool.config.replayable || snapshot.is_harmless(),
            is_body_kept: !snapshot.is_too_large(),
            is_last_resort: false,
        };
        pool.place(RequestContext::of_mut(&mut request), turn);
        let first =
            FirstAttempt { index: pick.index, sent: AttemptStart::new(&request), shared, snapshot };
        FailoverFuture::first(Observed::new(service.call(request), pick.in_flight_call), first)
    }
}

impl<S, R> Clone for Failover<S, R> {
    #[inline]
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), recent: None, resend: PhantomData }
    }
}

impl<S, R> fmt::Debug for Failover<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gates: Vec<_> = self.shared.pool.members.iter().map(|member| &member.gate).collect();
        f.debug_struct("Failover").field("endpoints", &gates).finish_non_exhaustive()
    }
}
