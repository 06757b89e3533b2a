use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use backstop_core::{Affinity, BoxError, Class, Error, RequestContext, Verdict, service::Call};
use http::{HeaderMap, Request, Response, Uri, header};
use http_body::Body;
use iri_string::types::{IriAbsoluteStr, IriRelativeStr};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;
use tracing::{Span, field::Empty};

use crate::{Endpoint, address::Aliases, credentials::CredentialNames, target::Target};

/// Addresses requests to one [`Endpoint`]: its URL and credentials, and none that came in.
///
/// Where the endpoint supplied the credential, this also makes a refusal of it the endpoint's
/// fault. So a validator belongs inside this layer, and a breaker outside.
#[derive(Clone, Debug)]
#[must_use = "without it, requests do not get the endpoint's URL or credentials"]
pub struct RewriteLayer {
    addressee: Option<Arc<Addressee>>,
    passes_gate_on: bool,
}

#[derive(Debug)]
struct Addressee {
    target: Target,
    aliases: Arc<Aliases>,
    credentials: Arc<CredentialNames>,
}

impl RewriteLayer {
    /// For an endpoint with no layers outside this one, so that those inside steer the failover.
    pub(crate) fn passing_gate_on(self) -> Self {
        Self { passes_gate_on: true, ..self }
    }

    /// A layer for each of the endpoints of one failover.
    pub(crate) fn for_each<'a>(
        endpoints: &'a [Endpoint],
        aliases: &'a Arc<Aliases>,
        credentials: &'a Arc<CredentialNames>,
    ) -> impl Iterator<Item = (&'a Endpoint, Self)> {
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
            let addressee = target.map(|target| Addressee {
                target,
                aliases: aliases.clone(),
                credentials: credentials.clone(),
            });
            (endpoint, Self { addressee: addressee.map(Arc::new), passes_gate_on: false })
        })
    }
}

impl<S> Layer<S> for RewriteLayer {
    type Service = Rewrite<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Rewrite { inner, addressee: self.addressee.clone(), passes_gate_on: self.passes_gate_on }
    }
}

/// The service that [`RewriteLayer`] makes.
#[derive(Clone, Debug)]
pub struct Rewrite<S> {
    inner: S,
    addressee: Option<Arc<Addressee>>,
    passes_gate_on: bool,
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
        request.headers_mut().remove(Affinity::HEADER);
        // The layers outside have the endpoint's gate, and two breakers must not write to one.
        if !self.passes_gate_on
            && let Some(placement) = request
                .extensions_mut()
                .get_mut()
                .and_then(|context: &mut RequestContext| context.placement.as_mut())
        {
            placement.gate = None;
        }
        let Some(Addressee { target, aliases, credentials }) = self.addressee.as_deref() else {
            return RewriteFuture {
                call: Call::Made { future: self.inner.call(request) },
                owns_credential: false,
                sent: None,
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
        let asked = request.uri().clone();
        let owns_credential = target.owns_credential(&asked);
        let addressed = target.address(&mut request, aliases, credentials);
        let sent = (!is_transparent(target, &asked, request.uri())).then(|| request.uri().clone());
        let call = match addressed {
            Ok(()) => Call::Made { future: self.inner.call(request) },
            Err(error) => Call::refused(error),
        };
        RewriteFuture { call, owns_credential, sent, span }
    }
}

pin_project! {
    /// The future of [`Rewrite`].
    pub struct RewriteFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        call: Call<S, Request<B>>,
        owns_credential: bool,
        sent: Option<Uri>,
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
        if *this.owns_credential {
            Verdict::revise(&mut result, Verdict::claimed);
        }
        if let (Ok(response), Some(sent)) = (&mut result, &this.sent) {
            resolve_location(response.headers_mut(), sent);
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

impl<S: Service<Request<B>>, B> fmt::Debug for RewriteFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RewriteFuture").finish_non_exhaustive()
    }
}

/// Whether a relative URL means the same from `asked` as it does from `sent`.
fn is_transparent(target: &Target, asked: &Uri, sent: &Uri) -> bool {
    target.base.path() == "/" && target.strip_prefix.is_empty() && asked.path() == sent.path()
}

/// A relative `Location` starts from the endpoint's URL, which the caller never saw.
fn resolve_location(headers: &mut HeaderMap, sent: &Uri) -> Option<()> {
    let location = headers.get_mut(header::LOCATION)?;
    let reference = IriRelativeStr::new(str::from_utf8(location.as_bytes()).ok()?).ok()?;
    // The query is left out, since it may hold the endpoint's key.
    let base = format!("{}://{}{}", sent.scheme()?, sent.authority()?, sent.path());
    let resolved = reference.resolve_against(IriAbsoluteStr::new(&base).ok()?).to_string();
    *location = resolved.try_into().ok()?;
    Some(())
}
