//! Finds the API call in an absolute URL, which is the only kind that many SDKs can send.

use backstop_core::{Error, Route, origin::path_under};
use backstop_llm::{Api, Providers};
use http::{Request, Uri};

/// The hosts that SDKs are set up with, and that mean whichever endpoint can serve the call.
const SDK_HOSTS: [&str; 3] =
    ["api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com"];

/// The endpoints' URLs and the pool's aliases.
pub(super) struct BaseUrls {
    endpoints: Vec<(String, Uri)>,
    aliases: Vec<Uri>,
    takes_any_origin: bool,
}

impl BaseUrls {
    pub(super) fn new(providers: &Providers, aliases: &[String]) -> Self {
        let parse = |url: &str| url.trim().parse().ok();
        let endpoints = providers
            .iter()
            .filter_map(|provider| Some((provider.name.clone(), parse(provider.url.expose())?)));
        Self {
            endpoints: endpoints.collect(),
            aliases: aliases.iter().filter_map(|alias| parse(alias)).collect(),
            takes_any_origin: aliases.iter().any(|alias| alias == "*"),
        }
    }

    /// Leaves the request with the path to ask an endpoint for, or fails if its URL names
    /// something else, such as a file on another host.
    pub(super) fn resolve<B>(&self, request: &mut Request<B>) -> Result<(), Error> {
        if request.uri().authority().is_none() {
            return Ok(());
        }
        let uri = request.uri().clone();
        let bases = self.endpoints.iter().map(|(_, url)| url).chain(&self.aliases);
        match bases.filter_map(|base| path_under(base, &uri)).min_by_key(|path| path.len()) {
            Some(path) => {
                *request.uri_mut() = with_path(&uri, path)?;
                self.prefer_named(request, &uri);
            }
            None if self.takes_any_origin || is_for_any_endpoint(request) => {}
            None => {
                return Err(Error::bad_request(
                    "its URL is under no endpoint's; send only the path, or add to `failover.aliases`",
                ));
            }
        }
        Ok(())
    }

    /// A stored object, or a page of them, is at the endpoint that its URL names.
    fn prefer_named<B>(&self, request: &mut Request<B>, uri: &Uri) {
        let named = self.endpoints.iter().filter(|(_, url)| path_under(url, uri).is_some());
        if Api::of(request).is_none() && named.clone().next().is_some() {
            let preference = Route::any().prefer(named.map(|(name, _)| name));
            let route = request.extensions_mut().remove::<Route>().unwrap_or_default();
            request.extensions_mut().insert(route.within(&preference));
        }
    }
}

fn is_for_any_endpoint<B>(request: &Request<B>) -> bool {
    Api::of(request).is_some()
        || request.uri().path().ends_with("/models")
        || request.uri().host().is_some_and(|host| SDK_HOSTS.contains(&host))
}

/// The origin stays, since it decides whether the caller's credentials are for the endpoint.
fn with_path(uri: &Uri, path: &str) -> Result<Uri, Error> {
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut parts = uri.clone().into_parts();
    parts.path_and_query =
        format!("/{}{query}", path.strip_prefix('/').unwrap_or(path)).parse().ok();
    Uri::from_parts(parts).map_err(|_| Error::bad_request("its URI is not valid"))
}
