//! A provider that costs next to nothing, in memory and on loopback.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4},
    pin::{Pin, pin},
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
    thread,
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpSocket},
    time::{Sleep, sleep},
};

pub(crate) const ANY_PORT: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));

/// A response that is made once, and sent many times.
#[derive(Clone)]
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) is_stream: bool,
    pub(crate) chunks: Arc<[Bytes]>,
    /// It pauses for so long, after every so many chunks.
    pub(crate) pauses: Option<(Duration, usize)>,
}

impl Reply {
    pub(crate) fn json(status: StatusCode, body: impl Into<Bytes>) -> Self {
        Self { status, is_stream: false, chunks: cut(body.into(), 64 << 10), pauses: None }
    }

    pub(crate) fn stream(chunks: Arc<[Bytes]>) -> Self {
        Self { status: StatusCode::OK, is_stream: true, chunks, pauses: None }
    }

    pub(crate) fn len(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum()
    }
}

pub(crate) fn cut(bytes: Bytes, size: usize) -> Arc<[Bytes]> {
    bytes.chunks(size).map(|chunk| bytes.slice_ref(chunk)).collect()
}

/// Reads the request, and answers `/N/...` with the `N`th reply and any other path with the first.
pub(crate) async fn answer<B: Body>(
    replies: Arc<[Reply]>,
    request: Request<B>,
) -> Result<Response<Replying>, Infallible> {
    let index = request.uri().path().split('/').nth(1).and_then(|index| index.parse().ok());
    let reply = match replies.get(index.unwrap_or(0)) {
        Some(reply) if request.method() == Method::POST => reply.clone(),
        _ => Reply::json(StatusCode::OK, r#"{"object":"list","data":[]}"#),
    };
    let mut upload = pin!(request.into_body());
    while upload.frame().await.is_some_and(|frame| frame.is_ok()) {}
    let kind = if reply.is_stream { "text/event-stream" } else { "application/json" };
    let (status, left) = (reply.status, (!reply.is_stream).then(|| reply.len()));
    let mut response = Response::new(Replying { reply, sent: 0, left, pause: None });
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}

pub(crate) struct Replying {
    reply: Reply,
    sent: usize,
    /// The bytes to come, if they are declared.
    left: Option<usize>,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Body for Replying {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(cx));
        }
        let Some(chunk) = self.reply.chunks.get(self.sent).cloned() else {
            return Poll::Ready(None);
        };
        self.sent += 1;
        self.left = self.left.map(|left| left - chunk.len());
        let due = self.reply.pauses.filter(|&(_, every)| self.sent.is_multiple_of(every));
        self.pause = due.map(|(pause, _)| Box::pin(sleep(pause)));
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(|left| SizeHint::with_exact(left as u64)).unwrap_or_default()
    }
}

/// The provider on loopback. It has its own thread, so that its work is never counted.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    replies: Arc<Mutex<Arc<[Reply]>>>,
}

impl Server {
    pub(crate) fn start(address: SocketAddr) -> anyhow::Result<Self> {
        let runtime = crate::runtime();
        let listener = runtime.block_on(async { listen(address) })?;
        let server = Self { address: listener.local_addr()?, replies: Arc::default() };
        let replies = server.replies.clone();
        let serving = async move {
            crate::process::Cores::divide()?.join_load()?;
            loop {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                let replies = replies.clone();
                let service = service_fn(move |request| {
                    answer(replies.lock().expect("no holder panics").clone(), request)
                });
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        };
        thread::spawn(move || {
            let failed: anyhow::Result<()> = runtime.block_on(serving);
            eprintln!("the provider has stopped: {failed:?}");
        });
        Ok(server)
    }

    pub(crate) fn set(&self, replies: Arc<[Reply]>) {
        *self.replies.lock().expect("no holder panics") = replies;
    }
}

pub(crate) fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}
