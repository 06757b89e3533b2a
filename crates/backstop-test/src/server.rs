use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use http::{Request, Response};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::oneshot,
    task::{JoinHandle, JoinSet},
    time::sleep,
};

use crate::{BoxError, Fake, FakeBody};

/// hyper discards unsent bytes when a body fails, so they get this long to leave first.
const LINGER: Duration = Duration::from_millis(25);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(10);
const BACKLOG: u32 = 4096;

impl Fake {
    /// Serves HTTP/1.1 and cleartext HTTP/2 on a free loopback port, until the handle is dropped.
    pub async fn serve(&self) -> io::Result<Server> {
        let listener = listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let mut server = Server { fake: self.clone(), addr: listener.local_addr()?, running: None };
        server.start(listener);
        Ok(server)
    }
}

/// A [`Fake`] on a loopback port. Dropping it closes the port and its connections.
#[derive(Debug)]
#[must_use = "the server stops when this is dropped"]
pub struct Server {
    fake: Fake,
    addr: SocketAddr,
    /// The task stops when the sender is dropped.
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// `http://127.0.0.1:PORT`, with no path or trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }

    /// The address it listens on.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The fake that it serves.
    pub fn fake(&self) -> &Fake {
        &self.fake
    }

    /// Closes the port and every connection, as if the provider's process had died.
    pub async fn close(&mut self) {
        if let Some((stop, task)) = self.running.take() {
            drop(stop);
            _ = task.await;
        }
    }

    /// Listens on the same port again, if it is closed. Fails if something else has taken it.
    pub async fn reopen(&mut self) -> io::Result<()> {
        if self.running.is_none() {
            self.start(listen(self.addr)?);
        }
        Ok(())
    }

    fn start(&mut self, listener: TcpListener) {
        let (stop, stopped) = oneshot::channel();
        self.running = Some((stop, tokio::spawn(accept(listener, self.fake.clone(), stopped))));
    }
}

fn listen(addr: SocketAddr) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    // On Windows this option would let two listeners share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(addr)?;
    socket.listen(BACKLOG)
}

async fn accept(listener: TcpListener, fake: Fake, mut stopped: oneshot::Receiver<()>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            _ = &mut stopped => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => _ = connections.spawn(converse(stream, fake.clone())),
                // Out of descriptors, say, which passes as connections close.
                Err(_) => sleep(ACCEPT_BACKOFF).await,
            },
        }
    }
    drop(listener);
    connections.shutdown().await;
}

async fn converse(stream: TcpStream, fake: Fake) {
    _ = stream.set_nodelay(true);
    let service = service_fn(move |request| respond(fake.clone(), request));
    // Connections break here by design, so their errors are no news.
    _ = auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

async fn respond(fake: Fake, request: Request<Incoming>) -> Result<Response<FakeBody>, BoxError> {
    match fake.answer(request).await {
        Ok(mut response) => {
            response.body_mut().linger = LINGER;
            Ok(response)
        }
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            Err(h2::Error::from(h2::Reason::REFUSED_STREAM).into())
        }
        Err(error) => Err(error.into()),
    }
}
