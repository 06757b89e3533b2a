//! Addresses a request to one endpoint, with that endpoint's credentials and no others.

use std::{borrow::Cow, fmt};

use backstop_core::{
    ConfigError, Error, Partition,
    credentials::{CREDENTIAL_HEADERS, is_credential_parameter},
    headers::remove_headers,
    origin::{path_under, same_origin},
};
use http::{HeaderName, HeaderValue, Request, Uri, Version, header, uri::PathAndQuery};
use http_body::Body;
use percent_encoding::percent_decode_str;

use crate::{
    address::{Aliases, parse_url},
    credentials::CredentialNames,
    hop_by_hop::remove_hop_by_hop,
};

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) base: Uri,
    pub(crate) strip_prefix: Box<str>,
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) credential_parameters: Vec<String>,
    pub(crate) account_headers: Vec<HeaderName>,
    pub(crate) has_credential: bool,
    pub(crate) forwards_credentials: bool,
    pub(crate) is_self_sufficient: bool,
}

impl Target {
    pub(crate) fn parse(url: &str) -> Result<Self, ConfigError> {
        let base = parse_url("url", url)?;
        let names = pairs(&base).map(name).filter(|name| is_credential_parameter(name));
        let credential_parameters: Vec<_> = names.map(Cow::into_owned).collect();
        Ok(Self {
            base,
            has_credential: !credential_parameters.is_empty(),
            credential_parameters,
            account_headers: Vec::new(),
            strip_prefix: "".into(),
            headers: Vec::new(),
            forwards_credentials: false,
            is_self_sufficient: false,
        })
    }

    /// The same for the same URL and secrets, in whatever order they were given.
    pub(crate) fn account(&self) -> Partition {
        let mut secrets: Vec<_> =
            self.headers.iter().filter(|(_, value)| value.is_sensitive()).collect();
        secrets.sort_by_key(|(name, _)| name.as_str());
        let url = Partition::named(self.base.to_string().trim_end_matches('/'));
        secrets.into_iter().fold(url, |account, (name, value)| account.and(name).and(value))
    }

    /// The names of its secret headers, apart from the well-known ones.
    pub(crate) fn own_secrets(&self) -> impl Iterator<Item = &HeaderName> {
        let secrets = self.headers.iter().filter(|(_, value)| value.is_sensitive());
        secrets
            .map(|(name, _)| name)
            .chain(&self.account_headers)
            .filter(|name| !CREDENTIAL_HEADERS.contains(name))
    }

    pub(crate) fn port(&self) -> u16 {
        let usual = if self.base.scheme_str() == Some("https") { 443 } else { 80 };
        self.base.port_u16().unwrap_or(usual)
    }

    fn keeps_credentials(&self, asked: &Uri) -> bool {
        !self.has_credential && (self.forwards_credentials || same_origin(asked, &self.base))
    }

    /// Whether a refusal of this request's credential, or of its lack of one, is the endpoint's fault.
    pub(crate) fn owns_credential(&self, asked: &Uri) -> bool {
        self.has_credential || self.is_self_sufficient && !self.keeps_credentials(asked)
    }

    /// Whether `uri` names one of its own resources.
    pub(crate) fn covers(&self, uri: &Uri) -> bool {
        path_under(&self.base, uri).is_some()
    }

    pub(crate) fn address<B: Body>(
        &self,
        request: &mut Request<B>,
        aliases: &Aliases,
        credentials: &CredentialNames,
    ) -> Result<(), Error> {
        let keeps_credentials = self.keeps_credentials(request.uri());
        let mut uri = self.base.clone().into_parts();
        let may_pass = |pair: &str| keeps_credentials || !credentials.has_parameter(&name(pair));
        let path = self.path(request.uri(), aliases)?;
        uri.path_and_query = Some(self.path_and_query(path, request.uri(), may_pass)?);
        *request.uri_mut() =
            Uri::from_parts(uri).map_err(|_| Error::bad_request("its URI is not valid"))?;
        // The version that the request came in with says nothing of what this endpoint speaks.
        *request.version_mut() = Version::default();

        let has_no_body = request.body().is_end_stream();
        // Clients take a GET whose length they do not know to have no body, unless it says so.
        let must_say_chunked = !has_no_body
            && request.method().is_safe()
            && request.body().size_hint().exact().is_none();
        let headers = request.headers_mut();
        remove_hop_by_hop(headers);
        remove_headers(headers, |name, value| match *name {
            // A stale length would silently truncate a body that a later layer makes longer. But
            // clients state none for an empty body, and some servers insist on one.
            header::CONTENT_LENGTH => !(has_no_body && value == "0"),
            header::HOST | header::EXPECT | header::PROXY_AUTHORIZATION => true,
            _ if keeps_credentials => false,
            _ => credentials.has_header(name, value),
        });
        let chunked = must_say_chunked
            .then(|| (header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")));
        for (name, value) in self.headers.iter().chain(&chunked) {
            headers
                .try_insert(name, value.clone())
                .map_err(|_| Error::bad_request("it has too many headers"))?;
        }
        Ok(())
    }

    /// The path to send, in two parts: the base URL's, and the rest.
    fn path<'a>(&'a self, asked: &'a Uri, aliases: &Aliases) -> Result<[&'a str; 2], Error> {
        let base = self.base.path().trim_end_matches('/');
        let [base, rest] = match aliases.path(asked) {
            Some("" | "/") => [self.base.path(), ""],
            Some(path) => {
                let stripped = path.strip_prefix(&*self.strip_prefix);
                [base, stripped.filter(|rest| is_rooted(rest)).unwrap_or(path)]
            }
            None => [base, path_under(&self.base, asked).ok_or_else(foreign_url)?],
        };
        match is_rooted(rest) && (base.is_empty() || !climbs(rest)) {
            true => Ok([base, rest]),
            false => Err(Error::bad_request("its path leads out of the endpoint's base URL")),
        }
    }

    fn path_and_query(
        &self,
        [base, path]: [&str; 2],
        asked: &Uri,
        may_pass: impl Fn(&str) -> bool,
    ) -> Result<PathAndQuery, Error> {
        let is_unchanged =
            asked.path().strip_suffix(path) == Some(base) && self.base.query().is_none();
        if let Some(same) =
            asked.path_and_query().filter(|_| is_unchanged && pairs(asked).all(&may_pass))
        {
            return Ok(same.clone());
        }

        let mut joined =
            [base, if base.is_empty() && path.is_empty() { "/" } else { path }].concat();
        let is_ours = |pair: &&str| pairs(&self.base).any(|ours| name(ours) == name(pair));
        let query =
            pairs(asked).filter(|pair| may_pass(pair) && !is_ours(pair)).chain(pairs(&self.base));
        for (index, pair) in query.enumerate() {
            joined.push(if index == 0 { '?' } else { '&' });
            joined.push_str(pair);
        }
        joined.try_into().map_err(|_| Error::bad_request("its URI is too long or not valid"))
    }
}

pub(crate) fn foreign_url() -> Error {
    Error::bad_request(
        "its URL is under none of the endpoints'; send only the path, or add an `alias` for the pool",
    )
}

fn pairs(uri: &Uri) -> impl Iterator<Item = &str> {
    uri.query().into_iter().flat_map(|query| query.split('&')).filter(|pair| !pair.is_empty())
}

/// A parameter's name, as a server reads it.
fn name(pair: &str) -> Cow<'_, str> {
    percent_decode_str(pair.split_once('=').map_or(pair, |(name, _)| name)).decode_utf8_lossy()
}

/// Anything else would run on into the last segment of the base URL, or into its host.
fn is_rooted(path: &str) -> bool {
    path.is_empty() || path.starts_with('/')
}

/// Whether a server could read `..` in the path, and so use the endpoint's key outside its base.
/// Some take `\` for `/`, and some drop what follows a `;`.
fn climbs(path: &str) -> bool {
    let path = percent_decode_str(path).decode_utf8_lossy();
    path.contains("..") && path.split(['/', '\\', ';']).any(|segment| segment == "..")
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("authority", &self.base.authority()).finish_non_exhaustive()
    }
}
