//! Tells what a request's URI names: the pool, some of its endpoints, or something else.

use backstop_core::{ConfigError, kit::path_under};
use http::Uri;

use crate::target::parse_url;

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
