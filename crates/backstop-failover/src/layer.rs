use std::{collections::HashSet, marker::PhantomData, sync::Arc};

use backstop_core::{Budget, Cloned, Collected, ConfigError, headers::remove_headers};
use http::{HeaderMap, Uri};
use tower_layer::Layer;

use crate::{
    Endpoint, Failover, FailoverConfig, Rewrite, RewriteLayer, address::Aliases,
    credentials::CredentialNames, pool::Pool, target::Target,
};

const MAX_ENDPOINTS: usize = 10_000;

impl FailoverConfig {
    /// Names the pool, for clients that need absolute URLs: a request for `url/X` is one for `/X`.
    /// With `"*"`, only the path and query of any URL count, as a reverse proxy needs.
    pub fn alias(mut self, url: impl Into<String>) -> Self {
        self.aliases.push(url.into());
        self
    }

    /// Reports the first mistake in the settings, as building would.
    pub fn check(&self) -> Result<(), ConfigError> {
        Aliases::parse(&self.aliases).map(drop)
    }

    /// Checks the settings and the endpoints, and makes the layer.
    pub fn build(
        self,
        endpoints: impl IntoIterator<Item = Endpoint>,
    ) -> Result<FailoverLayer, ConfigError> {
        let endpoints: Arc<[Endpoint]> = endpoints.into_iter().collect();
        ConfigError::ensure(
            (1..=MAX_ENDPOINTS).contains(&endpoints.len()),
            "endpoint",
            "must be given 1 to 10,000 times",
        )?;
        let mut names = HashSet::new();
        for endpoint in endpoints.iter() {
            endpoint.check()?;
            ConfigError::ensure(names.insert(endpoint.name()), "name", "is used twice")
                .map_err(|error| error.at_endpoint(endpoint.name()))?;
        }
        let targets = || endpoints.iter().filter_map(Endpoint::target);
        let credentials = CredentialNames::new(
            targets().flat_map(Target::own_secrets).cloned().collect(),
            targets().flat_map(|target| &target.credential_parameters).cloned().collect(),
        );
        let settings = Settings {
            aliases: Arc::new(Aliases::parse(&self.aliases)?),
            credentials: Arc::new(credentials),
            endpoints,
            config: self,
            hedges: Budget::default(),
        };
        Ok(FailoverLayer { settings, each: Bare, resend: PhantomData })
    }
}

/// Spreads calls over endpoints. See the [crate's docs](crate).
#[derive(Clone, Debug)]
#[must_use]
pub struct FailoverLayer<E = Bare, R = Collected> {
    settings: Settings,
    each: E,
    resend: PhantomData<fn() -> R>,
}

#[derive(Clone, Debug)]
struct Settings {
    endpoints: Arc<[Endpoint]>,
    aliases: Arc<Aliases>,
    credentials: Arc<CredentialNames>,
    config: FailoverConfig,
    hedges: Budget,
}

/// Endpoints with no layers of their own.
#[derive(Clone, Copy, Debug)]
pub struct Bare;

/// The layers of each endpoint, from [`FailoverLayer::per_endpoint`].
#[derive(Clone, Debug)]
pub struct PerEndpoint<L>(Vec<L>);

impl FailoverLayer {
    /// Fails over between `endpoints`, with the default settings.
    pub fn new(endpoints: impl IntoIterator<Item = Endpoint>) -> Result<Self, ConfigError> {
        Self::builder().build(endpoints)
    }

    /// The default settings, to change and then build.
    pub fn builder() -> FailoverConfig {
        FailoverConfig::default()
    }
}

impl<E, R> FailoverLayer<E, R> {
    /// Gives each endpoint layers of its own, outside its [`RewriteLayer`]. A breaker, pace or
    /// health layer there writes to the endpoint's [gate](Endpoint::gate), and so steers the failover.
    pub fn per_endpoint<L>(
        self,
        layers: impl FnMut(&Endpoint) -> L,
    ) -> FailoverLayer<PerEndpoint<L>, R> {
        let each = PerEndpoint(self.settings.endpoints.iter().map(layers).collect());
        FailoverLayer { settings: self.settings, each, resend: PhantomData }
    }

    /// Keeps request bodies by cloning them, for types such as `String` and `Empty`.
    pub fn clone_bodies(self) -> FailoverLayer<E, Cloned> {
        FailoverLayer { settings: self.settings, each: self.each, resend: PhantomData }
    }

    /// Pays for hedges from the budget of a retry layer outside, and not from one of its own.
    pub fn hedge_budget(mut self, budget: &Budget) -> Self {
        self.settings.hedges = budget.spend_only();
        self
    }

    /// Whether `uri` is for the pool or for one of its endpoints. Any other is refused.
    pub fn serves(&self, uri: &Uri) -> bool {
        let Settings { aliases, endpoints, .. } = &self.settings;
        aliases.path(uri).is_some() || endpoints.iter().any(|endpoint| endpoint.covers(uri))
    }

    /// Removes the headers that may hold a credential for the pool.
    pub fn remove_credentials(&self, headers: &mut HeaderMap) {
        remove_headers(headers, |name, value| self.settings.credentials.has_header(name, value));
    }

    /// Fails over between hand-built services. `make` should put the [`RewriteLayer`] that it is
    /// given somewhere in the endpoint's stack.
    pub fn services<S: Clone>(
        &self,
        mut make: impl FnMut(&Endpoint, RewriteLayer) -> S,
    ) -> Failover<S, R> {
        let Settings { endpoints, aliases, credentials, config, hedges } = &self.settings;
        let pool = Pool::new(endpoints.clone(), aliases.clone(), config.clone(), hedges.clone());
        let rewrites = RewriteLayer::for_each(endpoints, aliases, credentials);
        Failover::new(Arc::new(pool), rewrites.map(|(endpoint, rewrite)| make(endpoint, rewrite)))
    }
}

impl<S: Clone, R> Layer<S> for FailoverLayer<Bare, R> {
    type Service = Failover<Rewrite<S>, R>;

    fn layer(&self, inner: S) -> Self::Service {
        self.services(|_, rewrite| rewrite.passing_gate_on().layer(inner.clone()))
    }
}

impl<S: Clone, L: Layer<Rewrite<S>, Service: Clone>, R> Layer<S>
    for FailoverLayer<PerEndpoint<L>, R>
{
    type Service = Failover<L::Service, R>;

    fn layer(&self, inner: S) -> Self::Service {
        let mut layers = self.each.0.iter();
        self.services(|_, rewrite| {
            layers.next().expect("each endpoint has its layers").layer(rewrite.layer(inner.clone()))
        })
    }
}
