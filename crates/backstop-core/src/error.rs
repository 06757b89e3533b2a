use std::{any::Any, borrow::Cow, error::Error as StdError, fmt, time::Duration};

use bytes::Bytes;
use http::{Response, StatusCode};

use crate::{Class, Ledger, Verdict, evidence::Suspicion, permits::Permits, transport};

/// Any error, boxed.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request did not reach the server: DNS, TCP or TLS failed, or its stream was refused.
    Connect,
    /// The inner service failed, perhaps after the server had the request.
    Transport,
    /// An attempt ran out of time.
    AttemptTimeout,
    /// The whole call ran out of time.
    Deadline,
    /// A body went silent.
    IdleTimeout,
    /// A response came, and was judged a failure.
    Rejected,
    /// A body failed after part of it was handed over.
    BrokenStream,
    /// A large response was dropped, because too many bytes of others are being held.
    NoRoom,
    /// An attempt was dropped because another answered first.
    Cancelled,
    /// Not sent: the request itself is unfit.
    BadRequest,
    /// Not sent: the circuit breaker is open.
    CircuitOpen,
    /// Not sent: the server asked for a pause.
    CoolingDown,
    /// Not sent: it would overrun a rate limit.
    RateLimited,
    /// Not sent: as many calls are under way as the bulkhead allows.
    Overloaded,
    /// Not sent: too many requests are waiting.
    QueueFull,
    /// Not sent: no endpoint may take the request.
    NoEndpoint,
}

impl ErrorKind {
    /// Whether the request was turned away locally.
    pub fn is_refusal(self) -> bool {
        use ErrorKind::*;
        matches!(
            self,
            BadRequest
                | CircuitOpen
                | CoolingDown
                | RateLimited
                | Overloaded
                | QueueFull
                | NoEndpoint
        )
    }

    /// Whether the request was turned away by a rate limit or a stated wait.
    pub fn is_paced(self) -> bool {
        matches!(self, Self::RateLimited | Self::CoolingDown)
    }

    /// Whether a clock ran out.
    pub fn is_timeout(self) -> bool {
        matches!(self, Self::AttemptTimeout | Self::Deadline | Self::IdleTimeout)
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connect => "could not connect",
            Self::Transport => "the call failed",
            Self::AttemptTimeout => "the attempt timed out",
            Self::Deadline => "the deadline passed",
            Self::IdleTimeout => "the body went silent",
            Self::Rejected => "the response is a failure",
            Self::BrokenStream => "the answer broke off",
            Self::NoRoom => "too many bytes of responses are being held",
            Self::Cancelled => "another attempt answered first",
            Self::BadRequest => "the request cannot be sent",
            Self::CircuitOpen => "the circuit is open",
            Self::CoolingDown => "the server asked for a pause",
            Self::RateLimited => "the rate limit is used up",
            Self::Overloaded => "too many calls are under way",
            Self::QueueFull => "too many requests are waiting",
            Self::NoEndpoint => "no endpoint can take the request",
        })
    }
}

/// The error of every Backstop service and body.
///
/// Neither `Display` nor `Debug` shows a URI, a header or a body, since those may hold secrets.
pub struct Error {
    kind: ErrorKind,
    verdict: Verdict,
    // Absent from refusals, so that turning a request away allocates nothing.
    detail: Option<Box<Detail>>,
}

#[derive(Default)]
struct Detail {
    reason: Option<Cow<'static, str>>,
    source: Option<BoxError>,
    response: Option<Response<Bytes>>,
    ledger: Option<Ledger>,
    suspicion: Option<Suspicion>,
    permits: Option<Permits>,
}

impl Error {
    /// An error that the layers will treat as `verdict` says.
    pub fn new(kind: ErrorKind, verdict: impl Into<Verdict>) -> Self {
        Self { kind, verdict: verdict.into(), detail: None }
    }

    /// Turns the caller's request away: nothing is retried and no endpoint is blamed.
    pub fn bad_request(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::BadRequest, Class::CallerError).with_reason(reason)
    }

    /// Judges an inner service's error. Backstop's own errors pass through, boxed or not.
    #[cold]
    pub fn wrap<E: Into<BoxError> + 'static>(error: E) -> Self {
        let mut slot = Some(error);
        let ours =
            (&mut slot as &mut dyn Any).downcast_mut::<Option<Self>>().and_then(Option::take);
        match (ours, slot) {
            (Some(ours), _) => ours,
            (None, Some(foreign)) => {
                foreign.into().downcast().map_or_else(transport::judge, |ours| *ours)
            }
            (None, None) => unreachable!("only our own error is taken from the slot"),
        }
    }

    /// Judges the error of a body whose head was handed over, so that nothing can be resent.
    #[cold]
    pub fn wrap_body<E: Into<BoxError> + 'static>(error: E) -> Self {
        let error = Self::wrap(error);
        match error.kind {
            ErrorKind::Connect | ErrorKind::Transport => {
                Self { kind: ErrorKind::BrokenStream, verdict: Class::BrokenStream.into(), ..error }
            }
            _ => error,
        }
    }

    /// Adds an explanation. It is displayed, so it must hold no secret.
    #[must_use]
    pub fn with_reason(mut self, reason: impl Into<Cow<'static, str>>) -> Self {
        self.detail_mut().reason = Some(reason.into());
        self
    }

    /// Adds the underlying error.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.detail_mut().source = Some(source.into());
        self
    }

    /// Adds the response that was judged a failure.
    #[must_use]
    pub fn with_response(mut self, response: Response<Bytes>) -> Self {
        self.detail_mut().response = Some(response);
        self
    }

    /// Replaces the verdict.
    #[must_use]
    pub fn with_verdict(self, verdict: Verdict) -> Self {
        Self { verdict, ..self }
    }

    /// Adds the log of attempts.
    #[must_use]
    pub fn with_ledger(mut self, ledger: Ledger) -> Self {
        self.detail_mut().ledger = Some(ledger);
        self
    }

    /// Adds the permits of the bulkhead that is refusing the request.
    #[must_use]
    pub fn with_permits(mut self, permits: Permits) -> Self {
        self.detail_mut().permits = Some(permits);
        self
    }

    /// The permits to wait for, if a bulkhead has refused the request.
    pub fn permits(&self) -> Option<&Permits> {
        self.detail.as_ref()?.permits.as_ref()
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What it means for the request and the endpoint.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// How long to wait before asking again, if that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.verdict.wait()
    }

    /// The status of the response that was judged a failure.
    pub fn status(&self) -> Option<StatusCode> {
        self.response().map(Response::status)
    }

    /// The response that was judged a failure. For a stream, its body is the offending event.
    pub fn response(&self) -> Option<&Response<Bytes>> {
        self.detail.as_ref()?.response.as_ref()
    }

    /// The log of attempts, if the error passed through retry or failover.
    pub fn ledger(&self) -> Option<&Ledger> {
        self.detail.as_ref()?.ledger.as_ref()
    }

    pub(crate) fn set_verdict(&mut self, verdict: Verdict) {
        self.verdict = verdict;
    }

    pub(crate) fn suspicion(&mut self) -> &mut Option<Suspicion> {
        &mut self.detail_mut().suspicion
    }

    /// Whether it comes from a call that an inner service made for itself, such as for a token.
    pub fn is_from_other_call(&self) -> bool {
        let chain =
            std::iter::successors(Some(self as &(dyn StdError + 'static)), |&error| error.source());
        let mut ledgers = chain
            .take(transport::MAX_DEPTH)
            .filter_map(|error| error.downcast_ref::<Self>()?.ledger());
        ledgers.any(|ledger| !ledger.is_inside_attempt)
    }

    pub(crate) fn take_ledger(&mut self) -> Option<Ledger> {
        self.detail.as_mut()?.ledger.take()
    }

    fn reason(&self) -> Option<&str> {
        self.detail.as_ref()?.reason.as_deref()
    }

    fn detail_mut(&mut self) -> &mut Detail {
        self.detail.get_or_insert_default()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if let Some(reason) = self.reason() {
            write!(f, ": {reason}")?;
        }
        if let Some(wait) = self.retry_after() {
            write!(f, "; come back in {wait:.1?}")?;
        }
        match self.ledger() {
            Some(ledger) if !ledger.is_empty() => write!(f, " ({ledger})"),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("message", &self.to_string())
            .field("kind", &self.kind)
            .field("class", &self.verdict.class())
            .field("status", &self.status())
            .field("source", &self.source())
            .finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.detail.as_ref()?.source.as_deref()?)
    }
}

impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}
