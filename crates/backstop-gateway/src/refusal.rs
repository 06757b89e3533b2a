//! The gateway's own errors, and which of a provider's it answers in place of.

use std::{borrow::Cow, time::Duration};

use axum::response::{IntoResponse, Response};
use backstop::{
    Attempt, Class, Error, Ledger, Stop, Verdict,
    llm::{Dialect, Problem},
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

/// The response header that tells how many calls were made to providers.
pub const ATTEMPTS: HeaderName = HeaderName::from_static("backstop-attempts");
const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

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

    /// No caller's key goes upstream, so a complaint about an account is always about ours.
    pub(crate) fn of_error(error: &Error) -> Self {
        match error.verdict().is_about_account() && error.response().is_some() {
            true => Self::turned_away(),
            false => Self(Box::new(Problem::from_error(error))),
        }
    }

    /// What to send in place of a provider's failure whose words may name the account or its key.
    pub(crate) fn in_place_of<B>(response: &http::Response<B>) -> Option<Self> {
        let overall = Verdict::of(Ok(response));
        // After a failover the response's verdict is for the whole request; its own is in the log.
        let attempts = Ledger::of(Ok(response)).map(Ledger::attempts).unwrap_or_default();
        let own = attempts.iter().rfind(|attempt| {
            attempt.endpoint() == backstop::served_by(response)
                && attempt.status() == Some(response.status())
        });
        let own = own.map_or(overall, Attempt::verdict);
        let pause =
            |message| Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", message);
        let refusal = match (response.status().as_u16(), own.class()) {
            _ if own.is_about_account() => Self::turned_away(),
            (_, Class::Throttled) => pause("the provider's rate limit is used up"),
            (429, Class::Unsuitable) => {
                pause("the request is larger than the provider's rate limit")
            }
            (_, Class::Unusable) | (300..=399 | 401 | 402 | 407, _) => Self::turned_away(),
            (403, class) if class != Class::CallerError => Self::turned_away(),
            _ => return None,
        };
        Some(refusal.retry_after(overall.wait()))
    }

    fn turned_away() -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "upstream_unusable", "the provider turned the call away")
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

/// What the stack has done for a request that failed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Effort {
    attempts: usize,
    is_spent: bool,
    wait: Option<Duration>,
}

impl Effort {
    pub(crate) fn of<B>(result: Result<&http::Response<B>, &Error>) -> Self {
        let (ledger, verdict) = (Ledger::of(result), Verdict::of(result));
        let was_sent = !result.is_err_and(|error| error.kind().is_refusal());
        let attempts = ledger.map_or(0, |ledger| ledger.attempts().len()).max(was_sent.into());
        // An SDK may well come back after a wait that was too long to hold the request for.
        let is_put_off =
            ledger.and_then(Ledger::stop) == Some(Stop::WaitTooLong) && verdict.wait().is_some();
        Self { attempts, is_spent: attempts > 0 && !is_put_off, wait: verdict.wait() }
    }

    pub(crate) fn sign(self, headers: &mut HeaderMap) {
        headers.insert(ATTEMPTS, self.attempts.into());
        if self.is_spent {
            headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        if let Some(wait) = self.wait {
            // The provider's own may be stale by now, or be in a form that SDKs do not read.
            let millis = u64::try_from(wait.as_micros().div_ceil(1000)).unwrap_or(u64::MAX);
            headers.insert(header::RETRY_AFTER, millis.div_ceil(1000).into());
            headers.insert("retry-after-ms", millis.into());
        }
    }
}
