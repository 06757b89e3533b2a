use std::{
    fmt,
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use backstop_core::{BoxError, Class, Deadline, Error, ErrorKind, body::BytesBuilder};
use backstop_health::EndpointHealth;
use backstop_llm::{Inspect, Providers, SpendReport, Steer, TierService};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use tokio::time::{Instant, timeout_at};
use tower::{Service, ServiceExt, util::Either};

use super::{Answer, Chat, ChatStream, ClientBuilder, address::BaseUrls};
use crate::{Body, BoxFuture, Stack, StackHandle};

type Layers = Inspect<Either<TierService<Steer<Stack>>, Steer<Stack>>>;

/// A client for one or more LLM endpoints. It is cheap to clone, and clones share all state.
///
/// As a tower `Service` it is always ready and takes any body of up to 256 MiB. A request for
/// `/v1/X`, on any host, goes to `url/X` of the endpoint that is chosen.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    layers: Layers,
    handle: StackHandle,
    providers: Providers,
    base_urls: BaseUrls,
    deadline: Duration,
}

impl Client {
    /// A builder with the default settings and no endpoints.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    pub(super) fn new(
        layers: Layers,
        handle: StackHandle,
        providers: Providers,
        base_urls: BaseUrls,
        deadline: Duration,
    ) -> Self {
        Self(Arc::new(Shared { layers, handle, providers, base_urls, deadline }))
    }

    /// Asks for a chat completion, in OpenAI's dialect.
    ///
    /// A status other than 2xx is an error here, and [`Error::response`] has the provider's words.
    pub async fn chat(&self, chat: impl Into<Chat>) -> Result<Answer, Error> {
        Answer::read(self.send(chat.into().into_request(false)).await?).await
    }

    /// Like [`chat`](Self::chat), but returns at the first output.
    pub async fn chat_stream(&self, chat: impl Into<Chat>) -> Result<ChatStream, Error> {
        ChatStream::open(self.send(chat.into().into_request(true)).await?).await
    }

    /// Sends any request. A status other than 2xx is `Ok`, with its body intact.
    pub fn send<B>(&self, mut request: Request<B>) -> BoxFuture
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (layers, limit) = (self.0.layers.clone(), self.0.deadline);
        let resolved = self.0.base_urls.resolve(&mut request).map(|()| request);
        Box::pin(async move { layers.oneshot(collect(resolved?, limit).await?).await })
    }

    /// Each endpoint's status and statistics.
    pub fn health(&self) -> Vec<EndpointHealth> {
        self.0.handle.health().endpoints()
    }

    /// What has been used and spent so far.
    pub fn spend(&self) -> SpendReport {
        self.0.providers.spend()
    }

    /// The endpoints' gates, circuits, health and probes.
    pub fn handle(&self) -> &StackHandle {
        &self.0.handle
    }

    /// The endpoints, each with its name.
    pub fn providers(&self) -> &Providers {
        &self.0.providers
    }
}

async fn collect<B>(request: Request<B>, limit: Duration) -> Result<Request<Full<Bytes>>, Error>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    let started = Instant::now();
    let Deadline(end) = Deadline::at_most(&request, started, limit);
    let (mut head, body) = request.into_parts();
    let (mut body, mut read) = (pin!(body), BytesBuilder::default());
    let collected = timeout_at(end, poll_fn(|cx| read.poll_request_body(body.as_mut(), cx)))
        .await
        .map_err(|_| {
            Error::new(ErrorKind::Deadline, Class::CallerError)
                .with_reason("the request's body was slow")
        })??;
    // A slow body shortens the call, and no endpoint is to blame for that.
    if started.elapsed() > limit / 100 {
        head.extensions.insert(Deadline(end));
    }
    Ok(Request::from_parts(head, Full::new(collected)))
}

impl<B> Service<Request<B>> for Client
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> BoxFuture {
        self.send(request)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("endpoints", &self.0.providers).finish_non_exhaustive()
    }
}
