//! What crosses the gateway: which paths, and which headers each way.

use axum::body::Body;
use backstop::{Priority, credentials, headers, llm};
use http::{HeaderMap, HeaderName, Method, Response, StatusCode, Uri, response::Parts};

use crate::refusal::Refusal;

/// An API that is forwarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Api {
    pub(crate) path: &'static str,
    /// `None` for the list of models, which is the only `GET`.
    pub(crate) inference: Option<llm::Api>,
}

impl Api {
    pub(crate) const ALL: [Self; 5] = [
        Self { path: "/v1/chat/completions", inference: Some(llm::Api::Chat) },
        Self { path: "/v1/responses", inference: Some(llm::Api::Responses) },
        Self { path: "/v1/messages", inference: Some(llm::Api::Messages) },
        Self { path: "/v1/embeddings", inference: Some(llm::Api::Embeddings) },
        Self { path: "/v1/models", inference: None },
    ];

    pub(crate) fn of(method: &Method, path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|api| api.path == path && api.method() == method)
    }

    pub(crate) fn method(self) -> Method {
        if self.inference.is_some() { Method::POST } else { Method::GET }
    }

    /// The URI for the stack: this path, and the caller's query without any key in it.
    pub(crate) fn uri(self, asked: &Uri) -> Uri {
        let with_query = asked.query().and_then(|query| {
            let kept: Vec<_> = query
                .split('&')
                .filter(|pair| !credentials::is_credential_parameter(pair))
                .collect();
            (!kept.is_empty()).then(|| format!("{}?{}", self.path, kept.join("&")).parse().ok())?
        });
        with_query.unwrap_or_else(|| Uri::from_static(self.path))
    }
}

/// The priority that the caller has asked for, if any.
pub(crate) fn priority(headers: &HeaderMap) -> Result<Option<Priority>, Refusal> {
    let Some(value) = headers.get("backstop-priority") else { return Ok(None) };
    let names = [("low", Priority::Low), ("normal", Priority::Normal), ("high", Priority::High)];
    let found =
        names.into_iter().find(|(name, _)| value.as_bytes().eq_ignore_ascii_case(name.as_bytes()));
    found.map(|(_, priority)| Some(priority)).ok_or_else(|| {
        let message = "`backstop-priority` must be low, normal or high";
        Refusal::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    })
}

/// Only known headers go upstream, since a credential of the caller's can have any name.
pub(crate) fn screen_request(headers: &mut HeaderMap, also: &[HeaderName]) {
    headers::remove_headers(headers, |name, _| {
        let is_known = matches!(
            name.as_str(),
            "accept"
                | "anthropic-beta"
                | "anthropic-user-profile-id"
                | "anthropic-version"
                | "backstop-affinity"
                | "backstop-tier"
                | "content-type"
                | "idempotency-key"
                | "openai-beta"
                | "traceparent"
                | "tracestate"
                | "user-agent"
                | "x-client-request-id"
                | "x-request-id"
        );
        !is_known && !also.contains(name)
    });
}

/// Only known headers come back, since others may name the account or tell of its limits.
/// The provider's version and extensions, which hyper would act on, are left behind too.
pub(crate) fn relayed(mut head: Parts, body: Body) -> Response<Body> {
    headers::remove_headers(&mut head.headers, |name, _| {
        !matches!(
            name.as_str(),
            "backstop-endpoint"
                | "backstop-tier"
                | "cache-control"
                | "content-encoding"
                | "content-type"
                | "date"
                | "openai-processing-ms"
                | "request-id"
                | "retry-after"
                | "retry-after-ms"
                | "x-request-id"
        )
    });
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    response
}
