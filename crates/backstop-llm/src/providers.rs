use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use backstop_core::{ConfigError, Route};
use http::{Extensions, Uri};

use crate::{
    AdaptLayer, Auth, LimitField, Provider, SpendReport, SteerLayer,
    api::Purpose,
    chain::Choice,
    habits::Habits,
    objects::{Objects, Ties},
    request::Analysis,
    spend::Meter,
};

/// A set of checked endpoints, in order of preference, and what has been learned of them.
///
/// It makes the layers that need to know the endpoints. Clones share what is learned.
#[derive(Clone)]
pub struct Providers(Arc<Set>);

struct Set {
    upstreams: Vec<Arc<Upstream>>,
    by_name: HashMap<String, usize>,
}

pub(crate) struct Upstream {
    pub(crate) provider: Provider,
    /// Whether it is one of several, so that it matters who made an object.
    pub(crate) has_siblings: bool,
    is_openai: bool,
    /// Whether its URL ends in an Azure deployment, which stands for a model.
    pub(crate) has_deployment_in_url: bool,
    /// A hash of the path and query at which it last answered a chat, or 0.
    pub(crate) proven_target: AtomicU64,
    pub(crate) memory: Arc<Memory>,
}

/// What outlives a change of settings.
#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) meter: Meter,
    pub(crate) objects: Objects,
    /// The responses whose conversations declare a tool with effects, which later turns inherit.
    pub(crate) responses_with_effects: Objects,
    pub(crate) habits: Habits,
    pub(crate) rejects_max_tokens: AtomicBool,
    /// Whether it has given vectors without confirming that they are of the model asked for.
    pub(crate) ignores_embedding_name: AtomicBool,
    /// llama.cpp hangs up after a stream unannounced, which would fail the next call.
    pub(crate) hangs_up_after_streams: AtomicBool,
}

impl Providers {
    /// Checks the endpoints, and names those that have no name.
    pub fn new(providers: impl IntoIterator<Item = Provider>) -> Result<Self, ConfigError> {
        Self::with_memory(providers.into_iter().collect(), None)
    }

    /// Like [`new`](Self::new), but an endpoint whose name is among `self` keeps its spend and
    /// its objects.
    pub fn replace(
        &self,
        providers: impl IntoIterator<Item = Provider>,
    ) -> Result<Self, ConfigError> {
        Self::with_memory(providers.into_iter().collect(), Some(self))
    }

    fn with_memory(providers: Vec<Provider>, earlier: Option<&Self>) -> Result<Self, ConfigError> {
        ConfigError::ensure(!providers.is_empty(), "endpoint", "must be given at least once")?;
        let has_siblings = providers.len() > 1;
        let mut set = Set { upstreams: Vec::new(), by_name: HashMap::new() };
        for (index, mut provider) in providers.into_iter().enumerate() {
            let url = provider.check()?;
            let host = url.host().unwrap_or_default();
            if provider.name.is_empty() {
                provider.name =
                    url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"));
                if set.by_name.contains_key(&provider.name) {
                    provider.name = format!("{}#{}", provider.name, index + 1);
                }
            }
            if set.by_name.insert(provider.name.clone(), index).is_some() {
                return Err(ConfigError::new("name", "is used twice").at_endpoint(&provider.name));
            }
            let known = earlier.and_then(|earlier| earlier.get(&provider.name));
            set.upstreams.push(Arc::new(Upstream {
                has_siblings,
                has_deployment_in_url: has_deployment(&url),
                proven_target: AtomicU64::default(),
                is_openai: host.ends_with("api.openai.com") || provider.auth == Some(Auth::ApiKey),
                memory: known.map(|known| known.memory.clone()).unwrap_or_default(),
                provider,
            }));
        }
        Ok(Self(Arc::new(set)))
    }

    /// The endpoints, each with its name.
    pub fn iter(&self) -> impl Iterator<Item = &Provider> {
        self.upstreams().map(|upstream| &upstream.provider)
    }

    /// The layer that keeps each request to the endpoints that can serve it.
    pub fn steer(&self) -> SteerLayer {
        SteerLayer::new(self.clone())
    }

    /// The layer that goes around the client of the endpoint with this name.
    pub fn adapt(&self, name: &str) -> Result<AdaptLayer, ConfigError> {
        self.named("endpoints", name).cloned().map(AdaptLayer::new)
    }

    /// What has been spent so far.
    pub fn spend(&self) -> SpendReport {
        SpendReport::new(self.upstreams().map(|upstream| (upstream.name(), &upstream.memory.meter)))
    }

    pub(crate) fn upstreams(&self) -> impl Iterator<Item = &Upstream> + Clone {
        self.0.upstreams.iter().map(|upstream| &**upstream)
    }

    pub(crate) fn named(
        &self,
        setting: &'static str,
        name: &str,
    ) -> Result<&Arc<Upstream>, ConfigError> {
        self.get(name).ok_or_else(|| {
            ConfigError::new(setting, format!("names {name:?}, which is no endpoint"))
        })
    }

    fn get(&self, name: &str) -> Option<&Arc<Upstream>> {
        self.0.by_name.get(name).map(|&index| &self.0.upstreams[index])
    }

    /// The endpoints that `route` allows, the preferred first. One may come twice.
    pub(crate) fn along<'a>(&'a self, route: &'a Route) -> impl Iterator<Item = &'a Upstream> {
        let preferred =
            route.preferred().filter_map(|name| self.get(name)).map(|upstream| &**upstream);
        preferred.chain(self.upstreams()).filter(|upstream| route.allows(upstream.name()))
    }

    /// The endpoint that made the latest of these objects that is remembered.
    pub(crate) fn owner(&self, ties: &Ties) -> Option<&Upstream> {
        ties.ids
            .iter()
            .rev()
            .find_map(|&id| self.upstreams().find(|upstream| upstream.memory.objects.has(id)))
    }
}

impl Memory {
    /// Whether a request with these ties goes on with a conversation that has a tool with effects.
    pub(crate) fn has_effects(&self, ties: &Ties) -> bool {
        ties.ids.iter().any(|&id| self.responses_with_effects.has(id))
    }
}

impl Upstream {
    pub(crate) fn name(&self) -> &str {
        &self.provider.name
    }

    /// The model to ask for in place of the caller's, if any.
    pub(crate) fn model_override<'a>(
        &'a self,
        analysis: &Analysis,
        extensions: &'a Extensions,
    ) -> Option<&'a str> {
        let own = self.provider.model.as_deref().filter(|_| analysis.operation.takes_chat_model());
        let chosen = extensions.get::<Choice>().filter(|choice| {
            let is_for_chat = !choice.is_exact && !analysis.operation.takes_chat_model();
            let yields_to_caller =
                choice.tier.is_some() && !analysis.wants_any_model() && own.is_none();
            !is_for_chat && !yields_to_caller
        });

        chosen.and_then(|choice| choice.chain.model_at(self.name())).or(own)
    }

    /// The model that a request really asks this endpoint for.
    pub(crate) fn model<'a>(
        &'a self,
        analysis: &'a Analysis,
        extensions: &'a Extensions,
    ) -> Option<&'a str> {
        let callers =
            analysis.model.as_deref().filter(|_| analysis.operation.purpose != Purpose::Objects);
        self.model_override(analysis, extensions).or(callers)
    }

    pub(crate) fn limit_field(&self) -> LimitField {
        self.provider.limit_field.unwrap_or(
            match self.is_openai || self.memory.rejects_max_tokens.load(Relaxed) {
                true => LimitField::MaxCompletionTokens,
                false => LimitField::MaxTokens,
            },
        )
    }
}

/// Other hosts have `/deployments/ID` too, where the id is no model's name.
fn has_deployment(url: &Uri) -> bool {
    let is_azure = url.path().contains("/openai/")
        || url.query().is_some_and(|query| query.contains("api-version="));
    is_azure && url.path().contains("/deployments/")
}

impl fmt::Debug for Providers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.upstreams()).finish()
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}
