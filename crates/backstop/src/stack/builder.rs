use std::{fmt, time::Duration};

use backstop_breaker::{BreakerConfig, BreakerLayer};
use backstop_core::{BoxError, Collected, ConfigError, Gates, Reason, Resend, kit::ResponseBody};
use backstop_failover::{Endpoint, FailoverConfig};
use backstop_health::{HealthConfig, HealthLayer};
use backstop_pace::{PaceConfig, PaceLayer};
use backstop_retry::RetryConfig;
use backstop_timeout::{DeadlineLayer, TimeoutConfig, TimeoutLayer};
use http::{Request, Response};
use tower::{Layer, Service};

use super::{Member, Stack, StackHandle, handle::Controls};
use crate::BoxClient;

backstop_core::config! {
    /// The settings of a [`Stack`].
    pub struct StackConfig {
        /// The limit on all of a call's attempts and waits. Default: 30 s.
        deadline: Duration ["backstop_core::kit::duration::required"] = Duration::from_secs(30),
        /// The attempt and idle timeouts.
        timeout: TimeoutConfig = TimeoutConfig::default(),
        /// The retry settings. Their `attempts` and `replayable` apply to failover too.
        retry: RetryConfig = RetryConfig::default(),
        /// The failover settings.
        failover: FailoverConfig = FailoverConfig::default(),
        /// The pace settings.
        pace: PaceConfig = PaceConfig::default(),
        /// The breaker's settings.
        breaker: BreakerConfig = BreakerConfig::default(),
        /// The health settings.
        health: HealthConfig = HealthConfig::default(),
    }
}

/// Builds a [`Stack`].
#[must_use]
pub struct StackBuilder<B> {
    config: StackConfig,
    members: Vec<Member<B>>,
    earlier: Option<StackHandle>,
}

/// The layers that each endpoint has to itself.
struct Guards {
    pace: PaceLayer,
    breaker: BreakerLayer,
    health: HealthLayer,
    timeout: TimeoutLayer,
}

impl Guards {
    fn new<B>(
        config: &StackConfig,
        member: Option<&Member<B>>,
        gates: Gates,
    ) -> Result<Self, ConfigError> {
        let pace = member
            .and_then(|m| m.pace.as_ref())
            .unwrap_or(&config.pace)
            .clone()
            .build()?
            .gates(gates.clone());
        Ok(Self {
            pace: match member.and_then(|m| m.partitioner.clone()) {
                Some(partition) => pace.partition_by(move |extensions| partition(extensions)),
                None => pace,
            },
            breaker: member
                .and_then(|m| m.breaker.as_ref())
                .unwrap_or(&config.breaker)
                .clone()
                .build()?
                .gates(gates.clone()),
            health: member
                .and_then(|m| m.health.as_ref())
                .unwrap_or(&config.health)
                .clone()
                .build()?
                .gates(gates),
            timeout: member
                .and_then(|m| m.timeout.as_ref())
                .unwrap_or(&config.timeout)
                .clone()
                .build()?,
        })
    }

    fn controls(&self) -> Controls {
        Controls { breaker: self.breaker.handle(), health: self.health.handle(), probe: None }
    }
}

impl<B> StackBuilder<B> {
    /// Adds an [`Endpoint`], or a [`Member`] with settings of its own. The first is preferred.
    pub fn endpoint(mut self, endpoint: impl Into<Member<B>>) -> Self {
        self.members.push(endpoint.into());
        self
    }

    /// Replaces all the settings.
    pub fn config(self, config: StackConfig) -> Self {
        Self { config, ..self }
    }

    /// Sets [`StackConfig::deadline`](StackConfig#structfield.deadline).
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.config.deadline = limit;
        self
    }

    /// Limits each attempt, streamed or not.
    pub fn attempt_timeout(mut self, limit: Duration) -> Self {
        self.config.timeout = self.config.timeout.attempt(Some(limit)).stream_attempt(Some(limit));
        self
    }

    /// Treats every request as harmless to send twice.
    pub fn replayable(mut self, replayable: bool) -> Self {
        self.config.retry.replayable = replayable;
        self
    }

    /// Sets [`FailoverConfig::hedge`](FailoverConfig#structfield.hedge).
    pub fn hedge(mut self, hedge: bool) -> Self {
        self.config.failover.hedge = hedge;
        self
    }

    /// Carries on from an earlier stack: each endpoint with the same name, URL and credentials
    /// keeps its gate and health, and each with the same name stays drained or forced open.
    pub fn resume(self, earlier: &StackHandle) -> Self {
        Self { earlier: Some(earlier.clone()), ..self }
    }
}

impl<B: http_body::Body + Send + 'static> StackBuilder<B>
where
    Collected: Resend<B>,
{
    /// Checks the settings, and puts the layers around `client`. Put a validator, if you want one,
    /// around `client` first.
    pub fn build<S, ResBody>(self, client: S) -> Result<Stack<B>, ConfigError>
    where
        S: Service<
                Request<B>,
                Response = Response<ResBody>,
                Error: Into<BoxError> + 'static,
                Future: Send,
            >,
        S: Clone + Send + Sync + 'static,
        ResBody: ResponseBody + Send + 'static,
    {
        if !self.members.is_empty() {
            return self.build_each(|_| client.clone());
        }
        let (deadline, retry) =
            (DeadlineLayer::new(self.config.deadline)?, self.config.retry.clone().build()?);
        let guards = Guards::new::<B>(&self.config, None, Gates::per_origin())?;
        let handle = StackHandle::new(Vec::new(), vec![guards.controls()]);
        let layers = (deadline, retry, guards.pace, guards.breaker, guards.health, guards.timeout);
        Ok(Stack { client: BoxClient::new(layers.layer(client)), handle })
    }

    /// Like [`build`](Self::build), with a client for each endpoint.
    pub fn build_each<S, ResBody>(
        mut self,
        mut client: impl FnMut(&Endpoint) -> S,
    ) -> Result<Stack<B>, ConfigError>
    where
        S: Service<
                Request<B>,
                Response = Response<ResBody>,
                Error: Into<BoxError> + 'static,
                Future: Send,
            >,
        S: Clone + Send + Sync + 'static,
        ResBody: ResponseBody + Send + 'static,
    {
        let earlier = |name: &str| self.earlier.as_ref()?.find(name);
        for member in &mut self.members {
            if let Some((before, _)) = earlier(member.endpoint.name()) {
                member.endpoint = member.endpoint.clone().resume(before);
                let by_operator = [Reason::Drained, Reason::ForcedOpen];
                for (reason, until) in by_operator
                    .into_iter()
                    .filter_map(|reason| Some((reason, before.gate().shut_until(reason)?)))
                {
                    member.endpoint.gate().shut(reason, until);
                }
            }
        }
        let config = &self.config;
        let endpoints: Vec<_> = self.members.iter().map(|member| member.endpoint.clone()).collect();
        let replayable = config.retry.replayable || config.failover.replayable;
        let (deadline, retry) = (
            DeadlineLayer::new(config.deadline)?,
            config.retry.clone().replayable(replayable).build()?,
        );
        let failover = config
            .failover
            .clone()
            .replayable(replayable)
            .build(endpoints.clone())?
            .hedge_budget(retry.budget());
        let guards = self.members.iter().map(|member| {
            Guards::new(config, Some(member), member.endpoint.gate().into())
                .map_err(|error| error.at_endpoint(member.endpoint.name()))
        });
        // The stack's own settings come first, so that a mistake there is not laid at an endpoint.
        Guards::new::<B>(config, None, Gates::per_origin())?;
        let mut each = self.members.iter().zip(guards.collect::<Result<Vec<_>, _>>()?);

        let mut controls = Vec::new();
        let failover = failover.services(|endpoint, rewrite| {
            let (member, mut guards) = each.next().expect("each endpoint is a member");
            if let Some((_, before)) =
                earlier(endpoint.name()).filter(|(before, _)| before.gate() == endpoint.gate())
            {
                guards.health = guards.health.resume(&before.health);
            }
            let inner = (rewrite, &guards.timeout).layer(client(endpoint));
            let probe = member
                .probe
                .clone()
                .map(|request| guards.health.probe(inner.clone(), move || request()));
            controls.push(Controls { probe, ..guards.controls() });
            (guards.pace, guards.breaker, guards.health).layer(inner)
        });
        Ok(Stack {
            client: BoxClient::new((deadline, retry).layer(failover)),
            handle: StackHandle::new(endpoints, controls),
        })
    }
}

impl<B> Default for StackBuilder<B> {
    fn default() -> Self {
        Self { config: StackConfig::default(), members: Vec::new(), earlier: None }
    }
}

impl<B> fmt::Debug for StackBuilder<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackBuilder")
            .field("config", &self.config)
            .field("members", &self.members)
            .finish_non_exhaustive()
    }
}
