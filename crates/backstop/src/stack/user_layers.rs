//! The layers of their own that users give each endpoint.

use std::sync::Arc;

use backstop_core::HttpService;
use backstop_failover::Endpoint;
use tower::Layer;

use crate::BoxClient;

type Wrap<B> = Arc<dyn Fn(&Endpoint, BoxClient<B>) -> BoxClient<B> + Send + Sync>;

/// The layers for one place in an endpoint's stack, the outermost first.
pub(crate) struct UserLayers<B>(Vec<Wrap<B>>);

impl<B> UserLayers<B> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<B: Send + 'static> UserLayers<B> {
    pub(crate) fn push<L>(&mut self, make: impl Fn(&Endpoint) -> L + Send + Sync + 'static)
    where
        L: Layer<BoxClient<B>, Service: HttpService<B> + Sync>,
    {
        self.0.push(Arc::new(move |endpoint, inner| BoxClient::new(make(endpoint).layer(inner))));
    }

    pub(crate) fn around(
        &self,
        endpoint: &Endpoint,
        inner: impl HttpService<B> + Sync,
    ) -> BoxClient<B> {
        self.0.iter().rfold(BoxClient::new(inner), |inner, wrap| wrap(endpoint, inner))
    }
}

impl<B> Default for UserLayers<B> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<B> Clone for UserLayers<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
