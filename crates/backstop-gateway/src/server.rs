//! Accepts connections and speaks HTTP/1.1 and HTTP/2 on them.

use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use axum::Router;
use http::{Request, Version};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::{
        conn::auto,
        graceful::{GracefulShutdown, Watcher},
    },
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::sleep,
};
use tower::ServiceExt;

use crate::{Gateway, api::Api, stall::StreamExecutor};

const BACKLOG: u32 = 4096;
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// The limit on a request's head, and on what is queued for a slow reader.
const CONNECTION_BUFFER: usize = 64 << 10;

/// The requests that one HTTP/2 connection may have under way.
const STREAMS: u32 = 1024;

/// Connections allowed beyond twice `max_requests`, so that a full gateway can still be watched.
const SPARE_CONNECTIONS: usize = 1024;

/// Listens with a backlog that is long enough for a burst of new callers.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this option would let two listeners share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Gateway {
    /// Serves the API, and `others` on every other path, until `shutdown` completes. It then closes
    /// the port, and returns once the requests under way have finished.
    ///
    /// Unlike `axum::serve`, this limits connections and times out a caller who dawdles over a
    /// request's head or stops reading. It fails if the listener is not on loopback and there are
    /// no client keys.
    pub async fn serve(
        &self,
        listener: TcpListener,
        others: Router,
        shutdown: impl Future<Output = ()>,
    ) -> io::Result<()> {
        self.expose(listener.local_addr()?).map_err(io::Error::other)?;
        let others =
            self.router().merge(others).fallback(crate::gateway::unknown_path).with_state(());
        let connections = GracefulShutdown::new();
        let mut shutdown = pin!(shutdown);
        loop {
            let accepted = tokio::select! {
                () = &mut shutdown => break,
                accepted = listener.accept() => accepted,
            };
            let limit =
                self.live().limits.max_requests.saturating_mul(2).saturating_add(SPARE_CONNECTIONS);
            match accepted {
                Ok(_) if connections.count() >= limit => tracing::debug!("too many connections"),
                Ok((stream, _)) => {
                    tokio::spawn(converse(
                        stream,
                        self.clone(),
                        others.clone(),
                        connections.watcher(),
                    ));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                // Out of file descriptors, say, which passes as connections close.
                Err(error) => {
                    tracing::warn!(%error, "could not accept a connection");
                    sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
        drop(listener);
        connections.shutdown().await;
        Ok(())
    }
}

async fn converse(stream: TcpStream, gateway: Gateway, others: Router, watcher: Watcher) {
    let patience = gateway.live().limits.read_timeout;
    if let Err(error) = tune(&stream, patience) {
        tracing::debug!(%error, "could not set a socket's options");
    }
    let executor = StreamExecutor::new(patience);
    let mut builder = auto::Builder::new(executor.clone());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_buf_size(CONNECTION_BUFFER);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(patience)
        .max_concurrent_streams(STREAMS)
        .max_header_list_size(CONNECTION_BUFFER as u32)
        .max_send_buf_size(CONNECTION_BUFFER);

    let has_spoken = AtomicBool::new(false);
    let service = service_fn(|request: Request<Incoming>| {
        has_spoken.store(true, Relaxed);
        let clock = (request.version() == Version::HTTP_2).then(|| executor.next_stream());
        // The API goes straight to the relay, which saves it the router's allocations.
        let call = match Api::of(request.method(), request.uri().path()) {
            Some(api) => Ok(gateway.relay(api, request)),
            None => Err(Box::pin(others.clone().oneshot(request))),
        };
        async move {
            let response = match call {
                Ok(relay) => relay.await,
                Err(routed) => routed.await?,
            };
            Ok::<_, Infallible>(match clock {
                Some(clock) => response.map(|body| clock.watch(body)),
                None => response,
            })
        }
    });
    let mut connection =
        pin!(watcher.watch(builder.serve_connection(TokioIo::new(stream), service)));
    // hyper's own clock starts only once it knows which version is being spoken.
    let ended = match tokio::time::timeout(patience, &mut connection).await {
        Ok(ended) => ended,
        Err(_) if has_spoken.load(Relaxed) => connection.await,
        Err(silence) => Err(silence.into()),
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "a connection ended badly");
    }
}

fn tune(stream: &TcpStream, patience: Duration) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    // This also frees the place of a caller who stays connected and never reads.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(patience))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(patience.max(Duration::from_secs(1))))
}
