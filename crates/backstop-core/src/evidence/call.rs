//! What the evidence knows of one call.

use std::time::Duration;

use http::{Request, StatusCode};
use tokio::time::Instant;

use crate::{AnswerSize, CallKind, Class, ErrorKind, Ledger, Partition, RequestContext, Verdict};

/// Calls of one workload take about as long as each other, and fail together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Workload {
    pub(super) partition: Partition,
    pub(super) kind: CallKind,
    /// Sizes within a factor of four are alike.
    pub(super) size: u8,
}

impl Workload {
    /// Reads the request's [`Partition`], [`CallKind`] and [`AnswerSize`].
    pub fn of<B>(request: &Request<B>) -> Self {
        let extensions = request.extensions();
        let size = extensions.get().and_then(|&AnswerSize(size)| size.checked_ilog(4));
        Self {
            partition: extensions.get().copied().unwrap_or_default(),
            kind: CallKind::of(request),
            size: size.map_or(0, |size| size as u8 + 1),
        }
    }

    /// Its partition.
    pub fn partition(self) -> Partition {
        self.partition
    }

    /// Its kind.
    pub fn kind(self) -> CallKind {
        self.kind
    }
}

/// What an attempt asks of an endpoint, and what became of its request before.
#[derive(Clone, Copy, Debug)]
pub struct CallFacts {
    pub(super) workload: Workload,
    pub(super) path: Partition,
    pub(super) has_failed_here: bool,
    pub(super) has_failed: bool,
    /// Whether an endpoint whose credential works for other paths has refused it for this one.
    pub(super) is_path_refused: bool,
}

impl CallFacts {
    /// Reads them from the request.
    pub fn of<B>(request: &Request<B>) -> Self {
        let ledger = RequestContext::of(request).ledger.as_deref();
        let attempts = ledger.map_or(&[][..], Ledger::attempts);
        Self {
            workload: Workload::of(request),
            path: Partition::named(request.uri().path()),
            has_failed_here: ledger.is_some_and(Ledger::has_blamed_destination),
            has_failed: attempts.iter().any(|attempt| attempt.verdict().class().blames_endpoint()),
            is_path_refused: attempts
                .iter()
                .any(|attempt| attempt.suspicion.is_some() && attempt.verdict().parks_endpoint()),
        }
    }

    /// Its workload.
    pub fn workload(&self) -> Workload {
        self.workload
    }

    /// Whether the request has already failed, here or elsewhere.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }
}

/// A call that has been sent.
#[derive(Clone, Copy, Debug)]
pub struct SentCall {
    pub(super) facts: CallFacts,
    pub(super) sent: Instant,
    /// Its place among the calls of the endpoint, of its partition and of its workload.
    pub(super) number: u64,
    pub(super) number_in_partition: u64,
    pub(super) number_in_workload: u64,
}

impl SentCall {
    /// When it was sent.
    pub fn sent(&self) -> Instant {
        self.sent
    }

    /// Its workload.
    pub fn workload(&self) -> Workload {
        self.facts.workload
    }
}

/// The two waits of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// For its first output.
    First,
    /// For more.
    Rest,
}

/// A body is overdue once it has waited this long in all, and its gaps but the longest have this mean.
#[derive(Clone, Copy, Debug)]
pub struct CrawlLimit {
    /// The mean gap.
    pub gap: Duration,
    /// The sum of the gaps.
    pub total: Duration,
}

/// How much a failure says by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The endpoint cannot be reached, whatever is asked of it.
    Unreachable,
    /// The endpoint says that it cannot serve.
    Declared,
    /// The endpoint refuses its own credential, perhaps only for this path.
    Credential,
    /// The request itself may have caused it, as with a 502.
    Ambiguous,
    /// The server, or a proxy before it, says that no answer came in time.
    ServerTimeout,
    /// No answer came in time. It may have waited in a queue on this side.
    Timeout,
    /// A 500 or a broken answer, which is what a server makes of a request that it cannot handle.
    Crash,
}

impl FailureKind {
    /// `None` for a result that does not count against the endpoint.
    pub fn of(
        verdict: Verdict,
        status: Option<StatusCode>,
        error: Option<ErrorKind>,
    ) -> Option<Self> {
        let is_declared = matches!(status.map(|status| status.as_u16()), Some(503 | 529))
            || verdict.wait().is_some()
            || verdict.class() == Class::Unusable;
        let is_crash =
            status == Some(StatusCode::INTERNAL_SERVER_ERROR) || verdict.class() == Class::Invalid;
        let is_sent = !error.is_some_and(ErrorKind::is_refusal);
        (is_sent && verdict.class().blames_endpoint()).then_some(match error {
            Some(ErrorKind::Connect) => Self::Unreachable,
            Some(kind) if kind.is_timeout() => Self::Timeout,
            _ if verdict.parks_endpoint() => Self::Credential,
            _ if is_declared => Self::Declared,
            _ if is_crash => Self::Crash,
            _ if matches!(status.map(|status| status.as_u16()), Some(408 | 504)) => {
                Self::ServerTimeout
            }
            _ => Self::Ambiguous,
        })
    }

    /// Whether the request itself may have caused it.
    pub fn may_be_requests_fault(self) -> bool {
        matches!(self, Self::Ambiguous | Self::Crash) || self.is_timeout()
    }

    /// Whether an answer took too long, as it does in a queue.
    pub fn is_timeout(self) -> bool {
        matches!(self, Self::Timeout | Self::ServerTimeout)
    }
}

/// How long a call must last before it is a success so far, where failures take `failure_time`.
pub(crate) fn outlives(failure_time: Duration) -> Duration {
    failure_time.saturating_mul(2).saturating_add(Duration::from_millis(250))
}

/// The settings by which silence is judged.
#[derive(Clone, Copy, Debug)]
pub struct EvidenceConfig {
    /// A wait is overdue at this many times the 95th percentile.
    pub overdue_factor: f64,
    /// No wait is overdue sooner than this.
    pub min_overdue: Duration,
    /// Whether bad calls move traffic away.
    pub steers: bool,
}
