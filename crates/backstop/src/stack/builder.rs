use std::{fmt, sync::Arc, time::Duration};

use backstop_breaker::Breaker;
use backstop_bulkhead::Bulkhead;
use backstop_core::{Collected, ConfigError, Gates, HttpService, Reason, Resend};
use backstop_failover::{Endpoint, Rewrite};
use backstop_health::Health;
use backstop_retry::{RetryConfig, RetryLayer};
use backstop_timeout::{DeadlineLayer, Timeout};
use tower::Layer;

use super::{
    Member, Stack, StackConfig, StackHandle, UserLayers, built_in::BuiltInLayers, handle::Controls,
};
use crate::BoxClient;

/// At a low rate the budget would refuse retries that a bare client makes, and protect nothing.
const FREE_RETRIES: f64 = 2.0;

/// Builds a [`Stack`].
#[must_use]
pub struct StackBuilder<B> {
    config: StackConfig,
    members: Vec<Member<B>>,
    earlier: Option<StackHandle>,
    other_origins: Option<Stack<B>>,
    pub(crate) endpoint_layers: UserLayers<B>,
    client_layers: UserLayers<B>,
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
        self.config.timeout = self.config.timeout.attempt(limit).stream_attempt(limit);
        self
    }

    /// Limits each gap in a body's output.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.config.timeout.idle = Some(limit);
        self
    }

    /// The most attempts for one request. Default: 4, and at least one for each endpoint.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.config.retry.attempts = Some(attempts);
        self
    }

    /// Limits the calls under way at each endpoint, in place of a limit that is learned.
    pub fn max_in_flight(mut self, limit: usize) -> Self {
        self.config.bulkhead.max_in_flight = Some(limit);
        self
    }

    /// Treats every request as harmless to send twice.
    pub fn replayable(mut self, replayable: bool) -> Self {
        self.config.retry.replayable = replayable;
        self
    }

    /// Sets [`FailoverConfig::hedge`](backstop_failover::FailoverConfig#structfield.hedge).
    pub fn hedge(mut self, hedge: bool) -> Self {
        self.config.failover.hedge = hedge;
        self
    }

    /// See [`FailoverConfig::alias`](backstop_failover::FailoverConfig::alias).
    pub fn alias(mut self, url: impl Into<String>) -> Self {
        self.config.failover = self.config.failover.alias(url);
        self
    }

    /// Sends a request whose absolute URL is not for these endpoints through `stack`, with no
    /// credentials, where it would be refused. A redirect to another origin needs this.
    pub fn other_origins(self, stack: Stack<B>) -> Self {
        Self { other_origins: Some(stack), ..self }
    }

    /// Carries on from an earlier stack, and with its retry budget. Each endpoint with the same
    /// name, URL and credentials keeps its health, its circuit and what it has used of its rate
    /// limits, and each with the same name stays drained or forced open.
    pub fn resume(self, earlier: &StackHandle) -> Self {
        Self { earlier: Some(earlier.clone()), ..self }
    }
}

impl<B: http_body::Body + Send + 'static> StackBuilder<B>
where
    Collected: Resend<B>,
{
    /// Gives each endpoint a layer of your own, between its pacing and its bulkhead. It sees
    /// the caller's path and no credentials of the endpoint's, and its failures open no circuit.
    pub fn endpoint_layer<L>(
        mut self,
        make: impl Fn(&Endpoint) -> L + Send + Sync + 'static,
    ) -> Self
    where
        L: Layer<BoxClient<B>, Service: HttpService<B> + Sync>,
    {
        self.endpoint_layers.push(make);
        self
    }

    /// Gives each endpoint a layer of your own, next to its client. It sees each attempt and probe
    /// as it is sent, with the endpoint's URL and credentials.
    pub fn client_layer<L>(mut self, make: impl Fn(&Endpoint) -> L + Send + Sync + 'static) -> Self
    where
        L: Layer<BoxClient<B>, Service: HttpService<B> + Sync>,
    {
        self.client_layers.push(make);
        self
    }

    /// Checks the settings, and puts the layers around `client`. Put a validator, if you want one,
    /// around `client` first.
    pub fn build<S>(self, client: S) -> Result<Stack<B>, ConfigError>
    where
        S: HttpService<B> + Sync,
    {
        if !self.members.is_empty() {
            return self.build_each(|_| client.clone());
        }
        let names_pool = self.other_origins.is_some() || !self.config.failover.aliases.is_empty();
        ConfigError::ensure(!names_pool, "endpoint", "is needed for `alias` and `other_origins`")?;
        ConfigError::ensure(
            !self.has_user_layers(),
            "endpoint",
            "is needed for `endpoint_layer` and `client_layer`",
        )?;
        let deadline = DeadlineLayer::new(self.config.deadline)?;
        let retry = self.retry(self.config.retry.replayable)?;
        let built_in = BuiltInLayers::new(self.config, Gates::per_origin())?
            .resume(self.earlier.as_ref().and_then(StackHandle::per_origin));
        let handle = StackHandle::new(Vec::new(), vec![built_in.controls()], retry.budget());
        let BuiltInLayers { pace, bulkhead, breaker, health, timeout } = built_in;
        let layers = (deadline, retry, pace, bulkhead, breaker, health, timeout);
        Ok(Stack { client: BoxClient::new(layers.layer(client)), handle, other_origins: None })
    }

    fn has_user_layers(&self) -> bool {
        !self.endpoint_layers.is_empty() || !self.client_layers.is_empty()
    }

    fn retry(&self, replayable: bool) -> Result<RetryLayer, ConfigError> {
        let mut retry = self.config.retry.clone().replayable(replayable);
        let budget = |of: &RetryConfig| (of.budget_ratio, of.budget_reserve, of.budget_ceiling);
        if budget(&retry) == budget(&RetryConfig::default()) {
            retry.budget_per_second.get_or_insert(FREE_RETRIES);
        }
        let retry = retry.build()?;
        Ok(self.earlier.iter().fold(retry, |retry, earlier| retry.resume(earlier.budget())))
    }

    /// Like [`build`](Self::build), with a client for each endpoint.
    pub fn build_each<S>(
        self,
        mut client: impl FnMut(&Endpoint) -> S,
    ) -> Result<Stack<B>, ConfigError>
    where
        S: HttpService<B> + Sync,
    {
        // Users' layers are boxed, which a stack that has none does not pay for.
        if !self.has_user_layers() {
            return self.assemble(client, |_, bulkhead| bulkhead);
        }
        let (outer, inner) = (self.endpoint_layers.clone(), self.client_layers.clone());
        self.assemble(
            |endpoint| inner.around(endpoint, client(endpoint)),
            |endpoint, bulkhead| outer.around(endpoint, bulkhead),
        )
    }

    fn assemble<S, T>(
        mut self,
        mut client: impl FnMut(&Endpoint) -> S,
        around_bulkhead: impl Fn(&Endpoint, Bulkhead<Breaker<Health<Rewrite<Timeout<S>>>>>) -> T,
    ) -> Result<Stack<B>, ConfigError>
    where
        S: HttpService<B> + Sync,
        T: HttpService<B> + Sync,
    {
        let earlier = |name: &str| self.earlier.as_ref()?.find(name);
        for member in &mut self.members {
            if let Some((before, _)) = earlier(member.endpoint.name()) {
                member.endpoint = member.endpoint.clone().resume(before);
                for reason in [Reason::Drained, Reason::ForcedOpen] {
                    if let Some(until) = before.gate().shut_until(reason) {
                        member.endpoint.gate().shut(reason, until);
                    }
                }
            }
        }
        let config = &self.config;
        let endpoints: Vec<_> = self.members.iter().map(|member| member.endpoint.clone()).collect();
        let replayable = config.retry.replayable || config.failover.replayable;
        let (deadline, retry) = (DeadlineLayer::new(config.deadline)?, self.retry(replayable)?);
        let failover = config
            .failover
            .clone()
            .replayable(replayable)
            .build(endpoints.clone())?
            .hedge_budget(retry.budget());
        // The stack's own settings come first, so that a mistake there is not laid at an endpoint.
        BuiltInLayers::new(config.clone(), Gates::per_origin())?;
        let built_in = self.members.iter().map(|member| BuiltInLayers::of(member, config.clone()));
        let mut each = self.members.iter().zip(built_in.collect::<Result<Vec<_>, _>>()?);

        let mut controls = Vec::new();
        let service = failover.services(|endpoint, rewrite| {
            let (member, built_in) = each.next().expect("each endpoint is a member");
            let same = earlier(endpoint.name()).filter(|(old, _)| old.gate() == endpoint.gate());
            let built_in = built_in.resume(same.map(|(_, controls)| controls));
            let inner = (rewrite, &built_in.timeout).layer(client(endpoint));
            let probe = member
                .probe
                .clone()
                .map(|request| built_in.health.probe(inner.clone(), move || request()));
            controls.push(Controls { probe, ..built_in.controls() });
            let BuiltInLayers { pace, bulkhead, breaker, health, .. } = built_in;
            pace.layer(around_bulkhead(endpoint, (bulkhead, breaker, health).layer(inner)))
        });
        Ok(Stack {
            handle: StackHandle::new(endpoints, controls, retry.budget()),
            client: BoxClient::new((deadline, retry).layer(service)),
            other_origins: self.other_origins.map(|stack| Arc::new((failover, stack))),
        })
    }
}

impl<B> Default for StackBuilder<B> {
    fn default() -> Self {
        Self {
            config: StackConfig::default(),
            members: Vec::new(),
            earlier: None,
            other_origins: None,
            endpoint_layers: UserLayers::default(),
            client_layers: UserLayers::default(),
        }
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
