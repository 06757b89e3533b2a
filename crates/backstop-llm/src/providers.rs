use std::{collections::HashMap, fmt, iter, sync::Arc};

use backstop_core::ConfigError;

use crate::{Chain, Provider, SpendReport, chain::Itinerary, objects::Ties, upstream::Upstream};

/// A set of checked endpoints, in order of preference, and what has been learned of them.
///
/// It makes the layers that need to know the endpoints. Clones share what is learned.
#[derive(Clone)]
pub struct Providers(Arc<Set>);

#[derive(Clone)]
struct Set {
    upstreams: Vec<Arc<Upstream>>,
    by_name: HashMap<String, usize>,
    /// Each endpoint's priority, if it has one.
    priorities: Vec<Option<u32>>,
    /// The endpoints' places by priority, and equals in the order given.
    by_priority: Vec<usize>,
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
        let mut set = Set {
            upstreams: Vec::new(),
            by_name: HashMap::new(),
            priorities: vec![None; providers.len()],
            by_priority: (0..providers.len()).collect(),
        };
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
            let memory = known.map(|known| known.memory.clone()).unwrap_or_default();
            set.upstreams.push(Arc::new(Upstream::new(provider, &url, has_siblings, memory)));
        }
        Ok(Self(Arc::new(set)))
    }

    /// Says which priority failover has for each endpoint, in the order given, so that chains and
    /// steering agree with it. Do this before making any layer.
    ///
    /// An endpoint with only a weight has `Some(0)`, as has any other if a balance is set. A chain
    /// whose endpoints all have `None` keeps the order in which it lists them.
    #[must_use]
    pub fn with_priorities(mut self, priorities: impl IntoIterator<Item = Option<u32>>) -> Self {
        let set = Arc::make_mut(&mut self.0);
        let priorities = priorities.into_iter().chain(iter::repeat(None));
        set.priorities = priorities.take(set.upstreams.len()).collect();
        set.by_priority.sort_by_key(|&index| (set.priorities[index].unwrap_or(0), index));
        self
    }

    /// The endpoints, each with its name.
    pub fn iter(&self) -> impl Iterator<Item = &Provider> {
        self.upstreams().map(|upstream| &upstream.provider)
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

    /// Checks a chain against these endpoints.
    pub(crate) fn chain(&self, chain: Chain) -> Result<Arc<Chain>, ConfigError> {
        chain.build(|setting, name| self.named(setting, name).map(drop), |name| self.priority(name))
    }

    /// Whether any two endpoints share the load.
    pub(crate) fn has_equals(&self) -> bool {
        let Set { priorities, by_priority, .. } = &*self.0;
        let rank = |index: usize| priorities[index].unwrap_or(0);
        priorities.iter().any(Option::is_some)
            && by_priority.windows(2).any(|pair| rank(pair[0]) == rank(pair[1]))
    }

    fn priority(&self, name: &str) -> Option<u32> {
        self.0.priorities[*self.0.by_name.get(name)?]
    }

    fn get(&self, name: &str) -> Option<&Arc<Upstream>> {
        self.0.by_name.get(name).map(|&index| &self.0.upstreams[index])
    }

    /// The endpoints that a request may go to, the preferred first and then by priority. One may
    /// come twice.
    pub(crate) fn along<'a>(
        &'a self,
        Itinerary { route, chain }: &'a Itinerary,
    ) -> impl Iterator<Item = &'a Upstream> {
        let listed = chain.iter().flat_map(|chain| &chain.by_priority).map(String::as_str);
        let named = route.preferred().chain(listed).filter_map(|name| self.get(name));
        let all = self.0.by_priority.iter().map(|&index| &self.0.upstreams[index]);
        named.chain(all).map(|upstream| &**upstream).filter(|each| route.allows(each.name()))
    }

    /// The endpoint that made the latest of these objects that is remembered.
    pub(crate) fn owner(&self, ties: &Ties) -> Option<&Upstream> {
        ties.ids
            .iter()
            .rev()
            .find_map(|&id| self.upstreams().find(|upstream| upstream.memory.objects.has(id)))
    }
}

impl fmt::Debug for Providers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.upstreams()).finish()
    }
}
