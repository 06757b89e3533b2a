use std::{fmt, sync::Arc, time::Duration};

use http::{Response, StatusCode};
use tokio::time::Instant;

use crate::{
    Class, Error, ErrorKind, Verdict,
    evidence::{FailureKind, Suspicion},
    time::after,
};

/// Whether to send a request again: the verdict to resend it by, or why not.
pub type Outlook = Result<Verdict, Stop>;

/// The log of one request's attempts.
///
/// It is made at the request's first failure, travels with each resend, and comes back with the
/// final response or error. A request that succeeds at once has none.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub(crate) attempts: Arc<Vec<Attempt>>,
    pub(crate) skipped: Vec<Attempt>,
    /// What the layer that last held it says of sending the request again.
    pub(crate) outlook: Option<Outlook>,
    /// Where failover is sending the request that carries this ledger.
    pub(crate) destination: Option<Arc<str>>,
    /// Whether the request was itself an attempt of an outer stack.
    pub(crate) is_inside_attempt: bool,
}

/// Why a failed request was not sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// Another attempt would fail in the same way.
    NotRetryable,
    /// The cap on attempts was reached.
    AttemptsSpent,
    /// The shared [`Budget`](crate::Budget) is empty.
    BudgetSpent,
    /// The request may have had an effect, and is not marked [`Replayable`](crate::Replayable).
    NotReplayable,
    /// The body was not kept, since it is over the cap or of a type that cannot be recorded.
    BodyNotKept,
    /// The request fails wherever it goes, while others are served.
    FailsEverywhere,
    /// The wait would outlast the deadline or `max_wait`.
    WaitTooLong,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotRetryable => "another attempt would not help",
            Self::AttemptsSpent => "no attempts are left",
            Self::BudgetSpent => "the retry budget is spent",
            Self::NotReplayable => {
                "not resent, since it may have had an effect; \
                 if it is harmless, mark it `Replayable` or set `replayable(true)`"
            }
            Self::BodyNotKept => {
                "not replayable, since its body is over `max_resend_body`, or is a stream that is no `RequestBody`"
            }
            Self::FailsEverywhere => "it fails each time, while other requests are served",
            Self::WaitTooLong => "the wait would be too long",
        })
    }
}

impl Ledger {
    /// The ledger that came with a result.
    pub fn of<'a, B>(result: Result<&'a Response<B>, &'a Error>) -> Option<&'a Self> {
        result.map_or_else(Error::ledger, |response| response.extensions().get())
    }

    /// The calls that were made, in the order in which they ended.
    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    /// The endpoints that were passed over at the end, and why. These cost no attempt.
    pub fn skipped(&self) -> &[Attempt] {
        &self.skipped
    }

    /// Why the request was not sent again, if it failed.
    pub fn stop(&self) -> Option<Stop> {
        self.outlook?.err()
    }

    /// Whether any server may have acted on the request.
    pub fn may_have_been_processed(&self) -> bool {
        self.attempts.iter().any(Attempt::may_have_been_processed)
    }

    /// Whether the request has already been counted against the endpoint that it is now going to.
    pub fn has_blamed_destination(&self) -> bool {
        self.attempts.iter().any(|attempt| {
            let is_same = attempt.endpoint.is_none() || attempt.endpoint == self.destination;
            is_same && attempt.verdict.class().blames_endpoint()
        })
    }

    /// Whether the request seems to make servers fail, so that to send it again would be in vain.
    pub fn is_poison(&self) -> bool {
        let crashes =
            self.attempts.iter().filter(|attempt| attempt.failure() == Some(FailureKind::Crash));
        crashes.count() >= self.attempts.len().min(2)
            && self.suspicions().next().is_some_and(Suspicion::is_poison)
    }

    /// Whether the request has failed as others lately have through their own fault.
    pub fn may_be_poison(&self) -> bool {
        self.suspicions().any(Suspicion::resembles_poison)
    }

    /// Whether the request may be at fault, and its only server has no turn to spare for a resend.
    /// Where there are endpoints, failover decides that for each.
    pub fn is_outbid(&self) -> bool {
        let last = self.attempts.last().filter(|attempt| attempt.endpoint.is_none());
        last.and_then(|attempt| attempt.suspicion.as_ref())
            .is_some_and(Suspicion::is_endpoint_shedding)
    }

    pub(crate) fn suspicions(&self) -> impl Iterator<Item = &Suspicion> {
        self.attempts.iter().filter_map(|attempt| attempt.suspicion.as_ref())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.attempts.is_empty() && self.skipped.is_empty()
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for attempt in self.attempts.iter().chain(&self.skipped) {
            write!(f, "{separator}{attempt}")?;
            separator = "; ";
        }
        self.stop().map_or(Ok(()), |stop| write!(f, "{separator}{stop}"))
    }
}

/// One entry of a [`Ledger`].
#[derive(Clone, Debug)]
pub struct Attempt {
    pub(crate) endpoint: Option<Arc<str>>,
    verdict: Verdict,
    status: Option<StatusCode>,
    error: Option<ErrorKind>,
    elapsed: Duration,
    ended: Instant,
    pub(crate) suspicion: Option<Suspicion>,
}

impl Attempt {
    pub(crate) fn new<B>(
        endpoint: Option<Arc<str>>,
        result: Result<&Response<B>, &Error>,
        started: Instant,
    ) -> Self {
        let ended = Instant::now();
        Self {
            endpoint,
            verdict: Verdict::of(result),
            status: result.map_or_else(Error::status, |response| Some(response.status())),
            error: result.err().map(Error::kind),
            elapsed: ended.saturating_duration_since(started),
            ended,
            suspicion: None,
        }
    }

    /// The endpoint's name, if failover chose it.
    pub fn endpoint(&self) -> Option<&str> {
        self.endpoint.as_deref()
    }

    /// How the attempt was judged.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The response's status, if one came.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    /// The kind of error, if the attempt ended in one.
    pub fn error(&self) -> Option<ErrorKind> {
        self.error
    }

    /// Whether the request itself may have caused the failure.
    pub fn may_be_requests_fault(&self) -> bool {
        self.suspicion.is_some() || self.failure().is_some_and(FailureKind::may_be_requests_fault)
    }

    fn failure(&self) -> Option<FailureKind> {
        FailureKind::of(self.verdict, self.status, self.error)
    }

    /// How long the attempt took.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// When it ended.
    pub fn ended(&self) -> Instant {
        self.ended
    }

    /// When the wait that came with the result ends.
    pub fn wait_ends(&self) -> Option<Instant> {
        self.verdict.wait().map(|wait| after(self.ended, wait))
    }

    /// Whether the server may have acted on the request.
    ///
    /// A 503 proves nothing, since a proxy sends one after its upstream resets.
    pub fn may_have_been_processed(&self) -> bool {
        match (self.status, self.error) {
            _ if self.verdict.is_unprocessed() => false,
            (Some(status), _) => !matches!(status.as_u16(), 401 | 408 | 421 | 425 | 429),
            (None, Some(kind)) => kind != ErrorKind::Connect && !kind.is_refusal(),
            (None, None) => true,
        }
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(endpoint) = &self.endpoint {
            write!(f, "{endpoint}: ")?;
        }
        match (self.status, self.error, self.verdict.class()) {
            (Some(status), _, Class::Success) => write!(f, "{}", status.as_u16()),
            (Some(status), _, class) => write!(f, "{} {}", status.as_u16(), class.as_str()),
            (None, Some(kind), _) => write!(f, "{kind}"),
            (None, None, class) => f.write_str(class.as_str()),
        }
    }
}
