//! The preset: every layer, in the right order.

mod builder;
mod built_in;
mod config;
mod handle;
mod member;
mod user_layers;

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use backstop_core::Error;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use tower::Service;

pub(crate) use self::user_layers::UserLayers;
pub use self::{builder::StackBuilder, config::StackConfig, handle::StackHandle, member::Member};
use crate::{Body, BoxClient, BoxFuture, FailoverLayer};

/// An HTTP client with every layer around it. It is a tower `Service`, and cheap to clone.
///
/// With endpoints, it fails over between them. With none, requests go where their URIs say, and
/// each origin has its own breaker, pace and health.
pub struct Stack<B = Full<Bytes>> {
    client: BoxClient<B>,
    handle: StackHandle,
    /// The failover that knows which URLs are the pool's, and the stack for the rest.
    other_origins: Option<Arc<(FailoverLayer, Self)>>,
}

impl<B: Send + 'static> Stack<B> {
    /// A builder with the default settings and no endpoints.
    pub fn builder() -> StackBuilder<B> {
        StackBuilder::default()
    }

    /// Sends a request.
    pub fn send(
        &self,
        request: Request<B>,
    ) -> impl Future<Output = Result<Response<Body>, Error>> + Send + use<B> {
        backstop_core::service::Call::when_ready(self.clone(), request)
    }

    /// Reads and controls the endpoints.
    pub fn handle(&self) -> &StackHandle {
        &self.handle
    }
}

impl<B: Send + 'static> Service<Request<B>> for Stack<B> {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.handle.start_probes_once();
        self.client.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> BoxFuture {
        match self.other_origins.as_deref() {
            Some((pool, others)) if !pool.serves(request.uri()) => {
                pool.remove_credentials(request.headers_mut());
                Box::pin(others.send(request))
            }
            _ => self.client.call(request),
        }
    }
}

impl<B> Clone for Stack<B> {
    fn clone(&self) -> Self {
        Self {
            client: self.client.clone(),
            handle: self.handle.clone(),
            other_origins: self.other_origins.clone(),
        }
    }
}

impl<B> fmt::Debug for Stack<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stack").field("endpoints", &self.handle.endpoints()).finish_non_exhaustive()
    }
}
