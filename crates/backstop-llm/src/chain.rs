use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use backstop_core::{ConfigError, Partition, Route};
use http::Extensions;
use serde::Deserialize;

use crate::Tier;

/// Where a tier's or a model name's requests go, and what they ask for there.
///
/// ```
/// use backstop_llm::Chain;
///
/// // The two providers have different names for a small model.
/// let simple = Chain::default().endpoint_with("a", "mini").endpoint_with("b", "small").max_tokens(256);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Chain {
    endpoints: Option<Vec<String>>,
    model: Option<String>,
    models: BTreeMap<String, String>,
    pub(crate) max_tokens: Option<u64>,
    pub(crate) temperature: Option<f64>,
    #[serde(skip)]
    pub(crate) route: Route,
    /// Its endpoints by priority, and equals as listed. Empty unless priorities hold in it.
    #[serde(skip)]
    pub(crate) by_priority: Vec<String>,
}

impl Chain {
    /// Adds an endpoint. A chain with none has them all.
    ///
    /// They are tried in the order added, unless any of them has a priority or weight, or a
    /// balance is set. Then those hold among the chain's endpoints.
    pub fn endpoint(mut self, name: impl Into<String>) -> Self {
        self.endpoints.get_or_insert_default().push(name.into());
        self
    }

    /// Adds an endpoint, and the model to ask it for.
    pub fn endpoint_with(mut self, name: impl Into<String>, model: impl Into<String>) -> Self {
        let name = name.into();
        self.models.insert(name.clone(), model.into());
        self.endpoint(name)
    }

    /// The model for the endpoints that were added without one. Default: each endpoint's own.
    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    /// The limit on output, for a request that sets none.
    pub fn max_tokens(self, limit: u64) -> Self {
        Self { max_tokens: Some(limit), ..self }
    }

    /// The temperature, for a request that sets none.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    pub(crate) fn model_at(&self, endpoint: &str) -> Option<&str> {
        self.models.get(endpoint).or(self.model.as_ref()).map(String::as_str)
    }

    pub(crate) fn build(
        mut self,
        check_name: impl Fn(&'static str, &str) -> Result<(), ConfigError>,
        priority: impl Fn(&str) -> Option<u32>,
    ) -> Result<Arc<Self>, ConfigError> {
        let problem = "must not be empty; leave it out to allow every endpoint";
        ConfigError::ensure(self.endpoints != Some(Vec::new()), "endpoints", problem)?;
        let endpoints = self.endpoints.as_deref().unwrap_or_default();
        endpoints.iter().try_for_each(|name| check_name("endpoints", name))?;
        self.models.keys().try_for_each(|name| check_name("models", name))?;
        let is_distinct = endpoints.iter().collect::<BTreeSet<_>>().len() == endpoints.len();
        ConfigError::ensure(
            is_distinct,
            "endpoints",
            "must name an endpoint only once in a chain",
        )?;
        let is_named = self.model.iter().chain(self.models.values()).all(|model| !model.is_empty());
        ConfigError::ensure(is_named, "model", "must not be empty")?;
        ConfigError::ensure(self.max_tokens != Some(0), "max_tokens", "must be at least 1")?;
        let is_sensible = self.temperature.is_none_or(|value| value.is_finite() && value >= 0.0);
        ConfigError::ensure(is_sensible, "temperature", "must be a number that is not negative")?;
        if endpoints.iter().any(|name| priority(name).is_some()) {
            self.route = Route::any().only(endpoints);
            self.by_priority = endpoints.to_vec();
            self.by_priority.sort_by_key(|name| priority(name).unwrap_or(0));
        } else if !endpoints.is_empty() {
            self.route = Route::any().only(endpoints).prefer(endpoints);
        }
        let is_in_chain = self.models.keys().all(|name| self.route.allows(name));
        ConfigError::ensure(is_in_chain, "models", "must name only endpoints of its chain")?;
        Ok(Arc::new(self))
    }
}

/// The request extension that says which chain was chosen.
#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub(crate) chain: Arc<Chain>,
    pub(crate) tier: Option<Tier>,
    /// Whether it was chosen by the model's whole name, and so is meant for this very model.
    pub(crate) is_exact: bool,
}

impl Choice {
    pub(crate) fn apply(self, extensions: &mut Extensions) {
        narrow(extensions, &self.chain.route);
        // Each tier has models of its own, whatever the caller named.
        if let Some(tier) = self.tier {
            let partition: &mut Partition = extensions.get_or_insert_default();
            *partition = partition.and(tier.as_str());
        }
        extensions.insert(self);
    }
}

/// Where a request may go, and what orders those endpoints.
pub(crate) struct Itinerary {
    pub(crate) route: Route,
    pub(crate) chain: Option<Arc<Chain>>,
}

impl Itinerary {
    pub(crate) fn of(extensions: &Extensions) -> Self {
        Self {
            route: extensions.get().cloned().unwrap_or_default(),
            chain: extensions.get().map(|choice: &Choice| choice.chain.clone()),
        }
    }
}

/// Limits a request to `route` as well as to its own.
pub(crate) fn narrow(extensions: &mut Extensions, route: &Route) {
    let own = extensions.remove::<Route>().unwrap_or_default();
    extensions.insert(own.within(route));
}
