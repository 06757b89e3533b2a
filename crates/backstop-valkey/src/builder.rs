use std::fmt;

use backstop_core::ConfigError;
use redis::{
    Client, ConnectionAddr, IntoConnectionInfo, ProtocolVersion, TlsCertificates,
    io::tcp::TcpSettings,
};
use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};
use secrecy::{ExposeSecret, SecretString};
use tokio::runtime::Handle;

use crate::Fleet;

/// The settings of a [`Fleet`].
#[derive(Clone)]
#[must_use]
pub struct FleetBuilder {
    url: SecretString,
    namespace: String,
    roots: Option<Vec<u8>>,
}

impl Fleet {
    /// Settings for the store at `url`: `redis://[user][:password@]host[:port][/db]`, or
    /// `rediss://` for TLS.
    pub fn builder(url: impl AsRef<str>) -> FleetBuilder {
        FleetBuilder {
            url: url.as_ref().trim().into(),
            namespace: "default".to_owned(),
            roots: None,
        }
    }
}

impl FleetBuilder {
    /// Only replicas in the same namespace hear each other. Default: `default`.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Trusts these PEM certificates for a `rediss://` URL, in place of the system's.
    pub fn root_certificates(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { roots: Some(pem.into()), ..self }
    }

    /// Reports the first mistake in the settings, as [`start`](Self::start) would.
    pub fn check(&self) -> Result<(), ConfigError> {
        self.client().map(drop)
    }

    /// Starts connecting, on the current tokio runtime. It does not wait: a store that is down is
    /// no error, and shows in [`Fleet::link`].
    pub fn start(self) -> Result<Fleet, ConfigError> {
        let client = self.client()?;
        let runtime = Handle::try_current()
            .map_err(|_| ConfigError::new("fleet", "must be started inside a tokio runtime"))?;
        // `redis` takes the process's provider, and panics if two are built in and none is chosen.
        if is_tls(client.get_connection_info().addr()) && CryptoProvider::get_default().is_none() {
            let _lost_a_race = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        Ok(Fleet::start(client, format!("backstop:v1:{}", self.namespace), runtime))
    }

    /// The errors never quote the URL, which may hold a password.
    fn client(&self) -> Result<Client, ConfigError> {
        let is_plain = (1..=128).contains(&self.namespace.len())
            && self.namespace.bytes().all(|byte| byte.is_ascii_graphic());
        let problem = "must be 1 to 128 printable ASCII characters, with no space";
        ConfigError::ensure(is_plain, "namespace", problem)?;

        let problem = "must look like redis://[user][:password@]host[:port][/db], or rediss:// for \
                       TLS, with any special character in the password percent-encoded";
        let info = self.url.expose_secret().into_connection_info();
        let info = info.map_err(|_| ConfigError::new("url", problem))?;
        // RESP3 carries commands and notices on one connection.
        let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let info = info.set_redis_settings(settings);
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));

        let Some(roots) = &self.roots else {
            return Client::open(info).map_err(|_| ConfigError::new("url", problem));
        };
        ConfigError::ensure(is_tls(info.addr()), "url", "must be rediss:// to use certificates")?;
        let certificates = TlsCertificates { client_tls: None, root_cert: Some(roots.clone()) };
        let has_one = CertificateDer::from_pem_slice(roots).is_ok();
        let client = Client::build_with_tls(info, certificates).ok().filter(|_| has_one);
        client.ok_or(ConfigError::new("root_certificates", "must be certificates in PEM"))
    }
}

fn is_tls(address: &ConnectionAddr) -> bool {
    matches!(address, ConnectionAddr::TcpTls { .. })
}

impl PartialEq for FleetBuilder {
    fn eq(&self, other: &Self) -> bool {
        self.url.expose_secret() == other.url.expose_secret()
            && (&self.namespace, &self.roots) == (&other.namespace, &other.roots)
    }
}

impl Eq for FleetBuilder {}

impl fmt::Debug for FleetBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FleetBuilder").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
