use std::{
    collections::HashSet,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use backstop_core::{BoxError, Class, Error, Verdict, kit::Call};
use http::{HeaderName, Request, Response, StatusCode};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;
use tracing::{Span, field::Empty};

use crate::{Endpoint, target::Target};

/// Addresses requests to one [`Endpoint`]: its URL and credentials, and none that came in.
///
/// Where the endpoint supplied the credential, this also makes a refusal of it the endpoint's
/// fault. So a validator belongs inside this layer, and a breaker outside.
#[derive(Clone, Debug)]
#[must_use = "without it, requests do not get the endpoint's URL or credentials"]
pub struct RewriteLayer {
    addressee: Option<Arc<Addressee>>,
}

#[derive(Debug)]
struct Addressee {
    target: Target,
    /// The headers that any of the endpoints takes a credential in.
    secrets: Arc<HashSet<HeaderName>>,
}

impl RewriteLayer {
    /// A layer for each of the endpoints of one failover.
    pub(crate) fn for_each(endpoints: &[Endpoint]) -> impl Iterator<Item = (&Endpoint, Self)> {
        let secrets = endpoints.iter().filter_map(Endpoint::target).flat_map(Target::own_secrets);
        let secrets = Arc::new(secrets.cloned().collect::<HashSet<_>>());
        endpoints.iter().map(move |endpoint| {
            let target = endpoint.target().cloned();
            match &target {
                Some(target) if target.has_credential => {
                    endpoint.gate().hide_caller_credentials(None)
                }
                Some(target) if !target.forwards_credentials => {
                    endpoint.gate().hide_caller_credentials(Some(target.base.clone()))
                }
                _ => {}
            }
            let addressee = target.map(|target| Addressee { target, secrets: secrets.clone() });
            (endpoint, Self { addressee: addressee.map(Arc::new) })
        })
    }
}

impl<S> Layer<S> for RewriteLayer {
    type Service = Rewrite<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Rewrite { inner, addressee: self.addressee.clone() }
    }
}

/// The service that [`RewriteLayer`] makes.
#[derive(Clone, Debug)]
pub struct Rewrite<S> {
    inner: S,
    addressee: Option<Arc<Addressee>>,
}

impl<S, B, ResBody> Service<Request<B>> for Rewrite<S>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
    B: Body,
{
    type Response = Response<ResBody>;
    type Error = Error;
    type Future = RewriteFuture<S, B>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let Some(Addressee { target, secrets }) = self.addressee.as_deref() else {
            return RewriteFuture {
                call: Call::Made { future: self.inner.call(request) },
                owns_credential: false,
                span: Span::none(),
            };
        };
        let span = tracing::debug_span!(
            "attempt",
            otel.kind = "client",
            otel.name = request.method().as_str(),
            otel.status_code = Empty,
            http.request.method = request.method().as_str(),
            server.address = target.base.host(),
            server.port = target.port(),
            http.response.status_code = Empty,
            error.type = Empty,
        );
        let owns_credential = target.owns_credential(request.uri());
        let call = match target.address(&mut request, secrets) {
            Ok(()) => Call::Made { future: self.inner.call(request) },
            Err(error) => Call::refused(error),
        };
        RewriteFuture { call, owns_credential, span }
    }
}

pin_project! {
    /// The future of [`Rewrite`].
    #[derive(Debug)]
    pub struct RewriteFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        call: Call<S, Request<B>>,
        owns_credential: bool,
        span: Span,
    }
}

impl<S, B, ResBody> Future for RewriteFuture<S, B>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static>,
{
    type Output = Result<Response<ResBody>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let _entered = this.span.enter();
        let mut result = ready!(this.call.poll(cx));
        if *this.owns_credential && Verdict::of(result.as_ref()).class() == Class::CallerError {
            result = claim_refusal(result);
        }
        if !this.span.is_disabled() {
            let status =
                result.as_ref().map_or_else(Error::status, |response| Some(response.status()));
            let class =
                Some(Verdict::of(result.as_ref()).class()).filter(|&class| class != Class::Success);
            this.span.record("http.response.status_code", status.map(|status| status.as_u16()));
            this.span.record("error.type", class.map(Class::as_str));
            this.span.record("otel.status_code", class.map(|_| "error"));
        }
        Poll::Ready(result)
    }
}

/// A bare 403 may be about one resource, so unlike a 401 it does not park the endpoint.
fn claim_refusal<B>(result: Result<Response<B>, Error>) -> Result<Response<B>, Error> {
    let verdict = Verdict::of(result.as_ref());
    let is_bare_403 = |response: &Response<B>| {
        response.status() == StatusCode::FORBIDDEN
            && response.extensions().get::<Verdict>().is_none()
    };
    match result {
        Ok(mut response) if verdict.is_about_account() || is_bare_403(&response) => {
            response.extensions_mut().insert(verdict.with_class(Class::Unusable));
            Ok(response)
        }
        Err(error) if verdict.is_about_account() => {
            Err(error.with_verdict(verdict.with_class(Class::Unusable)))
        }
        result => result,
    }
}
