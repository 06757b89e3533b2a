//! Follows a call that has been let through, and holds its permit.

use std::{fmt, time::Duration};

use backstop_core::{
    Error, RequestContext, Upload, Verdict,
    evidence::{FailureKind, Suspicion, Workload},
    observe::{End, ObservedBody, Observer},
    permits::Permit,
    state::StateRef,
};
use http::{Request, StatusCode};
use tokio::time::Instant;

use crate::{
    learn::{Ending, Tracked},
    limiter::Limiter,
};

/// The body of a response from [`Bulkhead`](crate::Bulkhead). The permit is freed when it ends.
pub type BulkheadBody<B> = ObservedBody<B, AdmittedCall>;

/// A call that [`Bulkhead`](crate::Bulkhead) has let through. It moves from the future into the body.
pub struct AdmittedCall {
    /// `None` for a call that the learned limit does not concern.
    permit: Option<Permit>,
    /// Until there is a limit, most calls need no timing.
    timed: Option<Timed>,
}

struct Timed {
    limiter: StateRef<Limiter>,
    sent: Instant,
    tracked: Option<Tracked>,
    output: Option<Instant>,
    has_timed_out: bool,
}

impl AdmittedCall {
    /// Takes a permit unless one is `granted` already, or gives the limiter back if it is full.
    #[inline]
    pub(crate) fn new<B>(
        limiter: StateRef<Limiter>,
        granted: Option<Permit>,
        request: &Request<B>,
    ) -> Result<Self, StateRef<Limiter>> {
        let (workload, now) = (Workload::of(request), Instant::now());
        let permit = granted.or_else(|| limiter.permits.try_acquire());
        // The time that an upload takes is its caller's.
        let is_telling = || {
            RequestContext::of(request).upload.is_none()
                && request.extensions().get::<Upload>().is_none()
        };
        let learned = limiter.learn(|learner| match permit.as_ref().map(Permit::in_flight) {
            Some(in_flight) => {
                (learner.begin(workload, in_flight, now, is_telling), learner.limit().is_some())
            }
            None => (learner.note_full(workload, now), true),
        });
        let (tracked, is_limited) = learned.unwrap_or((None, true));
        if permit.is_none() && tracked.is_none() {
            return Err(limiter);
        }
        let timed = (is_limited || tracked.is_some()).then(|| Timed {
            limiter,
            sent: now,
            tracked,
            output: None,
            has_timed_out: false,
        });
        Ok(Self { permit, timed })
    }

    /// For a call that has had to wait for its service.
    pub(crate) fn restart_clock(&mut self) {
        self.timed.iter_mut().for_each(|timed| timed.sent = Instant::now());
    }
}

impl Timed {
    fn end_wait(&self, ending: Ending, waited: Duration, now: Instant) {
        if let Some(call) = self.tracked {
            self.limiter.learn(|learner| learner.end_wait(call, ending, waited, now));
        }
    }
}

impl Observer for AdmittedCall {
    #[inline]
    fn output(&mut self) {
        if let Some(timed) = &mut self.timed {
            let now = Instant::now();
            timed.output = Some(now);
            timed.end_wait(Ending::Answered, now - timed.sent, now);
        }
    }

    #[cold]
    fn failure(&mut self, what: Result<StatusCode, &Error>, verdict: Verdict) -> Option<Suspicion> {
        let status = what.map_or_else(Error::status, Some);
        let kind = FailureKind::of(verdict, status, what.err().map(Error::kind));
        self.timed.as_mut()?.has_timed_out = kind.is_some_and(FailureKind::is_timeout);
        None
    }

    #[inline]
    fn end(mut self, end: End) {
        let Some(timed) = self.timed.take() else { return };
        let now = Instant::now();
        let ending = match (timed.output, end) {
            (Some(_), _) => Ending::Answered,
            _ if timed.has_timed_out => Ending::TimedOut,
            (_, End::Failure(_, kind)) if kind.is_none_or(|kind| !kind.is_timeout()) => {
                Ending::Failed
            }
            _ => Ending::GivenUp,
        };
        match timed.tracked.zip(timed.output) {
            Some((call, at)) => _ = timed.limiter.learn(|learner| learner.end_body(call, now - at)),
            None => timed.end_wait(ending, now - timed.sent, now),
        }
        if let Some(permit) = self.permit.as_mut().filter(|_| ending != Ending::Failed) {
            permit.set_times(timed.sent, timed.output.unwrap_or(now) - timed.sent);
        }
    }
}

impl fmt::Debug for AdmittedCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdmittedCall").finish_non_exhaustive()
    }
}
