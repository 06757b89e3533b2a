use std::{
    fmt,
    task::{Context, Poll},
};

use backstop_core::{
    BoxError, ConfigError, Error, Gate, Gates, RequestContext, ResponseBody, state::StateTable,
};
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    AdmittedCall, BulkheadBody, BulkheadConfig, BulkheadFuture, ServerBulkheadLayer,
    limiter::Limiter,
};

impl BulkheadConfig {
    /// Checks the settings, and makes a layer that limits each origin apart.
    pub fn build(self) -> Result<BulkheadLayer, ConfigError> {
        ConfigError::ensure(self.max_in_flight != Some(0), "max_in_flight", "must be at least 1")?;
        Ok(BulkheadLayer::new(self, Gates::per_origin()))
    }
}

/// Limits the calls that are under way. See the [crate's docs](crate).
///
/// All services made by one layer share its permits.
#[derive(Clone)]
pub struct BulkheadLayer {
    config: BulkheadConfig,
    limiters: StateTable<Limiter>,
}

impl Default for BulkheadLayer {
    fn default() -> Self {
        Self::new(BulkheadConfig::default(), Gates::per_origin())
    }
}

impl BulkheadLayer {
    /// The default settings, to change and then build.
    pub fn builder() -> BulkheadConfig {
        BulkheadConfig::default()
    }

    /// A layer with the same settings and new state, which shows its [permits](Gate::permits) in
    /// `gates`.
    #[must_use]
    pub fn gates(&self, gates: impl Into<Gates>) -> Self {
        Self::new(self.config.clone(), gates.into())
    }

    /// A layer that shares the permits of `earlier` and what it has learned, under this layer's
    /// settings.
    #[must_use]
    pub fn resume(&self, earlier: &Self) -> Self {
        let (limiters, config) = (earlier.limiters.clone(), self.config.clone());
        limiters.update_all(move |limiter| limiter.configure(&config));
        Self { limiters, config: self.config.clone() }
    }

    /// A layer for a server's routes, which sheds with a 503 and `Retry-After`. It has one limit
    /// for all its requests.
    ///
    /// ```
    /// use axum::{Router, routing::get};
    /// use backstop_bulkhead::BulkheadLayer;
    ///
    /// let bulkhead = BulkheadLayer::builder().max_in_flight(8).max_queued(32).build()?;
    /// let app: Router = Router::new().route("/", get(async || "hello").layer(bulkhead.for_server()));
    /// # Ok::<_, backstop_core::ConfigError>(())
    /// ```
    pub fn for_server(&self) -> ServerBulkheadLayer {
        // The caller writes the host, so it must not choose the limit.
        ServerBulkheadLayer(match self.limiters.is_single() {
            true => self.clone(),
            false => self.gates(Gate::new("server")),
        })
    }

    fn new(config: BulkheadConfig, gates: Gates) -> Self {
        let settings = config.clone();
        Self { config, limiters: StateTable::new(gates, move |gate| Limiter::new(&settings, gate)) }
    }
}

impl<S> Layer<S> for BulkheadLayer {
    type Service = Bulkhead<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Bulkhead { inner, limiters: self.config.enabled.then(|| self.limiters.clone()) }
    }
}

/// The service that [`BulkheadLayer`] makes.
#[derive(Clone)]
pub struct Bulkhead<S> {
    pub(crate) inner: S,
    limiters: Option<StateTable<Limiter>>,
}

impl<S, B, ResBody> Service<Request<B>> for Bulkhead<S>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
    S: Clone + Send + 'static,
    B: Body + Send + 'static,
    ResBody: ResponseBody,
{
    type Response = Response<BulkheadBody<ResBody>>;
    type Error = Error;
    type Future = BulkheadFuture<S, B>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Some(limiter) = self.limiters.as_mut().map(|table| table.for_request(&request)) else {
            return BulkheadFuture::sent(self.inner.call(request), None);
        };
        limiter.show_in_gate();
        let handover = RequestContext::of(&request).permit.as_ref();
        let permit = handover.and_then(|handover| handover.take(&limiter.permits));
        match AdmittedCall::new(limiter, permit, &request) {
            Ok(call) => BulkheadFuture::sent(self.inner.call(request), Some(call)),
            Err(limiter) => {
                // What the inner service has reserved is given up, so that others can use it.
                self.inner = self.inner.clone();
                BulkheadFuture::waiting(self.inner.clone(), request, limiter)
            }
        }
    }
}

impl fmt::Debug for BulkheadLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BulkheadLayer").field("config", &self.config).finish_non_exhaustive()
    }
}

impl<S: fmt::Debug> fmt::Debug for Bulkhead<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bulkhead").field("inner", &self.inner).finish_non_exhaustive()
    }
}
