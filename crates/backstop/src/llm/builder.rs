use std::{fmt, sync::Arc, time::Duration};

use backstop_core::{ConfigError, HttpService, credentials::CREDENTIAL_PARAMETERS};
use backstop_llm::{
    ACCOUNT_HEADERS, AdaptLayer, Chain, ErrorRule, InspectLayer, Prompt, Provider, Providers, Tier,
    TierLayer, Tiers,
};
use bytes::Bytes;
use http::HeaderName;
use http_body_util::Full;
use tower::{Layer, util::option_layer};

use super::{Client, ClientConfig, EndpointConfig, address::BaseUrls, connect::Dialer};
use crate::{BoxClient, Endpoint, Member, Stack, StackHandle, stack::UserLayers};

type Classifier = Arc<dyn Fn(&Prompt<'_>) -> Tier + Send + Sync>;

/// Builds a [`Client`]. Nothing here needs a runtime.
#[derive(Clone, Default)]
#[must_use]
pub struct ClientBuilder {
    config: ClientConfig,
    repeats_route: bool,
    classifier: Option<Classifier>,
    earlier: Option<(StackHandle, Providers)>,
    endpoint_layers: UserLayers<Full<Bytes>>,
    client_layers: UserLayers<Full<Bytes>>,
}

impl ClientBuilder {
    /// Adds a [`Provider`], or an [`EndpointConfig`]. The first is preferred.
    pub fn endpoint(mut self, endpoint: impl Into<EndpointConfig>) -> Self {
        self.config.endpoints.push(endpoint.into());
        self
    }

    /// Replaces the settings. Its endpoints come after those that were added before.
    pub fn config(mut self, mut config: ClientConfig) -> Self {
        config.endpoints.splice(..0, self.config.endpoints.drain(..));
        Self { config, ..self }
    }

    /// Sets [`ClientConfig::deadline`](ClientConfig#structfield.deadline).
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.config.deadline = limit;
        self
    }

    /// Limits each attempt up to its first output, streamed or not.
    pub fn attempt_timeout(mut self, limit: Duration) -> Self {
        self.config.attempt_timeout = Some(limit);
        self
    }

    /// Limits each gap in a stream's output.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.config.idle_timeout = limit;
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

    /// Races an overdue call against another endpoint. This can bill twice.
    pub fn hedge(mut self, hedge: bool) -> Self {
        self.config.failover.hedge = hedge;
        self
    }

    /// Sends the requests that name `model`, which may end in `*`, along `chain`.
    pub fn route(mut self, model: impl Into<String>, chain: Chain) -> Self {
        self.repeats_route |= self.config.routes.insert(model.into(), chain).is_some();
        self
    }

    /// Teaches every endpoint another way in which an error may be worded.
    pub fn error_rule(mut self, rule: ErrorRule) -> Self {
        self.config.error_rules.push(rule);
        self
    }

    /// Sends the requests whose model is missing or `"auto"` along the chain of their tier.
    pub fn tiers(mut self, tiers: Tiers) -> Self {
        self.config.tiers = Some(tiers);
        self
    }

    /// Picks tiers with `classifier`, in place of the [default](backstop_llm::classify()).
    pub fn classifier(
        self,
        classifier: impl Fn(&Prompt<'_>) -> Tier + Send + Sync + 'static,
    ) -> Self {
        Self { classifier: Some(Arc::new(classifier)), ..self }
    }

    /// Gives each endpoint a layer of your own, between its pacing and its bulkhead. It sees
    /// the caller's path and no credentials of the endpoint's, and its failures open no circuit.
    pub fn endpoint_layer<L>(
        mut self,
        make: impl Fn(&Endpoint) -> L + Send + Sync + 'static,
    ) -> Self
    where
        L: Layer<BoxClient, Service: HttpService<Full<Bytes>> + Sync>,
    {
        self.endpoint_layers.push(make);
        self
    }

    /// Gives each endpoint a layer of your own, next to its client. It sees each attempt and probe
    /// as it is sent, with the endpoint's URL and credentials.
    pub fn client_layer<L>(mut self, make: impl Fn(&Endpoint) -> L + Send + Sync + 'static) -> Self
    where
        L: Layer<BoxClient, Service: HttpService<Full<Bytes>> + Sync>,
    {
        self.client_layers.push(make);
        self
    }

    /// Carries on from an earlier client, which is left running.
    ///
    /// An endpoint with the same name keeps its spend and its objects. If its URL and key are the
    /// same too, it keeps its health, its circuit and what it has used of its rate limits.
    pub fn resume(self, earlier: &Client) -> Self {
        Self { earlier: Some((earlier.handle().clone(), earlier.providers().clone())), ..self }
    }

    /// Checks the settings, and builds the client on hyper and rustls.
    ///
    /// It trusts the system's root certificates, and honours `HTTPS_PROXY`, `HTTP_PROXY`,
    /// `ALL_PROXY` and `NO_PROXY`.
    pub fn build(self) -> Result<Client, ConfigError> {
        let mut dialer = Dialer::new(self.config.connect_timeout)?;
        self.build_each(|provider| dialer.client_for(provider))
    }

    /// Checks the settings, and builds the client over `service`, which gets absolute URIs.
    pub fn build_with<S>(self, service: S) -> Result<Client, ConfigError>
    where
        S: HttpService<Full<Bytes>> + Sync,
    {
        self.build_each(|_| Ok(service.clone()))
    }

    fn build_each<S>(
        self,
        mut service: impl FnMut(&Provider) -> Result<S, ConfigError>,
    ) -> Result<Client, ConfigError>
    where
        S: HttpService<Full<Bytes>> + Sync,
    {
        let config = &self.config;
        config.error_rules.iter().try_for_each(ErrorRule::check)?;
        let given = config.endpoints.iter().map(|endpoint| {
            config.error_rules.iter().cloned().fold(endpoint.provider.clone(), Provider::error_rule)
        });
        let mut stack = Stack::builder().config(config.stack()?);
        stack.endpoint_layers = self.endpoint_layers.clone();
        let providers = match &self.earlier {
            Some((handle, providers)) => {
                stack = stack.resume(handle);
                providers.replace(given)?
            }
            None => Providers::new(given)?,
        };
        let providers = providers.with_priorities(config.priorities());
        ConfigError::ensure(!self.repeats_route, "routes", "must not name a model twice")?;
        let steer = config.routes.iter().try_fold(providers.steer(), |steer, (model, chain)| {
            steer.route(model, chain.clone())
        })?;
        let steer = steer.affinity(config.failover.affinity);
        let tiers = self.tier_layer(&providers)?;
        let validate = config.validate.clone().build()?;
        let mut services = Vec::new();
        for (provider, settings) in providers.iter().zip(&config.endpoints) {
            let adapt = providers.adapt(&provider.name)?.limits(validate.clone());
            services.push((adapt.clone(), service(provider)?));
            stack = stack
                .endpoint(member(provider, settings, adapt)?.timeout(config.timeouts(settings)));
        }
        let mut services = services.into_iter();
        let stack = stack.build_each(|endpoint| {
            let (adapt, service) = services.next().expect("each endpoint has a service");
            adapt.layer(self.client_layers.around(endpoint, service))
        })?;
        let handle = stack.handle().clone();
        let service = (InspectLayer::default(), option_layer(tiers), steer).layer(stack);
        let base_urls = BaseUrls::new(&providers, &config.failover.aliases);
        Ok(Client::new(service, handle, providers, base_urls, config.deadline))
    }

    fn tier_layer(&self, providers: &Providers) -> Result<Option<TierLayer>, ConfigError> {
        let tiers =
            self.config.tiers.clone().map(|tiers| TierLayer::new(providers, tiers)).transpose()?;
        match (tiers, self.classifier.clone()) {
            (None, Some(_)) => Err(ConfigError::new("classifier", "needs `tiers`")),
            (Some(tiers), Some(classifier)) => {
                Ok(Some(tiers.classifier(move |prompt| classifier(prompt))))
            }
            (tiers, None) => Ok(tiers),
        }
    }
}

fn member(
    provider: &Provider,
    settings: &EndpointConfig,
    adapt: AdaptLayer,
) -> Result<Member<Full<Bytes>>, ConfigError> {
    let mut endpoint = Endpoint::new(&*provider.name, provider.url.expose())
        .self_sufficient()
        .forward_credentials(settings.forward_credentials);
    endpoint = CREDENTIAL_PARAMETERS.into_iter().fold(endpoint, Endpoint::credential_parameter);
    endpoint = ACCOUNT_HEADERS
        .into_iter()
        .map(HeaderName::from_static)
        .fold(endpoint, Endpoint::account_header);
    endpoint = provider.dialect.version_prefix().into_iter().fold(endpoint, Endpoint::strip_prefix);
    for (name, value) in &provider.headers {
        endpoint = endpoint.header(name, value.expose());
    }
    if let Some((name, value)) = provider.key_header() {
        endpoint = endpoint.credential(name, value.expose());
    }
    let endpoint = settings.priority.into_iter().fold(endpoint, Endpoint::priority);
    let endpoint = settings.weight.into_iter().fold(endpoint, Endpoint::weight);
    endpoint.check()?;
    let member = settings.pace.iter().cloned().fold(Member::new(endpoint), Member::pace);
    let member = settings.bulkhead.iter().cloned().fold(member, Member::bulkhead);
    let member = settings.breaker.iter().cloned().fold(member, Member::breaker);
    let mut member = settings.health.iter().cloned().fold(member, Member::health);
    if let Some(probe) = adapt.probe_request() {
        member = member.probe(move || probe.clone().map(Full::new));
    }
    Ok(member.spare_while_healthy().partition_by(move |extensions| adapt.partition(extensions)))
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}
