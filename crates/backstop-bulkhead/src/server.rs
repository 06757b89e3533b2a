//! The bulkhead on a server's own routes, where a refusal is a response.

use std::{
    convert::Infallible,
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use backstop_core::{Error, ResponseBody};
use http::{Request, Response, StatusCode, header::RETRY_AFTER};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::{Bulkhead, BulkheadBody, BulkheadFuture, BulkheadLayer};

/// A bulkhead that sheds with a 503, from [`BulkheadLayer::for_server`].
#[derive(Clone, Debug)]
pub struct ServerBulkheadLayer(pub(crate) BulkheadLayer);

impl<S> Layer<S> for ServerBulkheadLayer {
    type Service = ServerBulkhead<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ServerBulkhead(self.0.layer(inner))
    }
}

/// The service that [`ServerBulkheadLayer`] makes.
#[derive(Clone, Debug)]
pub struct ServerBulkhead<S>(Bulkhead<S>);

impl<S, B, ResBody> Service<Request<B>> for ServerBulkhead<S>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error = Infallible>,
    S: Clone + Send + 'static,
    B: Body + Send + 'static,
    ResBody: ResponseBody + Default,
{
    type Response = Response<BulkheadBody<ResBody>>;
    type Error = Infallible;
    type Future = ServerBulkheadFuture<S, B>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.0.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        ServerBulkheadFuture { inner: self.0.call(request) }
    }
}

pin_project! {
    /// The future of [`ServerBulkhead`].
    pub struct ServerBulkheadFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        inner: BulkheadFuture<S, B>,
    }
}

impl<S, B, ResBody> Future for ServerBulkheadFuture<S, B>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error = Infallible>,
    ResBody: ResponseBody + Default,
{
    type Output = Result<Response<BulkheadBody<ResBody>>, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(Ok(ready!(self.project().inner.poll(cx)).unwrap_or_else(unavailable)))
    }
}

fn unavailable<B: ResponseBody + Default>(refusal: Error) -> Response<BulkheadBody<B>> {
    let mut response = Response::new(BulkheadBody::unobserved(B::default()));
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    let seconds = refusal.retry_after().unwrap_or_default().as_secs_f64().ceil().max(1.0);
    response.headers_mut().insert(RETRY_AFTER, (seconds as u64).into());
    response
}

impl<S: Service<Request<B>>, B> fmt::Debug for ServerBulkheadFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBulkheadFuture").finish_non_exhaustive()
    }
}
