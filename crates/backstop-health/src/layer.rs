use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use backstop_core::{
    BoxError, ConfigError, Error, Gates, HttpService, ResponseBody, state::StateTable, sync::Mutex,
};
use http::{Request, Response};
use tokio::sync::watch;
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    HealthBody, HealthConfig, HealthFuture, HealthHandle, ProbeHandle, stats::Record,
    tracker::Tracker, watcher::Watcher,
};

impl HealthConfig {
    /// Checks the settings, and makes a layer that tracks each origin apart.
    pub fn build(self) -> Result<HealthLayer, ConfigError> {
        ConfigError::ensure(
            (1.0..=1000.0).contains(&self.overdue_factor),
            "overdue_factor",
            "must be from 1 to 1000",
        )?;
        ConfigError::ensure(self.unhealthy_after > 0, "unhealthy_after", "must be at least 1")?;
        let spans = [
            ("min_overdue", self.min_overdue),
            ("probe_interval", self.probe_interval),
            ("probe_timeout", self.probe_timeout),
        ];
        for (name, span) in spans {
            ConfigError::ensure(span >= Duration::from_millis(1), name, "must be at least 1 ms")?;
        }
        Ok(HealthLayer::new(self, Gates::per_origin()))
    }
}

/// Tracks each endpoint's health. See the [crate's docs](crate).
///
/// All services made by one layer share its records.
#[derive(Clone, Debug)]
pub struct HealthLayer {
    config: HealthConfig,
    records: StateTable<Record>,
    /// Probes end when the last of these is dropped.
    alive: Arc<watch::Sender<()>>,
}

impl Default for HealthLayer {
    fn default() -> Self {
        Self::new(HealthConfig::default(), Gates::per_origin())
    }
}

impl HealthLayer {
    /// The default settings, to change and then build.
    pub fn builder() -> HealthConfig {
        HealthConfig::default()
    }

    /// A layer with the same settings and new records, which write to `gates`.
    /// Inside failover, only a layer that [probes](Self::probe) needs the endpoint's gate.
    #[must_use]
    pub fn gates(&self, gates: impl Into<Gates>) -> Self {
        Self::new(self.config.clone(), gates.into())
    }

    /// A layer that carries on the records of the layer that `earlier` came from, under this
    /// layer's settings.
    #[must_use]
    pub fn resume(&self, earlier: &HealthHandle) -> Self {
        let records = earlier.0.first().unwrap_or(&self.records).clone();
        let config = self.config.clone();
        records.update_all(move |record| record.tracker.lock().configure(config.clone()));
        Self { config: self.config.clone(), records, alive: Arc::default() }
    }

    /// A handle to read the endpoints' health.
    pub fn handle(&self) -> HealthHandle {
        HealthHandle(vec![self.records.clone()])
    }

    /// Sends `request()` through `service` at intervals, unless real traffic shows the endpoint to
    /// be well or it is cooling down. Give it the service that is inside this layer.
    ///
    /// Two failed probes in a row degrade the endpoint. A probe that passes after one that failed
    /// earns an open breaker one trial; only real traffic closes it.
    ///
    /// Probing starts at once inside a tokio runtime, and otherwise with [`ProbeHandle::start`].
    pub fn probe<S, B>(
        &self,
        service: S,
        request: impl Fn() -> Request<B> + Clone + Send + 'static,
    ) -> ProbeHandle
    where
        S: HttpService<B>,
        B: Send + 'static,
    {
        let handle = ProbeHandle::new(
            self.records.get(request().uri()),
            self.alive.subscribe(),
            service,
            request,
        );
        handle.start();
        handle
    }

    fn new(config: HealthConfig, gates: Gates) -> Self {
        let settings = config.clone();
        #[cfg(feature = "metrics")]
        let labels = crate::meters::Labels::new(&gates);
        let records = StateTable::new(gates, move |gate| Record {
            #[cfg(feature = "metrics")]
            meters: labels.meters(&gate),
            tracker: Mutex::new(Tracker::new(settings.clone(), gate.clone())),
            gate,
        });
        Self { config, records, alive: Arc::default() }
    }
}

impl<S> Layer<S> for HealthLayer {
    type Service = Health<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Health { inner, records: self.records.clone(), _alive: self.alive.clone() }
    }
}

/// The service that [`HealthLayer`] makes.
#[derive(Clone, Debug)]
pub struct Health<S> {
    inner: S,
    records: StateTable<Record>,
    _alive: Arc<watch::Sender<()>>,
}

impl<S, B, ResBody> Service<Request<B>> for Health<S>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
    ResBody: ResponseBody,
{
    type Response = Response<HealthBody<ResBody>>;
    type Error = Error;
    type Future = HealthFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let watcher = Watcher::new(self.records.for_request(&request), &request);
        HealthFuture::new(self.inner.call(request), watcher)
    }
}
