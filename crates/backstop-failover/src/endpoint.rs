use std::{fmt, sync::Arc};

use backstop_core::{ConfigError, Gate, credentials::CREDENTIAL_HEADERS};
use http::{HeaderName, HeaderValue, Uri, header};

use crate::target::Target;

/// These are kept as secret as a key, but are none: the caller may still have to bring one.
const NOT_KEYS: [&str; 2] = ["proxy-authorization", "x-goog-user-project"];

/// One place that requests can go: a name, a base URL, and the credentials for it.
///
/// A mistake in any of them is reported when the failover is built. Clones share one [`Gate`].
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    gate: Gate,
    /// `None` if requests go to its service unchanged.
    target: Result<Option<Target>, ConfigError>,
    pub(crate) priority: Option<u32>,
    pub(crate) weight: Option<u32>,
}

impl Endpoint {
    /// An endpoint at `url`. A request for `/X` goes to `url/X`, and one for `/` to `url`.
    pub fn new(name: impl Into<Arc<str>>, url: impl AsRef<str>) -> Self {
        Self { target: Target::parse(url.as_ref()).map(Some), ..Self::named(name) }.note_account()
    }

    /// An endpoint with no URL, for a hand-built service that gets requests unchanged.
    pub fn named(name: impl Into<Arc<str>>) -> Self {
        Self { gate: Gate::new(name), target: Ok(None), priority: None, weight: None }
    }

    /// Sends `Authorization: Bearer key`. White space around the key is dropped.
    pub fn bearer(self, key: impl AsRef<str>) -> Self {
        match key.as_ref().trim() {
            "" => self.credential(header::AUTHORIZATION, ""),
            key => self.credential(header::AUTHORIZATION, format!("Bearer {key}")),
        }
    }

    /// Sends a secret header. An endpoint with a credential of its own never sees the caller's, and
    /// a 401 is then its fault. The other endpoints too take a caller's header of this name
    /// for a credential.
    pub fn credential(self, name: impl TryInto<HeaderName>, value: impl AsRef<str>) -> Self {
        self.set_header(name, value.as_ref(), true)
    }

    /// Says that this query parameter carries a credential, so that a caller's is removed as its
    /// `Authorization` is. A `key`, `api_key` or `access_token` in the endpoint's URL says the same.
    pub fn credential_parameter(self, name: impl Into<String>) -> Self {
        self.edit("credential_parameter", |target| {
            target.credential_parameters.push(name.into());
            Ok(())
        })
    }

    /// Says that this header names an account. A caller's is removed as its `Authorization` is,
    /// and the endpoint's own is kept secret, though it does not count as a key.
    pub fn account_header(self, name: HeaderName) -> Self {
        self.edit("account_header", |target| {
            let own = target.headers.iter_mut().filter(|(known, _)| *known == name);
            own.for_each(|(_, value)| value.set_sensitive(true));
            target.account_headers.push(name);
            Ok(())
        })
    }

    /// Sends a header, in place of the caller's of that name.
    pub fn header(self, name: impl TryInto<HeaderName>, value: impl AsRef<str>) -> Self {
        self.set_header(name, value.as_ref(), false)
    }

    /// Lets callers' own credentials through to this endpoint, if it has none of its own.
    ///
    /// Without this they pass only where the request was already addressed to its origin.
    pub fn forward_credentials(self, forward: bool) -> Self {
        self.edit("forward_credentials", |target| {
            target.forwards_credentials = forward;
            Ok(())
        })
    }

    /// Says that it needs no credential but those it is given here, if any. A 401 is then
    /// its fault, unless the caller's credentials were let through.
    pub fn self_sufficient(self) -> Self {
        self.edit("self_sufficient", |target| {
            target.is_self_sufficient = true;
            Ok(())
        })
    }

    /// Drops `prefix`, such as `/v1`, from the start of each request's path, if it is there.
    pub fn strip_prefix(self, prefix: &str) -> Self {
        self.edit("strip_prefix", |target| {
            ConfigError::ensure(prefix.starts_with('/'), "strip_prefix", "must start with `/`")?;
            target.strip_prefix = prefix.trim_end_matches('/').into();
            Ok(())
        })
    }

    /// Lower is tried first, and equals share the load.
    ///
    /// Endpoints are tried in the order given until a priority, weight or balance is set anywhere.
    /// From then on, the default is 0.
    pub fn priority(self, priority: u32) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Its share of the load among equals, from 1 to 1,000,000. Default: 1.
    pub fn weight(self, weight: u32) -> Self {
        Self { weight: Some(weight), ..self }
    }

    /// Carries on from `earlier`'s gate if both have the same name, URL and credentials, so that new
    /// settings forget no outage and a new key is not left parked.
    pub fn resume(self, earlier: &Self) -> Self {
        let account = |endpoint: &Self| {
            endpoint.target().map(|target| (target.account(), target.forwards_credentials))
        };
        match self.name() == earlier.name() && account(&self) == account(earlier) {
            true => Self { gate: earlier.gate.clone(), ..self },
            false => self,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.gate.name()
    }

    /// Its gate, for the layers inside failover and for operators.
    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    /// Reports the first mistake in it, as building a failover would.
    pub fn check(&self) -> Result<(), ConfigError> {
        let name = self.name();
        let is_plain = (1..=128).contains(&name.len())
            && name.trim() == name
            && name.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        let checks = || {
            ConfigError::ensure(is_plain, "name", "must be 1 to 128 printable ASCII characters")?;
            let is_weight = self.weight.is_none_or(|weight| (1..=1_000_000).contains(&weight));
            ConfigError::ensure(is_weight, "weight", "must be from 1 to 1,000,000")?;
            self.target.as_ref().map(drop).map_err(Clone::clone)
        };
        checks().map_err(|error| error.at_endpoint(name))
    }

    /// Whether an absolute `uri` may be sent to it. One with no URL gets any request unchanged.
    pub(crate) fn covers(&self, uri: &Uri) -> bool {
        self.target().is_none_or(|target| target.covers(uri))
    }

    pub(crate) fn target(&self) -> Option<&Target> {
        self.target.as_ref().ok()?.as_ref()
    }

    fn set_header(self, name: impl TryInto<HeaderName>, value: &str, is_credential: bool) -> Self {
        let setting = if is_credential { "key" } else { "header" };
        self.edit(setting, |target| {
            let name = name
                .try_into()
                .map_err(|_| ConfigError::new(setting, "has a name that no header can have"))?;
            let mut value = HeaderValue::from_str(value.trim())
                .map_err(|_| ConfigError::new(setting, "has a control character"))?;
            let is_framing = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&name);
            ConfigError::ensure(!is_framing, setting, "must not set the length of a body")?;
            let is_secret = is_credential || CREDENTIAL_HEADERS.contains(&name);
            ConfigError::ensure(!(is_secret && value.is_empty()), setting, "is empty")?;
            value.set_sensitive(is_secret || target.account_headers.contains(&name));
            target.has_credential |=
                is_credential || is_secret && !NOT_KEYS.contains(&name.as_str());
            target.headers.retain(|(known, _)| *known != name);
            target.headers.push((name, value));
            Ok(())
        })
    }

    fn edit(
        mut self,
        setting: &'static str,
        edit: impl FnOnce(&mut Target) -> Result<(), ConfigError>,
    ) -> Self {
        self.target = self.target.and_then(|target| {
            let mut target =
                target.ok_or(ConfigError::new(setting, "needs an endpoint with a URL"))?;
            edit(&mut target)?;
            Ok(Some(target))
        });
        self.note_account()
    }

    fn note_account(self) -> Self {
        self.gate.set_account(self.target().map(Target::account).unwrap_or_default());
        self
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("name", &self.name())
            .field("target", &self.target)
            .finish_non_exhaustive()
    }
}
