//! Reads the settings file.

mod error;
mod fleet;
mod variables;

use std::{
    env, fmt,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use backstop::{
    ConfigError,
    config::duration,
    credentials::CREDENTIAL_HEADERS,
    health::AlertConfig,
    llm::{Client, ClientConfig, EndpointConfig, Secret},
    valkey::FleetBuilder,
};
use http::HeaderName;
use serde::Deserialize;
use toml::de::DeTable;

pub use self::error::ConfigFileError;
use self::{
    error::Source,
    fleet::FleetTable,
    variables::{Environment, variable},
};
use crate::{Access, Limits, webhook::Webhook};

/// The top-level keys that are [`GatewaySettings`]. The rest of the file is a [`ClientConfig`].
const OWN_KEYS: &[&str] = &[
    "alerts",
    "allowed_hosts",
    "client_keys_env",
    "endpoint",
    "fleet",
    "forward_headers",
    "heartbeat",
    "hedge",
    "limits",
    "listen",
    "operator_key_env",
    "webhook",
    "webhook_env",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GatewaySettings {
    alerts: AlertConfig,
    allowed_hosts: Vec<String>,
    client_keys_env: Option<String>,
    endpoint: Vec<EndpointConfig>,
    fleet: Option<FleetTable>,
    forward_headers: Vec<String>,
    #[serde(with = "duration::optional")]
    heartbeat: Option<Duration>,
    hedge: Option<bool>,
    limits: Limits,
    listen: Option<SocketAddr>,
    operator_key_env: Option<String>,
    webhook: Option<Secret>,
    webhook_env: Option<String>,
}

/// A gateway's settings, checked. It displays as a summary that holds no secret.
#[derive(Clone, Debug)]
pub struct Config {
    listen: SocketAddr,
    pub(crate) client: ClientConfig,
    pub(crate) access: Access,
    pub(crate) limits: Limits,
    pub(crate) alerts: AlertConfig,
    pub(crate) heartbeat: Option<Duration>,
    pub(crate) forward_headers: Vec<HeaderName>,
    pub(crate) fleet: Option<FleetBuilder>,
    pub(crate) webhook: Option<Webhook>,
}

impl Config {
    /// Reads the text of a settings file, and the environment variables that it names.
    pub fn parse(text: &str) -> Result<Self, ConfigFileError> {
        Self::parse_with(text, |name| env::var(name).ok())
    }

    /// Like [`parse`](Self::parse), with variables from `environment`.
    pub fn parse_with<'i>(
        text: &'i str,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigFileError> {
        let mut source = Source::parse(text)?;
        variables::fill_in(&mut source, &environment)?;
        let build = |table: DeTable<'i>| {
            let (own, rest) =
                table.into_iter().partition(|(key, _)| OWN_KEYS.contains(&&**key.get_ref()));
            Ok(Self::new(source.read(own, &[])?, source.read(rest, OWN_KEYS)?, &environment))
        };
        let check = |table| build(table).ok()?.err();
        let config = build(source.table.clone())?.map_err(|error| source.locate(&error, check))?;
        // The fleet's mistakes are looked for apart, since endpoints have a `url` too.
        let table = source.table.remove_entry("fleet").into_iter().collect();
        let in_fleet = Source { text, table };
        let own: GatewaySettings = in_fleet.read(in_fleet.table.clone(), &[])?;
        let fleet = own.fleet.map(|table| table.read(&environment)).transpose();
        Ok(Self { fleet: fleet.map_err(|error| in_fleet.locate(&error, |_| None))?, ..config })
    }

    /// Where to listen. Default: `127.0.0.1:8080`.
    pub fn listen(&self) -> SocketAddr {
        self.listen
    }

    /// Listens at `address`, if one is given, in place of the file's.
    pub fn listen_at(self, address: Option<SocketAddr>) -> Result<Self, ConfigError> {
        let listen = address.unwrap_or(self.listen);
        self.access.check_exposure(listen)?;
        Ok(Self { listen, ..self })
    }

    fn new(
        own: GatewaySettings,
        mut client: ClientConfig,
        environment: Environment<'_>,
    ) -> Result<Self, ConfigError> {
        ConfigError::ensure(client.endpoints.is_empty(), "endpoints", "is written `[[endpoint]]`")?;
        let access = own.access(environment)?;
        let webhook = match (&own.webhook, &own.webhook_env) {
            (Some(_), Some(_)) => {
                return Err(ConfigError::new("webhook", "cannot be given with `webhook_env`"));
            }
            (Some(url), _) => Some(Webhook::new("webhook", url.expose())?),
            (_, Some(name)) => {
                Some(Webhook::new("webhook_env", &variable("webhook_env", name, environment)?)?)
            }
            (None, None) => None,
        };
        let is_paced = own.heartbeat.is_none_or(|interval| interval >= Duration::from_millis(10));
        ConfigError::ensure(is_paced, "heartbeat", "must be at least 10 ms")?;
        let forwards = own.endpoint.iter().any(|endpoint| endpoint.forward_credentials);
        ConfigError::ensure(!forwards, "forward_credentials", "cannot be on in the gateway")?;
        own.limits.check()?;
        own.alerts.check()?;

        client.endpoints = own.endpoint;
        client.failover.hedge = own.hedge.unwrap_or(client.failover.hedge);
        let trial = Client::builder().config(client.clone()).build()?;
        for (endpoint, named) in client.endpoints.iter_mut().zip(trial.providers().iter()) {
            endpoint.provider.name.clone_from(&named.name);
        }
        let config = Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            forward_headers: own
                .forward_headers
                .iter()
                .map(|name| forwardable(name))
                .collect::<Result<_, _>>()?,
            fleet: None,
            limits: own.limits,
            alerts: own.alerts,
            heartbeat: own.heartbeat,
            client,
            access,
            webhook,
        };
        config.listen_at(own.listen)
    }
}

impl GatewaySettings {
    fn access(&self, environment: Environment<'_>) -> Result<Access, ConfigError> {
        let mut access = self
            .allowed_hosts
            .iter()
            .try_fold(Access::default(), |access, host| access.host(host))?;
        if let Some(name) = &self.client_keys_env {
            let keys = variable("client_keys_env", name, environment)?;
            let mut keys = keys.split([',', ' ', '\t', '\r', '\n']).filter(|key| !key.is_empty());
            access = keys.try_fold(access, Access::client_key)?;
            ConfigError::ensure(
                access.has_client_keys(),
                "client_keys_env",
                "names a variable with no key in it",
            )?;
        }
        match &self.operator_key_env {
            Some(name) => access.operator_key(&variable("operator_key_env", name, environment)?),
            None => Ok(access),
        }
    }
}

fn forwardable(name: &str) -> Result<HeaderName, ConfigError> {
    let mistake =
        |problem| ConfigError::new("forward_headers", format!("has {name:?}, which {problem}"));
    let header = HeaderName::try_from(name).map_err(|_| mistake("is not a header's name"))?;
    if CREDENTIAL_HEADERS.contains(&header) { Err(mistake("is a credential")) } else { Ok(header) }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let callers = if self.access.has_client_keys() { "with a key" } else { "on this machine" };
        write!(
            f,
            "listen on {} for callers {callers}, with a deadline of {:?}",
            self.listen, self.client.deadline
        )?;
        for EndpointConfig { provider, .. } in &self.client.endpoints {
            let model = provider.model.as_deref().unwrap_or("the caller's model");
            let key = if provider.key.is_some() { "a key" } else { "no key" };
            write!(
                f,
                "\nendpoint {}: {} dialect, {model}, {key}",
                provider.name, provider.dialect
            )?;
        }
        Ok(())
    }
}
