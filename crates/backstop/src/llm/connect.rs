//! The built-in HTTP client: hyper and rustls, through a proxy if the environment names one.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use backstop_core::{BoxError, ConfigError};
use backstop_llm::Provider;
use bytes::Bytes;
use futures_util::TryFutureExt;
use http::{Request, Response, Uri, header, uri::Scheme};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    rt::{Read, ReadBufCursor, Write},
};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{Connected, Connection, HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
};
use tokio::time::Instant;
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use super::stale::{ConnectedAt, StaleConnections};

/// A generation can be silent for minutes, and NATs forget silent connections.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// The limit on a response's head. A connection keeps its buffer, which hyper lets grow to 400 KB.
const READ_BUFFER: usize = 64 << 10;

type Connector = BoxCloneSyncService<Uri, Stream, BoxError>;

/// The HTTP client that a [`Client`](super::Client) would use for the origin of `url`, with no
/// layers around it.
pub fn http_client(url: &str, connect_timeout: Duration) -> Result<crate::BoxClient, ConfigError> {
    Ok(crate::BoxClient::new(Dialer::new(connect_timeout)?.client_for(&Provider::openai(url))?))
}

pub(super) struct Dialer {
    limit: Duration,
    proxies: Matcher,
    /// Loaded when it is first needed, so that plain HTTP works where there are no roots.
    trusting: Option<ClientConfig>,
}

impl Dialer {
    pub(super) fn new(limit: Duration) -> Result<Self, ConfigError> {
        ConfigError::ensure(!limit.is_zero(), "connect_timeout", "must be above zero")?;
        Ok(Self { limit, proxies: Matcher::from_env(), trusting: None })
    }

    pub(super) fn client_for(
        &mut self,
        provider: &Provider,
    ) -> Result<
        impl Service<
            Request<Full<Bytes>>,
            Response = Response<Incoming>,
            Error = legacy::Error,
            Future: Send,
        > + Clone
        + Send
        + Sync
        + use<>,
        ConfigError,
    > {
        let url: Uri = provider.url.expose().trim().parse().unwrap_or_default();
        let proxy = self.proxies.intercept(&url);
        let connector = match &proxy {
            None => erase(self.secure(&url, true, self.tcp())?, None, self.limit),
            Some(proxy) => {
                let is_http = matches!(proxy.uri().scheme_str(), Some("http" | "https"));
                ConfigError::ensure(
                    is_http,
                    "url",
                    "is behind a SOCKS proxy, which needs `build_with`",
                )
                .map_err(|error| error.at_endpoint(&provider.name))?;
                let to_proxy = self.secure(proxy.uri(), false, self.tcp())?;
                if is_https(&url) {
                    let tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
                    let tunnel =
                        proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
                    erase(self.secure(&url, true, tunnel)?, None, self.limit)
                } else {
                    erase(to_proxy, Some(proxy.uri().clone()), self.limit)
                }
            }
        };
        // Inside a tunnel it would reach the provider.
        let proxy_auth =
            proxy.filter(|_| !is_https(&url)).and_then(|proxy| proxy.basic_auth().cloned());
        let client = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http1_max_buf_size(READ_BUFFER)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .build(connector);
        // Each attempt clones its service, and hyper's client is a large thing to clone.
        let shared = Arc::new((client, proxy_auth, StaleConnections::default()));
        Ok(tower::service_fn(move |mut request: Request<Full<Bytes>>| {
            let (client, proxy_auth, stale) = &*shared;
            if let Some(auth) = proxy_auth {
                request.headers_mut().insert(header::PROXY_AUTHORIZATION, auth.clone());
            }
            let (watched, shared) = (stale.watch(&mut request), shared.clone());
            client.request(request).inspect_ok(move |response| shared.2.judge(response, watched))
        }))
    }

    fn tcp(&self) -> HttpConnector {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEP_ALIVE));
        // This is divided among a host's addresses, so that a dead one leaves time for the next.
        tcp.set_connect_timeout(Some(self.limit));
        tcp
    }

    fn secure<C>(
        &mut self,
        url: &Uri,
        offers_http2: bool,
        inner: C,
    ) -> Result<HttpsConnector<C>, ConfigError> {
        // An app that has installed a provider, such as a FIPS one, gets that.
        let provider = CryptoProvider::get_default()
            .cloned()
            .unwrap_or_else(|| aws_lc_rs::default_provider().into());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| {
                ConfigError::new(
                    "url",
                    format!("cannot be reached with the installed TLS provider: {error}"),
                )
            })?;
        let tls = match &self.trusting {
            Some(tls) => tls.clone(),
            None if is_https(url) => {
                let roots = builder.with_native_roots().map_err(|_| {
                    let problem = "needs root certificates, and none were found; install them or \
                                   set `SSL_CERT_FILE`";
                    ConfigError::new("url", problem)
                })?;
                self.trusting.insert(roots.with_no_client_auth()).clone()
            }
            None => builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth(),
        };
        let builder =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
        Ok(if offers_http2 {
            builder.enable_http2().wrap_connector(inner)
        } else {
            builder.wrap_connector(inner)
        })
    }
}

fn is_https(url: &Uri) -> bool {
    url.scheme() == Some(&Scheme::HTTPS)
}

/// Limits the whole of connecting, and dials `forwarder`, a proxy for plain HTTP, if there is one.
fn erase<C>(connector: C, forwarder: Option<Uri>, limit: Duration) -> Connector
where
    C: Service<Uri, Response: Io + 'static, Error = BoxError, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    Connector::new(tower::service_fn(move |url| {
        let is_forwarded = forwarder.is_some();
        let connecting = connector.clone().oneshot(forwarder.clone().unwrap_or(url));
        async move {
            Ok(Stream {
                io: Box::new(tokio::time::timeout(limit, connecting).await??),
                is_forwarded,
            })
        }
    }))
}

trait Io: Read + Write + Connection + Unpin + Send {}

impl<T: Read + Write + Connection + Unpin + Send> Io for T {}

/// A connection that can tell hyper to write absolute URIs, as a proxy needs.
struct Stream {
    io: Box<dyn Io>,
    is_forwarded: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        self.io.connected().proxy(self.is_forwarded).extra(ConnectedAt(Instant::now()))
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
