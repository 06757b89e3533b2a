//! Takes one request through the stack, and shapes what comes back.

use std::sync::Arc;

use axum::response::Response;
use backstop::{
    Ledger,
    counter::CounterGuard,
    llm::{self, Dialect},
    validate::Format,
};
use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode, header};
use http_body::Body;
use http_body_util::Full;
use serde::Deserialize;
use tokio::time::timeout;

use crate::{
    ATTEMPTS, Gateway,
    api::{self, Api},
    gateway::Live,
    intake,
    refusal::Refusal,
    reply::{Events, Whole},
};

/// What a request holds while it is under way.
struct Admitted {
    place: CounterGuard,
    held: CounterGuard,
    body: Bytes,
}

impl Gateway {
    pub(crate) fn relay<B>(
        &self,
        api: Api,
        request: Request<B>,
    ) -> impl Future<Output = Response> + Send + use<B>
    where
        B: Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
    {
        let live = self.live();
        async move {
            let mut response = relay(live, api, request).await;
            if api.inference.is_none() {
                // A browser can open a `GET`, and a provider's HTML must not run on this origin.
                let policy = const { HeaderValue::from_static("sandbox; default-src 'none'") };
                response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
            }
            #[cfg(feature = "metrics")]
            crate::meters::count(api, response.status());
            response
        }
    }
}

async fn relay<B>(live: Arc<Live>, api: Api, request: Request<B>) -> Response
where
    B: Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
{
    let (head, mut upload) = request.into_parts();
    let mut request = Request::from_parts(head, Full::default());
    let dialect = Dialect::of(&request);
    let Admitted { place, held, body } = match admit(&live, &request, &mut upload).await {
        Ok(admitted) => admitted,
        Err(refusal) => {
            intake::discard(upload);
            return refusal.in_dialect(dialect);
        }
    };
    match api::priority(request.headers()) {
        Ok(priority) => priority.into_iter().for_each(|it| _ = request.extensions_mut().insert(it)),
        Err(refusal) => return refusal.in_dialect(dialect),
    }
    *request.uri_mut() = api.uri(request.uri());
    api::screen_request(request.headers_mut(), &live.forward_headers);
    if api.inference.is_some() {
        // The body is checked to be JSON, whatever the caller has called it.
        let json = const { HeaderValue::from_static("application/json") };
        request.headers_mut().insert(header::CONTENT_TYPE, json);
        *request.body_mut() = Full::new(body.clone());
    }

    let mut call = live.client.send(request);
    let result = match live.heartbeat.zip(api.inference) {
        None => call.await,
        Some((interval, api)) => match timeout(interval, &mut call).await {
            Ok(result) => result,
            Err(_) if asks_for_stream(api, &body) => {
                return early_stream(Events::awaiting(call, held, api, &live, place));
            }
            Err(_) => call.await,
        },
    };
    drop((held, body));
    match result {
        Ok(response) if response.status().is_success() => {
            succeed(&live, response, api.inference, place)
                .unwrap_or_else(|error| live.censor.word(&error).in_dialect(dialect))
        }
        failed => Box::pin(live.censor.respond(failed, dialect)).await,
    }
}

async fn admit<B>(
    live: &Live,
    head: &Request<Full<Bytes>>,
    upload: &mut B,
) -> Result<Admitted, Refusal>
where
    B: Body<Data = Bytes> + Unpin,
{
    live.access.admit_client(head.uri(), head.headers())?;
    let coding = head.headers().get(header::CONTENT_ENCODING);
    if coding.is_some_and(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"identity")) {
        let message = "the request's body must not be compressed";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "invalid_request", message));
    }
    let (mut place, mut held) = (live.requests.guard(), live.buffered.guard());
    intake::claim(&mut place, 1, live.limits.max_requests)?;
    let body = intake::read(upload, &mut held, &live.limits).await?;
    Ok(Admitted { place, held, body })
}

fn succeed(
    live: &Live,
    response: http::Response<backstop::Body>,
    api: Option<llm::Api>,
    place: CounterGuard,
) -> Result<Response, backstop::Error> {
    let attempts = match Ledger::of(Ok(&response)) {
        Some(ledger) => ledger.attempts().len().into(),
        None => const { HeaderValue::from_static("1") },
    };
    let (head, body) = response.into_parts();
    // Only a stream that the validator follows comes in whole events, which a comment can go between.
    let is_followed = head.extensions.get::<backstop::Progress>().is_some();
    let api = api.filter(|_| is_followed && Format::of(&head.headers) != Some(Format::Lines));
    let body = match api {
        Some(api) => axum::body::Body::new(Events::flowing(body, api, live, place)),
        None => axum::body::Body::new(Whole::new(body, live, place)?),
    };
    let mut response = api::relayed(head, body);
    response.headers_mut().insert(ATTEMPTS, attempts);
    if api.is_some() {
        mark_as_stream(response.headers_mut());
    }
    Ok(response)
}

fn early_stream(events: Events) -> Response {
    let mut response = Response::new(axum::body::Body::new(events));
    mark_as_stream(response.headers_mut());
    response
}

fn mark_as_stream(headers: &mut http::HeaderMap) {
    let sse = const { HeaderValue::from_static("text/event-stream; charset=utf-8") };
    headers.insert(header::CONTENT_TYPE, sse);
    headers.insert(header::CACHE_CONTROL, const { HeaderValue::from_static("no-cache") });
    // Else nginx holds events back until its buffer is full.
    headers.insert("x-accel-buffering", const { HeaderValue::from_static("no") });
}

/// Read only after a silence, so that a prompt answer never pays for it.
fn asks_for_stream(api: llm::Api, body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Asked {
        stream: bool,
    }
    api != llm::Api::Embeddings
        && serde_json::from_slice(body).is_ok_and(|asked: Asked| asked.stream)
}
