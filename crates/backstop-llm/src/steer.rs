use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use backstop_core::{
    Affinity, BoxError, Class, ConfigError, Error, ErrorKind, Replayable, Route, service::Call,
};
use http::{Extensions, Request};
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    Api, Chain, Dialect, Providers,
    affinity::Conversations,
    api::Purpose,
    chain::{Choice, Itinerary, narrow},
    extensions::VectorHome,
    request::Analysis,
    upstream::Upstream,
};

/// Keeps each request to the endpoints that can serve it, by narrowing its [`Route`].
///
/// An endpoint must speak the request's dialect, have room for its prompt, hold the objects that
/// it names and, for embeddings, serve the same model. Make one with [`Providers::steer`], and put
/// it below [`InspectLayer`](crate::InspectLayer) and above retry and failover.
///
/// Where endpoints have [equal priorities](Providers::with_priorities), it also gives each
/// conversation an [`Affinity`] key.
#[derive(Clone, Debug)]
#[must_use]
pub struct SteerLayer(Arc<Map>);

#[derive(Clone, Debug)]
struct Map {
    providers: Providers,
    /// For each dialect, the endpoints that speak it, unless all do.
    speakers: [Option<Route>; Dialect::ALL.len()],
    smallest_context: u64,
    routes: BTreeMap<String, Arc<Chain>>,
    /// The routes whose names end in `*`, without it.
    families: BTreeMap<String, Arc<Chain>>,
    /// `None` where a key would make no difference.
    conversations: Option<Arc<Conversations>>,
}

impl Providers {
    /// The layer that keeps each request to the endpoints that can serve it.
    pub fn steer(&self) -> SteerLayer {
        SteerLayer::new(self.clone())
    }
}

impl SteerLayer {
    fn new(providers: Providers) -> Self {
        let speakers = Dialect::ALL.map(|dialect| {
            let names = providers.iter().filter(|p| p.speaks(dialect)).map(|p| &p.name);
            providers.iter().any(|p| !p.speaks(dialect)).then(|| Route::any().only(names))
        });
        let smallest_context =
            providers.iter().filter_map(|p| p.context_tokens).min().unwrap_or(u64::MAX);
        let (routes, families) = Default::default();
        let conversations = providers.has_equals().then(Arc::default);
        Self(Arc::new(Map {
            providers,
            speakers,
            smallest_context,
            routes,
            families,
            conversations,
        }))
    }

    /// Whether to give an [`Affinity`] key to a request that has none, from its `prompt_cache_key`
    /// or its conversation's opening. Default: yes, if any two endpoints are equal.
    pub fn affinity(mut self, affinity: bool) -> Self {
        let map = Arc::make_mut(&mut self.0);
        map.conversations = (affinity && map.providers.has_equals()).then(Arc::default);
        self
    }

    /// Sends the requests that name `model` along `chain`.
    ///
    /// A `*` at the end of `model` stands for any text. A whole name wins, and then the longest.
    pub fn route(mut self, model: &str, chain: Chain) -> Result<Self, ConfigError> {
        let map = Arc::make_mut(&mut self.0);
        let (routes, name) = match model.strip_suffix('*') {
            Some(start) => (&mut map.families, start),
            None => (&mut map.routes, model),
        };
        if model.is_empty() || name.contains('*') {
            let problem =
                format!("has {model:?}; a route is named for a model, with `*` only at the end");
            return Err(ConfigError::new("routes", problem));
        }
        let earlier = routes.insert(name.to_owned(), map.providers.chain(chain)?);
        ConfigError::ensure(earlier.is_none(), "routes", "must not name a model twice")?;
        Ok(self)
    }
}

impl Map {
    fn steer(&self, extensions: &mut Extensions) -> Result<(), Error> {
        let analysis = Analysis::required(extensions)?.clone();
        if extensions.get::<Choice>().is_none()
            && let Some(choice) = self.choose(&analysis)
        {
            choice.apply(extensions);
        }
        self.keep_dialect(&analysis, extensions)?;
        let (ties, owner) = (&analysis.ties, self.providers.owner(&analysis.ties));
        let may_search =
            owner.is_none() && !ties.needs_stored_context && analysis.operation.is_inference();
        if ties.is_tied && !may_search {
            self.keep_account(owner, extensions)?;
        }
        if ties.is_tied && self.providers.upstreams().any(|each| each.memory.has_effects(ties)) {
            extensions.remove::<Replayable>();
        }
        match analysis.operation.purpose {
            Purpose::Embed => self.keep_vectors(&analysis, extensions),
            Purpose::Generate if analysis.prompt_tokens > self.smallest_context => {
                self.keep_large_enough(analysis.prompt_tokens, extensions)
            }
            _ => Ok(()),
        }?;
        if ties.is_tied && may_search {
            self.search(extensions);
        }
        Ok(())
    }

    fn give_key<B>(&self, request: &mut Request<B>) {
        if let Some(conversations) = &self.conversations
            && Affinity::of(request).is_none()
            && let Some(key) =
                Analysis::of(request.extensions()).and_then(|analysis| conversations.key(analysis))
        {
            request.extensions_mut().insert(key);
        }
    }

    /// Nobody is known to hold what the request names, so each endpoint that lacks it passes the
    /// request on. An outage does not, since the first is the likeliest holder.
    fn search(&self, extensions: &mut Extensions) {
        let (itinerary, mut seen) = (Itinerary::of(extensions), HashSet::new());
        let names = self.providers.along(&itinerary).map(Upstream::name);
        extensions.insert(itinerary.route.clone().search(names.filter(|name| seen.insert(*name))));
    }

    fn choose(&self, analysis: &Analysis) -> Option<Choice> {
        let model = analysis.model.as_deref().filter(|_| analysis.operation.is_inference())?;
        let exact = self.routes.get(model);
        // Of the names that `model` starts with, the longest sorts last.
        let family = || self.families.iter().rfind(|(start, _)| model.starts_with(*start));
        let chain = exact.or_else(|| family().map(|(_, chain)| chain))?;
        Some(Choice { chain: chain.clone(), tier: None, is_exact: exact.is_some() })
    }

    fn keep_dialect(&self, analysis: &Analysis, extensions: &mut Extensions) -> Result<(), Error> {
        let dialect = analysis.operation.dialect;
        let itinerary = Itinerary::of(extensions);
        if self.providers.along(&itinerary).next().is_none() {
            return Err(nowhere("its route, with its tier's or model's chain, allows none"));
        }
        let Some(speakers) = &self.speakers[dialect as usize] else { return Ok(()) };
        if self.providers.along(&itinerary).any(|upstream| upstream.provider.speaks(dialect)) {
            narrow(extensions, speakers);
        // The dialect of any other request is only a guess.
        } else if analysis.operation.is_inference() {
            return Err(nowhere(format!("none that it may go to speaks the {dialect} dialect")));
        }
        Ok(())
    }

    fn keep_account(
        &self,
        owner: Option<&Upstream>,
        extensions: &mut Extensions,
    ) -> Result<(), Error> {
        let itinerary = Itinerary::of(extensions);
        let home = owner.or_else(|| self.providers.along(&itinerary).next());
        self.keep(extensions, |upstream| home.is_some_and(|home| home.name() == upstream.name()))
            .ok_or_else(|| nowhere("it names an object of an endpoint that it may not go to"))
    }

    /// A name alone proves nothing: many servers answer with the one model that they have.
    fn keep_vectors(&self, analysis: &Analysis, extensions: &mut Extensions) -> Result<(), Error> {
        let (itinerary, marks) = (Itinerary::of(extensions), extensions.clone());
        let is_routed = marks.get::<Choice>().is_some_and(|choice| choice.is_exact);
        let declares = |upstream: &Upstream| {
            let (model, provider) = (upstream.model(analysis, &marks), &upstream.provider);
            let mut own = provider.embedding_models.iter().chain(&provider.model);
            is_routed || own.any(|own| Some(&**own) == model)
        };
        let kept = match self.providers.along(&itinerary).find(|upstream| declares(upstream)) {
            Some(first) => self.keep(extensions, |upstream| {
                declares(upstream)
                    && upstream.model(analysis, &marks) == first.model(analysis, &marks)
            }),
            None => self.keep_undeclared(analysis, extensions),
        };
        kept.ok_or_else(|| nowhere("none that it may go to serves its embedding model"))
    }

    /// The first endpoint decides what the name means. One that is set up like it may stand in,
    /// as long as both go by the name.
    fn keep_undeclared(&self, analysis: &Analysis, extensions: &mut Extensions) -> Option<()> {
        let itinerary = Itinerary::of(extensions);
        let is_open = |upstream: &Upstream| {
            upstream.provider.embedding_models.is_empty() || analysis.model.is_none()
        };
        let first = self.providers.along(&itinerary).find(|upstream| is_open(upstream))?;
        let goes_by_name = |upstream: &Upstream| {
            analysis.model.is_some()
                && analysis.operation.api == Some(Api::Embeddings)
                && !upstream.memory.ignores_embedding_name.load(Relaxed)
        };
        let may_stand_in = |upstream: &Upstream| {
            upstream.provider.model == first.provider.model
                && goes_by_name(first)
                && goes_by_name(upstream)
        };
        extensions.insert(VectorHome(first.provider.url.clone()));
        self.keep(extensions, |upstream| {
            is_open(upstream)
                && (upstream.provider.url == first.provider.url || may_stand_in(upstream))
        })
    }

    /// The size is an estimate, so a request is refused only if half of it would not fit either.
    fn keep_large_enough(&self, tokens: u64, extensions: &mut Extensions) -> Result<(), Error> {
        let fits = |tokens| {
            move |upstream: &Upstream| {
                upstream.provider.context_tokens.is_none_or(|room| tokens <= room)
            }
        };
        let kept = self.keep(extensions, fits(tokens));
        kept.or_else(|| self.keep(extensions, fits(tokens / 2))).ok_or_else(|| {
            nowhere(format!(
                "its prompt, of about {tokens} tokens, is over the `context_tokens` of all that it \
                 may go to"
            ))
        })
    }

    /// Narrows the route to the endpoints that are `wanted`, unless that would leave none.
    fn keep(&self, extensions: &mut Extensions, wanted: impl Fn(&Upstream) -> bool) -> Option<()> {
        let itinerary = Itinerary::of(extensions);
        let mut names = self
            .providers
            .along(&itinerary)
            .filter(|upstream| wanted(upstream))
            .map(Upstream::name)
            .peekable();
        names.peek()?;
        extensions.insert(itinerary.route.clone().only(names));
        Some(())
    }
}

fn nowhere(reason: impl Into<std::borrow::Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::NoEndpoint, Class::Unsuitable).with_reason(reason)
}

impl<S> Layer<S> for SteerLayer {
    type Service = Steer<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Steer { inner, layer: self.clone() }
    }
}

/// The service that [`SteerLayer`] makes.
#[derive(Clone, Debug)]
pub struct Steer<S> {
    inner: S,
    layer: SteerLayer,
}

impl<S, B> Service<Request<B>> for Steer<S>
where
    S: Service<Request<B>, Error: Into<BoxError> + 'static>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = Call<S, Request<B>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        match self.layer.0.steer(request.extensions_mut()) {
            Ok(()) => {
                self.layer.0.give_key(&mut request);
                Call::Made { future: self.inner.call(request) }
            }
            Err(error) => Call::refused(error),
        }
    }
}
