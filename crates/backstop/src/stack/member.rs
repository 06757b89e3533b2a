use std::{fmt, sync::Arc};

use backstop_breaker::BreakerConfig;
use backstop_bulkhead::BulkheadConfig;
use backstop_core::Partition;
use backstop_failover::Endpoint;
use backstop_health::HealthConfig;
use backstop_pace::PaceConfig;
use backstop_timeout::TimeoutConfig;
use http::{Extensions, Request};

pub(super) type Probe<B> = Arc<dyn Fn() -> Request<B> + Send + Sync>;
pub(super) type Partitioner = Arc<dyn Fn(&Extensions) -> Partition + Send + Sync>;

/// An endpoint of a [`Stack`](crate::Stack), with settings that replace the stack's for it alone.
#[must_use]
pub struct Member<B> {
    pub(super) endpoint: Endpoint,
    pub(super) breaker: Option<BreakerConfig>,
    pub(super) bulkhead: Option<BulkheadConfig>,
    pub(super) health: Option<HealthConfig>,
    pub(super) pace: Option<PaceConfig>,
    pub(super) timeout: Option<TimeoutConfig>,
    pub(super) spares_while_healthy: bool,
    pub(super) probe: Option<Probe<B>>,
    pub(super) partitioner: Option<Partitioner>,
}

impl<B> Member<B> {
    /// An endpoint with the stack's settings and no probe.
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            breaker: None,
            bulkhead: None,
            health: None,
            pace: None,
            timeout: None,
            spares_while_healthy: false,
            probe: None,
            partitioner: None,
        }
    }

    /// Its breaker's settings.
    pub fn breaker(self, config: BreakerConfig) -> Self {
        Self { breaker: Some(config), ..self }
    }

    /// Its bulkhead's settings.
    pub fn bulkhead(self, config: BulkheadConfig) -> Self {
        Self { bulkhead: Some(config), ..self }
    }

    /// Its health settings.
    pub fn health(self, config: HealthConfig) -> Self {
        Self { health: Some(config), ..self }
    }

    /// Its pace settings.
    pub fn pace(self, config: PaceConfig) -> Self {
        Self { pace: Some(config), ..self }
    }

    /// Its attempt and idle timeouts.
    pub fn timeout(self, config: TimeoutConfig) -> Self {
        Self { timeout: Some(config), ..self }
    }

    /// See [`TimeoutLayer::spare_while_healthy`](crate::TimeoutLayer::spare_while_healthy).
    pub fn spare_while_healthy(self) -> Self {
        Self { spares_while_healthy: true, ..self }
    }

    /// Probes it with `request()`, which gets the endpoint's URL and credentials like any other.
    pub fn probe(self, request: impl Fn() -> Request<B> + Send + Sync + 'static) -> Self {
        Self { probe: Some(Arc::new(request)), ..self }
    }

    /// See [`PaceLayer::partition_by`](crate::PaceLayer::partition_by).
    pub fn partition_by(
        self,
        partition: impl Fn(&Extensions) -> Partition + Send + Sync + 'static,
    ) -> Self {
        Self { partitioner: Some(Arc::new(partition)), ..self }
    }
}

impl<B> From<Endpoint> for Member<B> {
    fn from(endpoint: Endpoint) -> Self {
        Self::new(endpoint)
    }
}

impl<B> fmt::Debug for Member<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}
