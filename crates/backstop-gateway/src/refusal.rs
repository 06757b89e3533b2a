use std::{borrow::Cow, time::Duration};

use axum::response::{IntoResponse, Response};
use backstop::llm::{Dialect, Problem};
use http::{HeaderValue, StatusCode, header};

/// An error in the gateway's words. It is boxed so that a `Result` stays small.
#[derive(Debug)]
pub(crate) struct Refusal(pub(crate) Box<Problem>);

impl Refusal {
    pub(crate) fn new(
        status: StatusCode,
        code: &'static str,
        message: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self(Box::new(Problem::new(status, code, message)))
    }

    pub(crate) fn not_found(message: &'static str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub(crate) fn retry_after(mut self, wait: Option<Duration>) -> Self {
        self.0.retry_after = wait;
        self
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.0.status
    }

    pub(crate) fn in_dialect(&self, dialect: Dialect) -> Response {
        let mut response = self.0.to_response(dialect).map(Into::into);
        if self.status() == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.in_dialect(Dialect::OpenAi)
    }
}
