//! The request, the service behind every contender, and the loop that joins them.

use std::{
    convert::Infallible,
    fmt::Debug,
    hint::black_box,
    mem,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use tower::{Service, ServiceExt};

pub(crate) type Call = Request<Full<Bytes>>;
pub(crate) type Answer = Response<Full<Bytes>>;

pub(crate) const PROMPT: &[u8] = &[b'x'; 1024];
pub(crate) const ANSWER: &[u8] =
    br#"{"id":"1","choices":[{"message":{"content":"Hello there."},"finish_reason":"stop"}]}"#;

/// A POST with six headers.
pub(crate) fn request<B>(body: B) -> Request<B> {
    Request::post("https://a.example/v1/chat/completions")
        .header(header::ACCEPT, "application/json")
        .header(header::AUTHORIZATION, "Bearer sk-0123456789abcdef0123456789abcdef")
        .header(header::CONTENT_LENGTH, PROMPT.len())
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::USER_AGENT, "backstop-bench/0.1")
        .header("x-request-id", "7c9e6679-7425-40de-944b-e07fc1f90ae7")
        .body(body)
        .expect("the request is valid")
}

/// A service that is pending once, then answers.
#[derive(Clone, Copy)]
pub(crate) struct Upstream;

impl Service<Call> for Upstream {
    type Response = Answer;
    type Error = Infallible;
    type Future = PendingOnce<Full<Bytes>, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Call) -> Self::Future {
        PendingOnce::new(request, Full::new(Bytes::from_static(ANSWER)))
    }
}

pub(crate) struct PendingOnce<B, E> {
    body: Option<Result<B, E>>,
    polled: bool,
}

impl<B, E> PendingOnce<B, E> {
    pub(crate) fn new(request: Request<B>, body: B) -> Self {
        drop(black_box(request));
        Self { body: Some(Ok(body)), polled: false }
    }
}

impl<B: Unpin, E: Unpin> Future for PendingOnce<B, E> {
    type Output = Result<Response<B>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if !mem::replace(&mut self.polled, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut response = Response::new(self.body.take().expect("polled after completion")?);
        let json = HeaderValue::from_static("application/json");
        response.headers_mut().insert(header::CONTENT_TYPE, json);
        // Otherwise the compiler would know the status, and drop each layer's failure path.
        Poll::Ready(Ok(black_box(response)))
    }
}

/// Makes a task that sends so many requests, one after another.
pub(crate) type Batch = Arc<dyn Fn(u32) -> BoxFuture<'static, ()> + Send + Sync>;

/// Sends the usual request through `service`.
pub(crate) fn batch<S, B>(service: S) -> Batch
where
    S: Service<Call, Response = Response<B>, Error: Debug, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: Body<Error: Debug> + Send,
{
    batch_of(service, || {
        // Each batch has a request of its own, so that threads share nothing but the service.
        let template = request(Full::new(Bytes::copy_from_slice(PROMPT)));
        move || template.clone()
    })
}

/// Sends requests from `source()` through `service`, and reads each answer to its end.
pub(crate) fn batch_of<S, R, B, N>(
    service: S,
    source: impl Fn() -> N + Send + Sync + 'static,
) -> Batch
where
    S: Service<R, Response = Response<B>, Error: Debug, Future: Send>,
    S: Clone + Send + Sync + 'static,
    R: Send,
    B: Body<Error: Debug> + Send,
    N: Fn() -> R + Send + 'static,
{
    Arc::new(move |calls| {
        let (mut service, next) = (service.clone(), source());
        Box::pin(async move {
            for _ in 0..calls {
                service.ready().await.expect("the service is ready");
                let response = service.call(black_box(next())).await.expect("the call succeeds");
                assert_eq!(response.status(), StatusCode::OK);
                let mut body = pin!(black_box(response).into_body());
                let mut length = 0;
                while let Some(frame) = body.frame().await {
                    let frame = frame.expect("the body is whole");
                    length += frame.data_ref().map_or(0, bytes::Buf::remaining);
                }
                assert_eq!(length, ANSWER.len());
            }
        })
    })
}
