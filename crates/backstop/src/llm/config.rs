use std::{collections::BTreeMap, time::Duration};

use backstop_breaker::BreakerConfig;
use backstop_bulkhead::BulkheadConfig;
use backstop_core::{ConfigError, config::duration};
use backstop_failover::FailoverConfig;
use backstop_health::HealthConfig;
use backstop_llm::{Chain, ErrorRule, Provider, Tiers};
use backstop_pace::PaceConfig;
use backstop_retry::RetryConfig;
use backstop_timeout::TimeoutConfig;
use backstop_validate::ValidateConfig;
use serde::{Deserialize, Deserializer};

use crate::StackConfig;

/// A call to an endpoint that is in trouble gets this share of the time left, so that another
/// endpoint can still answer.
const ATTEMPT_SHARE: f64 = 0.6;

backstop_core::config! {
    /// The settings of a [`Client`](super::Client).
    pub struct ClientConfig {
        /// The endpoints, in order of preference.
        endpoints: Vec<EndpointConfig> = Vec::new(),
        /// The limit on all of a call's attempts and waits, up to its first output. Default: 10 min.
        deadline: Duration ["duration::required"] = Duration::from_secs(600),
        /// The limit on one attempt, up to its first output, streamed or not. Default: none, but
        /// 60% of the time left if the endpoint is in trouble by then and another is untried.
        attempt_timeout: Option<Duration> ["duration::optional"] = None,
        /// The limit on each gap in a stream's output. Default: 10 min, as in the official SDKs.
        idle_timeout: Duration ["duration::required"] = Duration::from_secs(600),
        /// The limit on connecting, TLS included, for the built-in HTTP client. Default: 5 s.
        connect_timeout: Duration ["duration::required"] = Duration::from_secs(5),
        /// The retry settings. Default: those of the layer, with a `backoff` of 0.5 s.
        retry: RetryConfig ["retry"] = RetryConfig::default().backoff(retry::backoff()),
        /// The failover settings.
        failover: FailoverConfig = FailoverConfig::default(),
        /// The pace settings.
        pace: PaceConfig = PaceConfig::default(),
        /// The bulkhead's settings.
        bulkhead: BulkheadConfig = BulkheadConfig::default(),
        /// The breaker's settings.
        breaker: BreakerConfig = BreakerConfig::default(),
        /// The health settings.
        health: HealthConfig = HealthConfig::default(),
        /// The limits on what is held back while it is judged.
        validate: ValidateConfig = ValidateConfig::default(),
        /// More ways in which the endpoints word their errors. Default: none.
        error_rules: Vec<ErrorRule> = Vec::new(),
        /// Each tier's chain. Default: no tiers.
        tiers: Option<Tiers> = None,
        /// The chain for each model name, which may end in `*`. Default: none.
        routes: BTreeMap<String, Chain> = BTreeMap::new(),
    }
}

impl ClientConfig {
    pub(super) fn stack(&self) -> Result<StackConfig, ConfigError> {
        self.failover.check()?;
        // The client resolves absolute URLs itself, before the stack sees them.
        let failover = self.failover.clone().aliases(vec!["*".into()]);
        Ok(StackConfig::default()
            .deadline(self.deadline)
            .timeout(self.timeouts(&EndpointConfig::default()))
            .retry(self.retry.clone())
            .failover(failover)
            .pace(self.pace.clone())
            .bulkhead(self.bulkhead.clone())
            .breaker(self.breaker.clone())
            .health(self.health.clone()))
    }

    /// A weight or a balance gives an endpoint the default priority.
    pub(super) fn priorities(&self) -> impl Iterator<Item = Option<u32>> {
        self.endpoints.iter().map(|endpoint| {
            let is_balanced = endpoint.weight.is_some() || self.failover.balance.is_some();
            endpoint.priority.or(is_balanced.then_some(0))
        })
    }

    pub(super) fn timeouts(&self, endpoint: &EndpointConfig) -> TimeoutConfig {
        let attempt = endpoint.attempt_timeout.or(self.attempt_timeout);
        TimeoutConfig::default()
            .attempt(attempt)
            .attempt_share(attempt.is_none().then_some(ATTEMPT_SHARE))
            .idle(endpoint.idle_timeout.or(Some(self.idle_timeout)))
    }
}

/// Keeps the longer backoff when a file sets only some other retry setting.
mod retry {
    use super::*;

    pub(super) fn backoff() -> Duration {
        Duration::from_millis(500)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<RetryConfig, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Written {
            #[serde(default = "backoff", with = "duration::required")]
            backoff: Duration,
            #[serde(flatten)]
            rest: RetryConfig,
        }
        Written::deserialize(from).map(|written| written.rest.backoff(written.backoff))
    }
}

/// A [`Provider`], with settings that replace the client's for it alone.
///
/// In a file, the provider's fields stand beside the others.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct EndpointConfig {
    /// Where it is and what it serves.
    #[serde(flatten)]
    pub provider: Provider,
    /// See [`Endpoint::priority`](crate::Endpoint::priority).
    pub priority: Option<u32>,
    /// See [`Endpoint::weight`](crate::Endpoint::weight).
    pub weight: Option<u32>,
    /// See [`Endpoint::forward_credentials`](crate::Endpoint::forward_credentials).
    pub forward_credentials: bool,
    /// Its limit on one attempt.
    #[serde(with = "duration::optional")]
    pub attempt_timeout: Option<Duration>,
    /// Its limit on each gap in a stream's output.
    #[serde(with = "duration::optional")]
    pub idle_timeout: Option<Duration>,
    /// Its pace settings.
    pub pace: Option<PaceConfig>,
    /// Its bulkhead's settings.
    pub bulkhead: Option<BulkheadConfig>,
    /// Its breaker's settings.
    pub breaker: Option<BreakerConfig>,
    /// Its health settings.
    pub health: Option<HealthConfig>,
}

impl From<Provider> for EndpointConfig {
    fn from(provider: Provider) -> Self {
        Self { provider, ..Self::default() }
    }
}
