//! What retry and failover both do with a failing request: log it, and keep its best failure.

mod rank;

use std::{fmt, future::poll_fn, pin::pin, sync::Arc};

use http::{Request, Response};
use tokio::time::{Instant, timeout};

use self::rank::FailureRank;
pub use crate::ledger::Outlook;
use crate::{
    Attempt, Class, Error, ErrorKind, Ledger, RequestContext, ResponseBody, Stop, Verdict,
    body::ReadAhead, evidence::Suspicion,
};

/// The cap on a request's attempts where no layer sets one.
pub const DEFAULT_ATTEMPTS: u32 = 4;

/// How much of a kept failure's body is read, so that its connection can be used again.
const DRAIN: usize = 64 * 1024;

type Outcome<B> = Result<Response<ReadAhead<B>>, Error>;

/// The attempts made for one request so far.
pub struct AttemptTracker<B> {
    ledger: Ledger,
    best: Option<BestResult<B>>,
    puts_effects_first: bool,
}

struct BestResult<B> {
    rank: FailureRank,
    /// Where in the ledger its attempt is, unless it is a refusal.
    entry: Option<usize>,
    outcome: Outcome<B>,
}

/// An attempt that is under way.
#[derive(Clone, Copy, Debug)]
pub struct AttemptStart {
    started: Instant,
    earlier: usize,
}

impl AttemptStart {
    /// Notes that `request` leaves now.
    pub fn new<B>(request: &Request<B>) -> Self {
        let ledger = RequestContext::of(request).ledger.as_ref();
        Self { started: Instant::now(), earlier: ledger.map_or(0, |ledger| ledger.attempts.len()) }
    }

    /// When it left.
    pub fn started(&self) -> Instant {
        self.started
    }
}

/// What came of one attempt.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AttemptReport {
    /// The result's own verdict.
    pub verdict: Verdict,
    /// The verdict to resend by: failover's, over all its endpoints, or else the result's own.
    /// An `Err` if an inner layer has found that the request must not be sent again.
    pub outlook: Outlook,
    /// The kind of refusal, if the request was turned away locally.
    pub refusal: Option<ErrorKind>,
}

impl<B: ResponseBody> AttemptTracker<B> {
    /// Carries on from the ledger that the request came with, if any.
    pub fn new(context: &RequestContext) -> Self {
        let attempts =
            context.ledger.as_ref().map(|ledger| ledger.attempts.clone()).unwrap_or_default();
        Self {
            ledger: Ledger { attempts, is_inside_attempt: context.is_attempt, ..Ledger::default() },
            best: None,
            puts_effects_first: false,
        }
    }

    /// For a request that is not harmless: an attempt that may have had an effect outranks all
    /// that had none, since an earlier 429 would tell the caller that a resend is safe.
    pub fn put_effects_first(&mut self) {
        self.puts_effects_first = true;
    }

    /// The log so far.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// How many attempts have been made.
    pub fn attempts(&self) -> u32 {
        self.ledger.attempts.len().try_into().unwrap_or(u32::MAX)
    }

    /// Attaches the ledger to a request that is about to be sent, to `endpoint` if failover chose one.
    pub fn send<T>(&self, request: &mut Request<T>, endpoint: Option<&Arc<str>>) -> AttemptStart {
        if self.best.is_some() || !self.ledger.attempts.is_empty() {
            let ledger = &mut RequestContext::of_mut(request).ledger;
            let chosen_above = || ledger.as_ref()?.destination.clone();
            let destination = endpoint.cloned().or_else(chosen_above);
            let attempts = self.ledger.attempts.clone();
            *ledger = Some(Ledger { attempts, destination, ..Ledger::default() }.into());
        }
        AttemptStart::new(request)
    }

    /// Stands in for an attempt that failed before it could be sent.
    pub fn unsent(&self) -> AttemptStart {
        AttemptStart { started: Instant::now(), earlier: self.ledger.attempts.len() }
    }

    /// Logs an attempt, and keeps its result if it is the best so far.
    pub fn record(
        &mut self,
        sent: AttemptStart,
        endpoint: Option<&Arc<str>>,
        mut result: Result<Response<B>, Error>,
    ) -> AttemptReport {
        let (inner, suspicion) = match &mut result {
            Ok(response) => {
                (response.extensions_mut().remove::<Ledger>(), response.extensions_mut().remove())
            }
            Err(error) if error.kind().is_refusal() => (error.take_ledger(), None),
            Err(error) => (error.take_ledger(), error.suspicion().take()),
        };
        let inner = inner.unwrap_or_default();
        let made_inside = inner.attempts.get(sent.earlier..).unwrap_or_default();
        let mut own = Attempt::new(endpoint.cloned(), result.as_ref(), sent.started);
        own.suspicion = suspicion;
        let (verdict, status) = (own.verdict(), own.status());
        let refusal = own.error().filter(|kind| kind.is_refusal() && made_inside.is_empty());
        let rank = FailureRank::new(&own, refusal.is_some(), self.puts_effects_first);

        let known = self.ledger.attempts.len();
        if !made_inside.is_empty() {
            self.log(made_inside.iter().cloned(), endpoint);
        } else if refusal.is_none() {
            if verdict.class() == Class::Success {
                self.ledger.suspicions().for_each(Suspicion::confirm);
            } else if own.may_be_requests_fault() {
                self.ledger.suspicions().for_each(Suspicion::recur);
            }
            self.log([own], endpoint);
        }
        if endpoint.is_none() {
            self.ledger.skipped = inner.skipped;
        }

        let attempts = &self.ledger.attempts;
        let added = &attempts[known..];
        let is_better = self.best.as_ref().is_none_or(|best| {
            // An endpoint's "try again" is no longer true once its key has been refused.
            let is_parked = best.entry.is_some_and(|at| parks_endpoint_of(&attempts[at], added));
            // A wait that has been sat out must not hide the one that the server states now.
            let is_renewed = endpoint.is_none() && rank.renews_wait(&best.rank, sent.started);
            rank.beats(&best.rank, is_parked || is_renewed)
        });
        if is_better {
            let is_this = |new: &Attempt| new.verdict() == verdict && new.status() == status;
            let entry = added.iter().rposition(is_this).map(|at| known + at);
            let outcome = result.map(|response| response.map(ReadAhead::new));
            self.best = Some(BestResult { rank, entry, outcome });
        }
        AttemptReport { verdict, outlook: inner.outlook.unwrap_or(Ok(verdict)), refusal }
    }

    fn log(&mut self, attempts: impl IntoIterator<Item = Attempt>, endpoint: Option<&Arc<str>>) {
        let named = attempts.into_iter().map(|mut attempt| {
            attempt.endpoint = endpoint.cloned().or(attempt.endpoint);
            attempt
        });
        Arc::make_mut(&mut self.ledger.attempts).extend(named);
    }

    /// Lists the endpoints that turned the request away, with the refusal of each.
    pub fn set_skipped(&mut self, skipped: impl Iterator<Item = (Arc<str>, Error)>) {
        let now = Instant::now();
        let entries = skipped.map(|(name, error)| Attempt::new::<()>(Some(name), Err(&error), now));
        self.ledger.skipped = entries.collect();
    }

    /// Awaits `work`, and meanwhile reads the kept failure's body to free its connection.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|cx| {
            if let Some(BestResult { outcome: Ok(response), .. }) = &mut self.best {
                let _unfinished = response.body_mut().poll_fill(DRAIN, cx);
            }
            work.as_mut().poll(cx)
        })
        .await
    }

    /// Awaits an attempt as [`during`](Self::during) does. One that outlives the request's earlier
    /// failures shows that they were not the request's own.
    pub async fn during_attempt<T>(&mut self, attempt: impl Future<Output = T>) -> T {
        let mut attempt = pin!(attempt);
        if let Some(limit) = self.ledger.suspicions().filter_map(Suspicion::proof_time).max() {
            match self.during(timeout(limit, attempt.as_mut())).await {
                Ok(result) => return result,
                Err(_elapsed) => self.ledger.suspicions().for_each(Suspicion::confirm),
            }
        }
        self.during(attempt).await
    }

    /// Hands over the best result with the ledger, which says whether to send the request again.
    pub fn finish(mut self, outlook: Outlook) -> Outcome<B> {
        if let Some(first) = self.ledger.suspicions().next().filter(|_| outlook.is_err()) {
            if outlook == Err(Stop::FailsEverywhere) {
                self.ledger.suspicions().for_each(Suspicion::recur);
            }
            self.ledger.suspicions().for_each(|suspicion| suspicion.close(first));
        }
        let outcome = match self.best {
            Some(best) => best.outcome,
            None => Err(Error::new(ErrorKind::NoEndpoint, Class::Unsuitable)),
        };
        if Verdict::of(outcome.as_ref()).class() != Class::Success {
            self.ledger.outlook = Some(outlook);
        }
        match outcome {
            Ok(mut response) => {
                response.extensions_mut().insert(self.ledger);
                Ok(response)
            }
            Err(error) => Err(error.with_ledger(self.ledger)),
        }
    }
}

fn parks_endpoint_of(earlier: &Attempt, later: &[Attempt]) -> bool {
    later.iter().any(|new| new.verdict().parks_endpoint() && new.endpoint == earlier.endpoint)
}

impl<B> fmt::Debug for AttemptTracker<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttemptTracker").field("ledger", &self.ledger).finish_non_exhaustive()
    }
}
