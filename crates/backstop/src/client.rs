//! One nameable type for any stack, and one for any body.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use backstop_core::{BoxError, Error, service::Call};
use bytes::Bytes;
use http::{Request, Response};
use http_body::{Frame, SizeHint};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use parking_lot::Mutex;
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

/// The future of a [`BoxClient`].
pub type BoxFuture = Pin<Box<dyn Future<Output = Result<Response<Body>, Error>> + Send>>;

/// Any HTTP client service behind one type, for axum's `State` or to mix unlike endpoints.
pub struct BoxClient<B = Full<Bytes>>(BoxCloneSyncService<Request<B>, Response<Body>, Error>);

impl<B: Send + 'static> BoxClient<B> {
    /// Erases the type of `service`.
    pub fn new<S, ResBody>(service: S) -> Self
    where
        S: Service<
                Request<B>,
                Response = Response<ResBody>,
                Error: Into<BoxError> + 'static,
                Future: Send,
            >,
        S: Clone + Send + Sync + 'static,
        ResBody: http_body::Body<Data = Bytes, Error: Into<BoxError> + 'static> + Send + 'static,
    {
        Self(BoxCloneSyncService::new(
            service
                .map_err(Error::wrap)
                .map_response(|response: Response<ResBody>| response.map(Body::new)),
        ))
    }

    /// Sends a request through a clone, once that is ready.
    pub fn send(
        &self,
        request: Request<B>,
    ) -> impl Future<Output = Result<Response<Body>, Error>> + Send + use<B> {
        Call::when_ready(self.clone(), request)
    }
}

impl<B> Service<Request<B>> for BoxClient<B> {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> BoxFuture {
        self.0.call(request)
    }
}

impl<B> Clone for BoxClient<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B> fmt::Debug for BoxClient<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxClient").finish_non_exhaustive()
    }
}

/// The body of a response from a [`BoxClient`].
// The lock makes any body `Sync`. Reading has `&mut`, and so never takes it.
pub struct Body(Mutex<UnsyncBoxBody<Bytes, Error>>);

impl Body {
    /// Erases the type of `body`.
    pub fn new<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError> + 'static> + Send + 'static,
    {
        Self(Mutex::new(body.map_err(Error::wrap_body).boxed_unsync()))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Pin::new(self.0.get_mut()).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().size_hint()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
