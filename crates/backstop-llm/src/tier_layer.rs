use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use backstop_core::{BoxError, ConfigError, Error, service::Call};
use http::{HeaderName, HeaderValue, Request, Response};
use pin_project_lite::pin_project;
use serde::Deserialize;
use tower_layer::Layer;
use tower_service::Service;

use crate::{Chain, Prompt, Providers, Tier, chain::Choice, classify, request::Analysis};

/// The header that forces a request's tier, and that names the tier on its response.
pub const TIER: HeaderName = HeaderName::from_static("backstop-tier");

/// Each tier's chain.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tiers {
    /// For [`Tier::Simple`].
    pub simple: Chain,
    /// For [`Tier::Standard`].
    pub standard: Chain,
    /// For [`Tier::Complex`].
    pub complex: Chain,
}

/// Sends each prompt along the chain of its [`Tier`].
///
/// It classifies the requests whose model is missing or `"auto"`. One that names another model is
/// left alone, unless it forces a tier. Put it between [`InspectLayer`](crate::InspectLayer) and
/// [`SteerLayer`](crate::SteerLayer).
#[derive(Clone)]
#[must_use]
pub struct TierLayer {
    chains: Arc<[Arc<Chain>; 3]>,
    providers: Providers,
    classifier: Arc<dyn Fn(&Prompt<'_>) -> Tier + Send + Sync>,
}

impl TierLayer {
    /// Checks that the chains name only these endpoints.
    pub fn new(providers: &Providers, tiers: Tiers) -> Result<Self, ConfigError> {
        let Tiers { simple, standard, complex } = tiers;
        let chains =
            [providers.chain(simple)?, providers.chain(standard)?, providers.chain(complex)?];
        Ok(Self {
            chains: Arc::new(chains),
            providers: providers.clone(),
            classifier: Arc::new(classify),
        })
    }

    /// Picks tiers with `classifier`, in place of [`classify()`].
    pub fn classifier(
        self,
        classifier: impl Fn(&Prompt<'_>) -> Tier + Send + Sync + 'static,
    ) -> Self {
        Self { classifier: Arc::new(classifier), ..self }
    }

    fn choose<B>(&self, request: &mut Request<B>) -> Result<Option<Tier>, Error> {
        let named = request.headers_mut().remove(TIER).map(|name| {
            let is_named =
                |tier: &Tier| name.as_bytes().eq_ignore_ascii_case(tier.as_str().as_bytes());
            let unknown =
                || Error::bad_request("`backstop-tier` must be simple, standard or complex");
            Tier::ALL.into_iter().find(is_named).ok_or_else(unknown)
        });
        let forced = request.extensions().get().copied().or(named.transpose()?);
        let analysis = Analysis::required(request.extensions())?;
        let tier = match forced {
            _ if !analysis.operation.takes_chat_model() => return Ok(None),
            Some(tier) => tier,
            None if analysis.wants_any_model() => self.classify(analysis),
            None => return Ok(None),
        };
        let chain = self.chains[tier as usize].clone();
        Choice { chain, tier: Some(tier), is_exact: false }.apply(request.extensions_mut());
        Ok(Some(tier))
    }

    /// A conversation that lives on one endpoint can only move among the tiers that have it.
    fn classify(&self, analysis: &Analysis) -> Tier {
        let tier = (self.classifier)(&Prompt(analysis));
        let Some(owner) = self.providers.owner(&analysis.ties) else { return tier };
        let (lower, higher) = Tier::ALL.split_at(tier as usize);
        let mut nearest = higher.iter().chain(lower.iter().rev()).copied();
        nearest.find(|&tier| self.chains[tier as usize].route.allows(owner.name())).unwrap_or(tier)
    }
}

impl<S> Layer<S> for TierLayer {
    type Service = TierService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        TierService { inner, layer: Arc::new(self.clone()) }
    }
}

/// The service that [`TierLayer`] makes.
#[derive(Clone, Debug)]
pub struct TierService<S> {
    inner: S,
    layer: Arc<TierLayer>,
}

impl<S, B, ResBody> Service<Request<B>> for TierService<S>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
{
    type Response = Response<ResBody>;
    type Error = Error;
    type Future = TierFuture<Call<S, Request<B>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        match self.layer.choose(&mut request) {
            Ok(tier) => TierFuture { call: Call::Made { future: self.inner.call(request) }, tier },
            Err(error) => TierFuture { call: Call::refused(error), tier: None },
        }
    }
}

pin_project! {
    /// The future of [`TierService`].
    #[derive(Debug)]
    pub struct TierFuture<F> {
        #[pin]
        call: F,
        tier: Option<Tier>,
    }
}

impl<F: Future<Output = Result<Response<B>, Error>>, B> Future for TierFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut response = ready!(this.call.poll(cx))?;
        if let Some(tier) = *this.tier {
            response.headers_mut().insert(TIER, HeaderValue::from_static(tier.as_str()));
            response.extensions_mut().insert(tier);
        }
        Poll::Ready(Ok(response))
    }
}

impl fmt::Debug for TierLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TierLayer").field("chains", &self.chains).finish_non_exhaustive()
    }
}
