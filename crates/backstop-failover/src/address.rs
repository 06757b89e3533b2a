//! Tells what a request's URI names: the pool, some of its endpoints, or something else.

use backstop_core::{ConfigError, origin::path_under};
use http::Uri;

/// The absolute URLs that stand for the pool as a whole.
#[derive(Debug, Default)]
pub(crate) struct Aliases {
    urls: Vec<Uri>,
    takes_any_origin: bool,
}

impl Aliases {
    pub(crate) fn parse(aliases: &[String]) -> Result<Self, ConfigError> {
        let urls = aliases.iter().filter(|alias| *alias != "*");
        let urls = urls.map(|url| parse_url("aliases", url)).collect::<Result<_, _>>()?;
        Ok(Self { urls, takes_any_origin: aliases.iter().any(|alias| alias == "*") })
    }

    /// The path that `uri` asks the pool for, unless it is addressed to something else.
    pub(crate) fn path<'a>(&self, uri: &'a Uri) -> Option<&'a str> {
        if uri.authority().is_none() {
            return Some(uri.path());
        }
        let under_alias = self.urls.iter().find_map(|alias| path_under(alias, uri));
        under_alias.or(self.takes_any_origin.then(|| uri.path()))
    }
}

/// The errors never quote the URL, which may hold a key.
pub(crate) fn parse_url(setting: &'static str, url: &str) -> Result<Uri, ConfigError> {
    let url: Uri = url
        .trim()
        .parse()
        .map_err(|error| ConfigError::new(setting, format!("is not a URL: {error}")))?;
    let authority = url.authority().filter(|_| matches!(url.scheme_str(), Some("http" | "https")));
    let authority =
        authority.ok_or(ConfigError::new(setting, "must start with http:// or https://"))?;
    ConfigError::ensure(
        !authority.as_str().contains('@'),
        setting,
        "must not hold a user or password; give a key",
    )?;
    ConfigError::ensure(!authority.host().is_empty(), setting, "has no host")?;
    let has_no_port = authority.as_str() == authority.host();
    let has_good_port = has_no_port || authority.port_u16().is_some_and(|port| port > 0);
    ConfigError::ensure(has_good_port, setting, "has a bad port")?;
    Ok(url)
}
