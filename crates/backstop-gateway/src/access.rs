//! Decides who may use the gateway.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use backstop::ConfigError;
use http::{HeaderMap, HeaderName, StatusCode, Uri, header, uri::Authority};
use secrecy::{ExposeSecret, SecretString};
use subtle::{Choice, ConstantTimeEq};

use crate::refusal::Refusal;

static KEY_HEADERS: [HeaderName; 3] = [
    header::AUTHORIZATION,
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("api-key"),
];

/// Who may call.
///
/// With client keys, a request needs one of them. Without, it must be addressed to a loopback name
/// and come from no other web origin, so that a page in the user's browser cannot use it. Operator
/// actions are off until they have a key of their own.
#[derive(Clone, Default)]
#[must_use]
pub struct Access {
    client_keys: Vec<SecretString>,
    operator_key: Option<SecretString>,
    hosts: Vec<String>,
}

impl Access {
    /// Accepts this key, as a bearer token or in `x-api-key` or `api-key`.
    pub fn client_key(mut self, key: &str) -> Result<Self, ConfigError> {
        self.client_keys.push(checked("client_keys", key)?);
        self.with_keys_apart()
    }

    /// Turns operator actions on for this key, which can also read the monitoring routes.
    pub fn operator_key(mut self, key: &str) -> Result<Self, ConfigError> {
        self.operator_key = Some(checked("operator_key", key)?);
        self.with_keys_apart()
    }

    /// Without client keys, also answers requests addressed to this host name, on any port.
    pub fn host(mut self, name: &str) -> Result<Self, ConfigError> {
        let is_name = name.parse::<Authority>().is_ok_and(|parsed| parsed.host() == name);
        ConfigError::ensure(is_name, "allowed_hosts", "takes host names, with no scheme or port")?;
        self.hosts.push(name.to_owned());
        Ok(self)
    }

    /// Whether callers need a key.
    pub fn has_client_keys(&self) -> bool {
        !self.client_keys.is_empty()
    }

    pub(crate) fn check_exposure(&self, address: SocketAddr) -> Result<(), ConfigError> {
        let is_safe = address.ip().to_canonical().is_loopback() || self.has_client_keys();
        ConfigError::ensure(
            is_safe,
            "listen",
            "is not on loopback, so `client_keys_env` must be set",
        )
    }

    #[inline]
    pub(crate) fn admit_client(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Refusal> {
        match self.has_client_keys() {
            true => require(&self.client_keys, headers, "a valid client key is needed"),
            false => self.admit_local(uri, headers),
        }
    }

    pub(crate) fn admit_reader(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Refusal> {
        self.admit_operator(headers).or_else(|_| self.admit_client(uri, headers))
    }

    /// An orchestrator's probes carry no key.
    pub(crate) fn admit_probe(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Refusal> {
        if self.has_client_keys() { Ok(()) } else { self.admit_reader(uri, headers) }
    }

    pub(crate) fn admit_operator(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        match self.operator_key.as_slice() {
            [] => Err(forbidden("operator actions are off, since no operator key is set")),
            key => require(key, headers, "the operator key is needed"),
        }
    }

    fn admit_local(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = uri.authority().map(|authority| authority.as_str().as_bytes());
        let host = host.or_else(|| Some(headers.get(header::HOST)?.as_bytes()));
        // Browsers always name the host, so a request that does not is from no page.
        if host.is_some_and(|host| !str::from_utf8(host).is_ok_and(|host| self.is_own(host))) {
            return Err(forbidden(
                "the request is for a foreign host; set client keys, or list it in `allowed_hosts`",
            ));
        }
        let is_foreign = |origin: &[u8]| {
            let site = origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://"));
            site.zip(host).is_none_or(|(site, host)| !site.eq_ignore_ascii_case(host))
        };
        match headers.get_all(header::ORIGIN).iter().any(|origin| is_foreign(origin.as_bytes())) {
            true => Err(forbidden("the request comes from a foreign web origin")),
            false => Ok(()),
        }
    }

    fn is_own(&self, authority: &str) -> bool {
        let host = match authority.rsplit_once(':') {
            Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
            _ => authority,
        };
        host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            || host.eq_ignore_ascii_case("localhost")
            || self.hosts.iter().any(|own| own.eq_ignore_ascii_case(host))
    }

    fn with_keys_apart(self) -> Result<Self, ConfigError> {
        let is_shared = self.operator_key.as_ref().is_some_and(|key| {
            self.client_keys.iter().any(|known| known.expose_secret() == key.expose_secret())
        });
        ConfigError::ensure(!is_shared, "operator_key", "must differ from every client key")?;
        Ok(self)
    }
}

fn checked(setting: &'static str, key: &str) -> Result<SecretString, ConfigError> {
    let key = key.trim();
    let is_plain = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
    ConfigError::ensure(
        is_plain,
        setting,
        "must be printable ASCII with no spaces, and not empty",
    )?;
    Ok(key.into())
}

/// Compares with every key in full, so that the time taken tells nothing of their contents.
fn require(keys: &[SecretString], headers: &HeaderMap, need: &'static str) -> Result<(), Refusal> {
    let mut is_known = Choice::from(0);
    for value in KEY_HEADERS.iter().filter_map(|name| headers.get(name)) {
        let offered = match value.as_bytes().split_at_checked("Bearer ".len()) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"Bearer ") => token.trim_ascii(),
            _ => value.as_bytes(),
        };
        for key in keys {
            is_known |= key.expose_secret().as_bytes().ct_eq(offered);
        }
    }
    match is_known.into() {
        true => Ok(()),
        false => Err(Refusal::new(StatusCode::UNAUTHORIZED, "invalid_api_key", need)),
    }
}

fn forbidden(message: &'static str) -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, "forbidden", message)
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access")
            .field("client_keys", &self.client_keys.len())
            .field("has_operator_key", &self.operator_key.is_some())
            .field("hosts", &self.hosts)
            .finish()
    }
}
