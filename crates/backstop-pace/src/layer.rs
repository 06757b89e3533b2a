use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use backstop_core::{
    BoxError, ConfigError, Error, Gates, Partition, RequestContext, Weight, credentials,
    state::StateTable,
};
use http::{Extensions, Request, Response};
use http_body::Body;
use tokio::time::Instant;
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    PaceConfig, PaceFuture,
    pacer::{Claim, Pacer},
};

impl PaceConfig {
    /// Checks the settings, and makes a layer that paces each origin apart.
    pub fn build(self) -> Result<PaceLayer, ConfigError> {
        ConfigError::ensure(
            self.requests_per_minute != Some(0),
            "requests_per_minute",
            "must be at least 1",
        )?;
        ConfigError::ensure(
            self.tokens_per_minute != Some(0),
            "tokens_per_minute",
            "must be at least 1",
        )?;
        ConfigError::ensure(!self.max_cooldown.is_zero(), "max_cooldown", "must be above zero")?;
        Ok(PaceLayer::new(self, Gates::per_origin(), None))
    }
}

type Partitioner = Arc<dyn Fn(&Extensions) -> Partition + Send + Sync>;

/// Holds requests back while their server wants a pause. See the [crate's docs](crate).
///
/// All services made by one layer share what it has learned.
#[derive(Clone)]
pub struct PaceLayer {
    config: PaceConfig,
    pacers: StateTable<Pacer>,
    partitioner: Option<Partitioner>,
}

impl Default for PaceLayer {
    fn default() -> Self {
        Self::new(PaceConfig::default(), Gates::per_origin(), None)
    }
}

impl PaceLayer {
    /// The default settings, to change and then build.
    pub fn builder() -> PaceConfig {
        PaceConfig::default()
    }

    /// A layer with the same settings and new state, which keeps its cooldowns in `gates`.
    #[must_use]
    pub fn gates(&self, gates: impl Into<Gates>) -> Self {
        Self::new(self.config.clone(), gates.into(), self.partitioner.clone())
    }

    /// Finds each request's partition with `partition`, and not from its [`Partition`] extension.
    /// Callers who bring their own credentials are kept apart in either case.
    #[must_use]
    pub fn partition_by(
        self,
        partition: impl Fn(&Extensions) -> Partition + Send + Sync + 'static,
    ) -> Self {
        Self { partitioner: Some(Arc::new(partition)), ..self }
    }

    /// A layer that carries on with what `earlier` has learned and used, under this layer's
    /// settings.
    #[must_use]
    pub fn resume(&self, earlier: &Self) -> Self {
        let (pacers, config) = (earlier.pacers.clone(), self.config.clone());
        pacers.update_all(move |pacer| pacer.configure(&config));
        Self { pacers, ..self.clone() }
    }

    fn new(config: PaceConfig, gates: Gates, partitioner: Option<Partitioner>) -> Self {
        let settings = config.clone();
        Self {
            config,
            pacers: StateTable::new(gates, move |gate| Pacer::new(&settings, gate)),
            partitioner,
        }
    }
}

impl<S> Layer<S> for PaceLayer {
    type Service = Pace<S>;

    fn layer(&self, inner: S) -> Self::Service {
        let pacers = self.config.enabled.then(|| self.pacers.clone());
        Pace { inner, pacers, partitioner: self.partitioner.clone() }
    }
}

/// The service that [`PaceLayer`] makes.
#[derive(Clone)]
pub struct Pace<S> {
    inner: S,
    pacers: Option<StateTable<Pacer>>,
    partitioner: Option<Partitioner>,
}

impl<S> Pace<S> {
    #[inline]
    fn claim<B>(&mut self, request: &mut Request<B>) -> Option<Claim> {
        let pacer = self.pacers.as_mut()?.for_request(request);
        let extensions = request.extensions();
        let mut partition = match &self.partitioner {
            Some(partition) => partition(extensions),
            None => extensions.get().copied().unwrap_or_default(),
        };
        if pacer.gate.sees_caller_credentials(request.uri()) {
            partition = credentials::caller_partition(partition, request);
        }
        if let Some(context) = request.extensions_mut().get_mut::<RequestContext>() {
            context.paced_as = Some(partition);
        }
        Some(Claim {
            pacer,
            partition,
            heeds_estimates: !RequestContext::of(request)
                .placement
                .as_ref()
                .is_some_and(|at| at.is_last_resort),
            weight: request.extensions().get().map_or(0, |&Weight(weight)| weight),
        })
    }
}

impl<S, B, ResBody> Service<Request<B>> for Pace<S>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
    S: Clone + Send + 'static,
    B: Body + Send + 'static,
{
    type Response = Response<ResBody>;
    type Error = Error;
    type Future = PaceFuture<S, B>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let Some(claim) = self.claim(&mut request) else {
            return PaceFuture::sent(self.inner.call(request), None);
        };
        if !claim.pacer.queue.has_line(claim.partition.0)
            && let Ok(admission) = claim.admit(Instant::now())
        {
            return PaceFuture::sent(self.inner.call(request), Some((claim, admission)));
        }
        // What the inner service has reserved is given up, so that others can use it meanwhile.
        self.inner = self.inner.clone();
        PaceFuture::waiting(self.inner.clone(), request, claim)
    }
}

impl fmt::Debug for PaceLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaceLayer").field("config", &self.config).finish_non_exhaustive()
    }
}

impl<S: fmt::Debug> fmt::Debug for Pace<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pace").field("inner", &self.inner).finish_non_exhaustive()
    }
}
