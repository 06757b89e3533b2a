//! Follows one call, and reports it to the endpoint's evidence and statistics.

use std::{error::Error as _, fmt, io, iter, pin::Pin, task::Context, time::Duration};

use backstop_core::{
    Class, Error, ErrorKind, Progress, RequestContext, Upload, Verdict,
    body::UploadProgress,
    evidence::{CallFacts, EndedWait, Evidence, FailureKind, Phase, SentCall, Suspicion},
    observe::{End, Observer},
    state::StateRef,
    time,
};
use http::{Request, StatusCode};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::{gaps::Gaps, stats::Record};

/// Follows one call for [`Health`](crate::Health). It moves from the future into the body.
pub struct Watcher {
    record: StateRef<Record>,
    call: SentCall,
    /// The limit on the current phase's waits, when it began. With none, they are never overdue.
    patience: Option<Duration>,
    is_overdue: bool,
    /// Whether its silence may be its caller's, since nobody can see how its upload is going.
    is_exempt: bool,
    /// Whether a layer outside may send the request again, and so find out whose fault a failure is.
    may_be_resent: bool,
    is_reported: bool,
    upload: Option<UploadProgress>,
    latency: Option<Duration>,
    /// Made at the first wait for more output, which most bodies never have.
    gaps: Option<Box<Gaps>>,
}

impl Watcher {
    #[inline]
    pub(crate) fn new<B>(record: StateRef<Record>, request: &Request<B>) -> Self {
        record.tracker.lock().begin();
        let begun = record.gate.evidence().begin(CallFacts::of(request), Instant::now());
        let (call, patience) = begun.expect("a record starts its gate's evidence");
        let (context, is_exempt) =
            (RequestContext::of(request), request.extensions().get::<Upload>().is_some());
        Self {
            record,
            call,
            patience: patience.filter(|_| !is_exempt),
            is_overdue: false,
            is_exempt,
            may_be_resent: context.placement.is_some() || context.deadline.is_some(),
            is_reported: false,
            upload: context.upload.clone(),
            latency: None,
            gaps: None,
        }
    }

    fn evidence(&self) -> Evidence<'_> {
        self.record.gate.evidence()
    }

    fn phase(&self) -> Phase {
        if self.latency.is_some() { Phase::Rest } else { Phase::First }
    }

    /// When the wait for the server began, which is once the request's body stopped moving.
    fn waiting_since(&self) -> Option<Instant> {
        match (self.phase(), &self.upload) {
            (Phase::Rest, _) => self.gaps.as_ref()?.waiting_since,
            (_, Some(upload)) if upload.waits_for_caller() => Some(Instant::now()),
            (_, Some(upload)) => Some(upload.quiet_since(self.call.sent())),
            (_, None) => Some(self.call.sent()),
        }
    }

    fn wait(&self, waited: Duration) -> EndedWait {
        EndedWait { phase: self.phase(), waited, is_overdue: self.is_overdue }
    }

    fn overdue_at(&self) -> Option<Instant> {
        let since = self.waiting_since().filter(|_| !self.is_overdue)?;
        let silent = self.patience.map(|patience| time::after(since, patience));
        silent.into_iter().chain(self.gaps.as_ref().and_then(|gaps| gaps.crawls_at())).min()
    }

    fn check_overdue(&mut self, now: Instant) {
        if self.overdue_at().is_none_or(|at| now < at) {
            return;
        }
        // The first calls to finish are the quick ones, so patience that has grown since applies too.
        self.patience =
            self.patience.max(self.evidence().patience(self.call.workload(), self.phase()));
        if self.overdue_at().is_some_and(|at| at <= now) {
            tracing::debug!(endpoint = &**self.record.gate.name(), "a call is overdue");
            self.is_overdue = true;
            self.evidence().overdue(&self.call, self.phase(), now);
        }
    }

    /// Reports the current wait once it is overdue.
    pub(crate) fn poll_overdue(
        &mut self,
        mut timer: Pin<&mut Option<Sleep>>,
        cx: &mut Context<'_>,
    ) {
        while let Some(at) = self.overdue_at() {
            // A timer that is set too early only costs a second look.
            if timer.as_ref().as_pin_ref().is_none_or(|timer| {
                at < timer.deadline() || timer.is_elapsed() && timer.deadline() < at
            }) {
                timer.set(Some(sleep_until(at)));
            }
            if timer.as_mut().as_pin_mut().is_some_and(|timer| timer.poll(cx).is_pending()) {
                break;
            }
            self.check_overdue(Instant::now());
        }
    }

    fn fail(&mut self, kind: FailureKind, words: String) -> Option<Suspicion> {
        let now = Instant::now();
        self.is_reported = true;
        let is_silent = kind == FailureKind::Timeout && self.phase() == Phase::First;
        if is_silent && self.evidence().excuse_timeout(&self.call, now) {
            return None;
        }
        self.record.tracker.lock().failed(words.into(), now);
        self.evidence().fail(&self.call, self.phase(), kind, now).filter(|_| self.may_be_resent)
    }

    /// Reports a call that its caller, or a limit of the caller's, has ended.
    fn give_up(&mut self, now: Instant) {
        self.check_overdue(now);
        match self.waiting_since() {
            _ if self.is_exempt && self.phase() == Phase::First => {
                self.evidence().skip(&self.call, Phase::First)
            }
            Some(since) => self.evidence().give_up(&self.call, self.wait(now - since), now),
            None => self.evidence().succeed(&self.call, now),
        }
    }
}

impl Observer for Watcher {
    #[inline]
    fn output(&mut self) {
        let now = Instant::now();
        let latency = self.waiting_since().map_or(Duration::ZERO, |since| now - since);
        self.evidence().output(&self.call, self.wait(latency), now);
        (self.latency, self.patience, self.is_overdue) = (Some(latency), None, false);
    }

    fn waiting(&mut self, progress: Option<&Progress>, cx: &mut Context<'_>) {
        if progress.is_some_and(Progress::is_complete) {
            return;
        }
        if self.gaps.is_none() {
            let (patience, crawl) = self.evidence().wait_for_more(&self.call, Instant::now());
            (self.patience, self.gaps.get_or_insert_default().crawl) = (patience, crawl);
        }
        let gaps = self.gaps.get_or_insert_default();
        if gaps.waiting_since.is_none() {
            (gaps.waiting_since, gaps.outputs) =
                (Some(Instant::now()), progress.map(Progress::outputs));
        }
        if self.patience.is_some() {
            let mut timer = gaps.timer.take().unwrap_or_else(|| Box::pin(None));
            self.poll_overdue(timer.as_mut(), cx);
            self.gaps.get_or_insert_default().timer = Some(timer);
        }
    }

    #[inline]
    fn frame(&mut self, progress: Option<&Progress>) {
        let Some(gaps) = &mut self.gaps else { return };
        let is_output = progress.is_none_or(|progress| {
            Some(progress.outputs()) != gaps.outputs || progress.is_complete()
        });
        let Some(since) = gaps.waiting_since.take_if(|_| is_output) else { return };
        let (now, is_first) = (Instant::now(), gaps.longest.is_none());
        gaps.add(now - since);
        if is_first {
            self.evidence().output(&self.call, self.wait(now - since), now);
        }
    }

    #[cold]
    fn failure(&mut self, what: Result<StatusCode, &Error>, verdict: Verdict) -> Option<Suspicion> {
        let status = what.map_or_else(Error::status, Some);
        let kind = FailureKind::of(verdict, status, what.err().map(Error::kind))?;
        self.fail(kind, describe(what))
    }

    fn end(mut self, end: End) {
        let now = Instant::now();
        #[cfg(feature = "metrics")]
        self.record.meters.count(end, self.latency);
        let longest = self.gaps.as_ref().and_then(|gaps| gaps.longest);
        // A gap that never ended, or ended in a failure, is not one of the usual ones.
        if let Some(longest) =
            longest.filter(|_| end == End::Success || end == End::Abandoned && !self.is_overdue)
        {
            let mean = self.gaps.as_ref().and_then(|gaps| gaps.mean());
            self.evidence().gaps(&self.call, self.wait(longest), mean, now);
        }
        match end {
            _ if self.is_reported => {}
            End::Success => self.evidence().succeed(&self.call, now),
            End::Dropped | End::Abandoned => self.give_up(now),
            End::Failure(verdict, error) => match FailureKind::of(verdict, None, error) {
                Some(kind) => drop(self.fail(kind, ErrorKind::BrokenStream.to_string())),
                None if error.is_some_and(ErrorKind::is_timeout) => self.give_up(now),
                None => self.evidence().skip(&self.call, self.phase()),
            },
        }
        let mut tracker = self.record.tracker.lock();
        match (end, self.latency) {
            (End::Success, Some(latency)) => tracker.succeeded(latency, now),
            (End::Failure(verdict, _), _) if verdict.class() == Class::Throttled => {
                tracker.counts.throttled += 1
            }
            _ => {}
        }
        tracker.in_flight -= 1;
    }
}

/// Of an error's sources only an I/O error's kind is told, since their words may hold a secret.
fn describe(failure: Result<StatusCode, &Error>) -> String {
    let error = match failure {
        Ok(status) => return format!("status {}", status.as_u16()),
        Err(error) => error,
    };
    let mut sources = iter::successors(error.source(), |&source| source.source());
    match sources.find_map(|source| source.downcast_ref::<io::Error>()) {
        Some(cause) if cause.kind() != io::ErrorKind::Other => format!("{error}: {}", cause.kind()),
        _ => error.to_string(),
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").field("call", &self.call).finish_non_exhaustive()
    }
}
