//! Request bodies that are streams.

use std::{
    convert::Infallible,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    routing::{get, put},
};
use backstop::{
    Class, Endpoint, Error, ErrorKind, Ledger, Stack, StackBuilder, Stop, counter::SharedCounter,
    served_by,
};
use backstop_test::{Fake, Hosts, Reply};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{
    net::TcpListener,
    time::{Instant, sleep},
};
use tower::service_fn;

const MIB: usize = 1 << 20;
const SECOND: Duration = Duration::from_secs(1);

fn pair<B: Send + 'static>(urls: [&str; 2]) -> StackBuilder<B> {
    Stack::builder().endpoint(Endpoint::new("a", urls[0])).endpoint(Endpoint::new("b", urls[1]))
}

fn upload<B>(body: B) -> Request<B> {
    Request::put("/").body(body).unwrap()
}

/// One small chunk after each of these pauses, in seconds.
fn paced(pauses: impl IntoIterator<Item = u32>) -> Body {
    Body::from_stream(stream::iter(Vec::from_iter(pauses)).then(async |pause| {
        sleep(pause * SECOND).await;
        Ok::<_, Infallible>("chunk")
    }))
}

/// Answers with the length of the request's body, which it reads and drops.
async fn count(mut body: Body) -> Result<String, StatusCode> {
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        length += frame.map_err(|_| StatusCode::BAD_REQUEST)?.data_ref().map_or(0, Bytes::len);
    }
    Ok(length.to_string())
}

async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    url
}

async fn text(response: Response<backstop::Body>) -> Bytes {
    response.into_body().collect().await.unwrap().to_bytes()
}

#[tokio::test]
async fn a_chunked_upload_of_300_mib_holds_no_more_than_the_cap() {
    let url = serve(Router::new().route("/", put(count))).await;
    let stack = pair([&url, &url]).deadline(600 * SECOND);
    let stack = stack.build(Client::builder(TokioExecutor::new()).build_http()).unwrap();

    let (alive, peak) = (SharedCounter::default(), Arc::new(AtomicUsize::new(0)));
    let chunks = stream::iter(0..300).map({
        let (alive, peak) = (alive.clone(), peak.clone());
        move |_| {
            let mut guard = alive.guard();
            peak.fetch_max(guard.add(MIB), SeqCst);
            Ok::<_, Infallible>(guard.hand_to(vec![0; MIB].into()))
        }
    });
    let response = stack.send(upload(Body::from_stream(chunks))).await.unwrap();
    assert_eq!(text(response).await, (300 * MIB).to_string());
    assert!(peak.load(SeqCst) <= 36 * MIB, "{peak:?}");
}

#[tokio::test]
async fn an_upload_that_fails_halfway_goes_whole_to_the_backup() {
    let quits = put(async |mut body: Body| {
        body.frame().await;
        StatusCode::SERVICE_UNAVAILABLE
    });
    let (a, b) = (
        serve(Router::new().route("/", quits)).await,
        serve(Router::new().route("/", put(count))).await,
    );
    let stack = pair([&a, &b]).build(Client::builder(TokioExecutor::new()).build_http()).unwrap();
    let chunks = stream::iter(0..2000).then(async |_| {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(vec![0; 1000])
    });
    let response = stack.send(upload(Body::from_stream(chunks))).await.unwrap();
    assert_eq!(served_by(&response), Some("b"));
    assert_eq!(text(response).await, "2000000");
}

#[tokio::test]
async fn a_body_that_fails_is_the_callers_error() {
    let url = serve(Router::new().route("/", put(count))).await;
    let stack =
        pair([&url, &url]).build(Client::builder(TokioExecutor::new()).build_http()).unwrap();
    let chunks = stream::iter([Ok("chunk"), Err(io::Error::other("gone"))]);
    let error = stack.send(upload(Body::from_stream(chunks))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadRequest);
    assert!(stack.handle().health().endpoints().iter().all(|health| health.errors == 0));
}

#[tokio::test(start_paused = true)]
async fn a_steady_upload_outlasts_the_attempt_timeout() {
    let (a, b) = (Fake::new("a"), Fake::new("b"));
    let stack =
        pair(["http://a", "http://b"]).deadline(600 * SECOND).build(Hosts::new([&a, &b])).unwrap();
    assert_eq!(served_by(&stack.send(upload(paced([9; 20]))).await.unwrap()), Some("a"));
    assert_eq!((a.last_call().unwrap().body.len(), b.count()), (100, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_laid_at_whichever_side_is_not_moving() {
    for (reply, pauses, class) in
        [(Reply::hang(), [4, 4], Class::Transient), (Reply::ok(), [8, 15], Class::Unsuitable)]
    {
        let (a, b) = (Fake::new("a").always(reply), Fake::new("b"));
        let stack = pair(["http://a", "http://b"]).build(Hosts::new([&a, &b])).unwrap();
        let response = stack.send(upload(paced(pauses))).await.unwrap();
        let first = &Ledger::of(Ok(&response)).unwrap().attempts()[0];
        assert_eq!((first.elapsed(), first.verdict().class()), (18 * SECOND, class));
        assert_eq!(b.last_call().unwrap().body, "chunkchunk");
    }
}

/// A stream of a type that can hold no other stream, and so cannot be recorded.
struct Opaque(Body);

impl From<Bytes> for Opaque {
    fn from(bytes: Bytes) -> Self {
        Self(bytes.into())
    }
}

impl http_body::Body for Opaque {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: std::pin::Pin<&mut Self>,
        cx: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Option<Result<http_body::Frame<Bytes>, axum::Error>>> {
        std::pin::Pin::new(&mut self.0).poll_frame(cx)
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_cannot_be_recorded_is_sent_once_as_it_comes() {
    let start = Instant::now();
    let server = service_fn(move |request: Request<Opaque>| async move {
        assert_eq!(start.elapsed(), Duration::ZERO);
        request.collect().await.unwrap();
        Ok::<_, Error>(Response::builder().status(503).body(Empty::<Bytes>::new()).unwrap())
    });
    let stack = pair(["http://a", "http://b"]).build(server).unwrap();
    let response = stack.send(upload(Opaque(paced([5; 4])))).await.unwrap();
    assert_eq!(Ledger::of(Ok(&response)).unwrap().stop(), Some(Stop::BodyNotKept));
}

#[tokio::test]
async fn a_get_keeps_a_body_of_unknown_length() {
    let url = serve(Router::new().route("/", get(count))).await;
    let stack =
        pair([&url, &url]).build(Client::builder(TokioExecutor::new()).build_http()).unwrap();
    let response = stack.send(Request::get("/").body(paced([0, 0])).unwrap()).await.unwrap();
    assert_eq!(text(response).await, "10");
}
