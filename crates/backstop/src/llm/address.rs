//! Finds the API call in an absolute URL, which is the only kind that many SDKs can send.

use backstop_core::{Error, kit::path_under};
use backstop_llm::{Api, Providers};
use http::{Request, Uri};

/// The endpoints' URLs and the pool's aliases.
pub(super) struct BaseUrls {
    urls: Vec<Uri>,
    takes_any_origin: bool,
}

impl BaseUrls {
    pub(super) fn new(providers: &Providers, aliases: &[String]) -> Self {
        let urls = providers.iter().map(|provider| provider.url.expose());
        let urls = urls.chain(aliases.iter().map(String::as_str));
        Self {
            urls: urls.filter_map(|url| url.trim().parse().ok()).collect(),
            takes_any_origin: aliases.iter().any(|alias| alias == "*"),
        }
    }

    /// Leaves the request with the path to ask an endpoint for, or fails if its URL names
    /// something else, such as a file on another host.
    pub(super) fn resolve<B>(&self, request: &mut Request<B>) -> Result<(), Error> {
        let uri = request.uri();
        if uri.authority().is_none() {
            return Ok(());
        }
        let paths = self.urls.iter().filter_map(|base| path_under(base, uri));
        match paths.min_by_key(|path| path.len()) {
            Some(path) => *request.uri_mut() = with_path(uri, path)?,
            // An SDK that is left with its vendor's URL means whichever endpoint can serve it.
            None if self.takes_any_origin || is_api_call(request) => {}
            None => {
                let reason = "its URL is neither an API call nor under an endpoint's URL";
                return Err(Error::bad_request(reason));
            }
        }
        Ok(())
    }
}

fn is_api_call<B>(request: &Request<B>) -> bool {
    let version = request.uri().path().split('/').nth(1);
    matches!(version, Some("v1" | "v1beta")) || Api::of(request).is_some()
}

/// The origin stays, since it decides whether the caller's credentials are for the endpoint.
fn with_path(uri: &Uri, path: &str) -> Result<Uri, Error> {
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut parts = uri.clone().into_parts();
    parts.path_and_query =
        format!("/{}{query}", path.strip_prefix('/').unwrap_or(path)).parse().ok();
    Uri::from_parts(parts).map_err(|_| Error::bad_request("its URI is not valid"))
}
