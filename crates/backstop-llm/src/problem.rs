//! Words a failure as a provider would, for a server that relays calls.

use std::{borrow::Cow, time::Duration};

use backstop_core::{Class, Error, ErrorKind, Verdict};
use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use serde_json::{Map, Value};

use crate::{Api, Dialect, dialect::ErrorText, errors::ProviderError};

/// A failure, ready to be sent to a caller in the shape that its SDK raises.
///
/// ```
/// use backstop_llm::{Dialect, Problem};
///
/// let problem = Problem::from_error(&backstop_core::Error::bad_request("its body is empty"));
/// assert_eq!(problem.to_response(Dialect::Anthropic).status(), 400);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The status to answer with.
    pub status: StatusCode,
    /// A short name for programs.
    pub code: Cow<'static, str>,
    /// A sentence for people.
    pub message: Cow<'static, str>,
    /// When to come back.
    pub retry_after: Option<Duration>,
    /// The provider's own error, as a JSON object. Its fields outrank the others in what is sent.
    pub original: Option<String>,
}

impl Problem {
    /// A problem of the server's own.
    pub fn new(
        status: StatusCode,
        code: impl Into<Cow<'static, str>>,
        message: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            status,
            code: code.into(),
            message: message.into(),
            retry_after: None,
            original: None,
        }
    }

    /// What to tell the caller of a stack's or a body's error.
    ///
    /// A provider's own error is passed on, unless it is about the endpoint's account or limits.
    pub fn from_error(error: &Error) -> Self {
        // With endpoints that were passed over, it is not the request that is at fault.
        let are_shut = error.ledger().is_some_and(|ledger| !ledger.skipped().is_empty());
        let (status, code) = match (error.kind(), error.verdict().class()) {
            (ErrorKind::Rejected, Class::Unusable) => return Self::unusable(),
            (ErrorKind::NoEndpoint, Class::CallerError | Class::Unsuitable) if !are_shut => {
                (StatusCode::BAD_REQUEST, "no_suitable_endpoint")
            }
            (kind, _) if kind.is_timeout() => (StatusCode::GATEWAY_TIMEOUT, "timeout"),
            (ErrorKind::Overloaded | ErrorKind::QueueFull | ErrorKind::NoRoom, _) => {
                (StatusCode::SERVICE_UNAVAILABLE, "overloaded")
            }
            (ErrorKind::CircuitOpen | ErrorKind::NoEndpoint, _) => {
                (StatusCode::SERVICE_UNAVAILABLE, "no_endpoint_available")
            }
            (_, Class::Throttled) => (StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded"),
            // An answer of the wrong kind is no fault of the request's.
            (_, Class::Unsuitable) if error.response().is_some_and(reports_no_error) => {
                (StatusCode::BAD_GATEWAY, "invalid_answer")
            }
            (_, Class::CallerError | Class::Unsuitable) => {
                (StatusCode::BAD_REQUEST, "invalid_request")
            }
            (_, Class::BrokenStream) => (StatusCode::BAD_GATEWAY, "broken_stream"),
            (_, Class::Invalid) => (StatusCode::BAD_GATEWAY, "invalid_answer"),
            _ => (StatusCode::BAD_GATEWAY, "upstream_error"),
        };
        let mut problem =
            Self { retry_after: error.retry_after(), ..Self::new(status, code, error.to_string()) };
        if let Some(response) = error.response().filter(|_| !error.verdict().is_about_account()) {
            problem.quote(ProviderError::find(response.body()));
        }
        problem
    }

    /// What to send in place of a provider's response that is about the endpoint's key, credit or
    /// model, and so is not for the caller's eyes. Any other response can be passed on.
    pub fn in_place_of<B>(response: &Response<B>) -> Option<Self> {
        (Verdict::of(Ok(response)).class() == Class::Unusable).then(Self::unusable)
    }

    fn unusable() -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "upstream_unusable", "the provider turned the call away")
    }

    fn quote(&mut self, reported: ProviderError<'_>) {
        let Some(original) = reported.original else { return };
        let status = reported.implied_status().and_then(|code| StatusCode::from_u16(code).ok());
        let is_limit = [Some(self.status), status].contains(&Some(StatusCode::TOO_MANY_REQUESTS));
        if self.status == StatusCode::BAD_REQUEST || is_limit {
            self.status = status.filter(StatusCode::is_client_error).unwrap_or(self.status);
        }
        if let Some(code) = reported.codes.first() {
            self.code = code.to_string().into();
        }
        // Providers name the account when they tell of its limits.
        if is_limit {
            return;
        }
        if !reported.message.is_empty() {
            self.message = reported.message.into_owned().into();
        }
        self.original =
            original.is_object().then(|| String::from_utf8_lossy(original.as_bytes()).into());
    }

    /// The whole response, with `Retry-After` if a wait is known.
    pub fn to_response(&self, dialect: Dialect) -> Response<Bytes> {
        let mut response = Response::new(self.to_json(dialect).to_string().into());
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(wait) = self.retry_after {
            headers.insert(
                header::RETRY_AFTER,
                wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into()).into(),
            );
        }
        response
    }

    /// The event that ends a broken stream, so that the official SDKs raise an error.
    pub fn to_event(&self, api: Api) -> Bytes {
        let dialect = Dialect::paths()
            .find(|(_, path)| path.2 == Some(api))
            .map(|(dialect, _)| dialect)
            .unwrap_or_default();
        dialect.protocol().error_event(api, self.text(), self.to_json(dialect)).into()
    }

    fn text(&self) -> ErrorText<'_> {
        ErrorText { status: self.status.as_u16(), code: &self.code, message: &self.message }
    }

    fn to_json(&self, dialect: Dialect) -> Value {
        let mut json = dialect.protocol().error_body(self.text());
        if let Some(Value::Object(error)) = json.get_mut("error") {
            error.extend(self.original_fields());
        }
        json
    }

    fn original_fields(&self) -> Map<String, Value> {
        let original = self.original.as_deref().and_then(|json| serde_json::from_str(json).ok());
        let mut fields: Map<_, _> = original.unwrap_or_default();
        // A flat error is also its own event, or body, and says so.
        fields
            .retain(|key, value| key != "sequence_number" && !value.is_null() && value != "error");
        fields
    }
}

fn reports_no_error(response: &Response<Bytes>) -> bool {
    let reported = ProviderError::find(response.body());
    response.status().is_success()
        && reported.message.is_empty()
        && reported.implied_status().is_none()
}
