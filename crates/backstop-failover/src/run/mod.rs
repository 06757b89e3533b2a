//! A request that did not simply succeed at the first endpoint: it fails over, waits or is hedged.

mod full;
mod launch;
mod wait;

use std::{
    convert::Infallible,
    ops::ControlFlow::{self, Break, Continue},
    sync::Arc,
};

use backstop_core::{
    Class, Deadline, Error, ErrorKind, HttpService, Partition, RequestContext, Resend, Stop,
    Verdict,
    attempts::{AttemptTracker, Outlook},
    context::CallDeadline,
    credentials,
    evidence::CallFacts,
    observe::{Observed, ObservedBody},
    permits::Waiter,
    queue::QueueSlot,
    resend::{ResendScope, Snapshot},
    time,
};
use http::{Request, Response};
use http_body::Body;
use tokio::time::{Instant, timeout_at};

use self::full::FullEndpoints;
use crate::{
    endpoint_attempts::EndpointAttempts,
    flights::{EndedAttempt, Event, Flights},
    member::{InFlightCall, Outcome},
    pool::Pick,
    refusal::Refusal,
    services::Shared,
};

pub(crate) type Attempted<B> = Result<Response<ObservedBody<B, InFlightCall>>, Error>;

/// A `Break` ends the run, with what to tell a retry layer outside.
type Flow<T = ()> = ControlFlow<Outlook, T>;

pub(crate) struct Run<S: HttpService<B>, B, R: Resend<B>> {
    shared: Arc<Shared<S>>,
    /// The request to send next; later ones come from the snapshot.
    request: Option<Request<B>>,
    snapshot: Option<Snapshot<B, R>>,
    partition: Partition,
    bytes: u64,
    deadline: Option<CallDeadline>,
    max_attempts: u32,
    tracker: AttemptTracker<ObservedBody<S::Body, InFlightCall>>,
    endpoints: EndpointAttempts,
    flights: Flights<Observed<S::Future, InFlightCall>>,
    /// The endpoints that were chosen, but whose services have yet to be ready.
    unready: Vec<(Pick, S)>,
    /// The latest error from a service's `poll_ready`.
    service_error: Option<Error>,
    place: Option<QueueSlot>,
    full: FullEndpoints,
    /// Whether an attempt of this run has really failed, and not merely been refused. From then on
    /// waits and repeats are a retry layer's job.
    has_failed: bool,
    /// Whether a wait for a rate limit has proved too long. That may be only an estimate, so each
    /// endpoint is then asked once more, as a last resort.
    is_overriding: bool,
}

impl<S: HttpService<B>, B: Body, R: Resend<B>> Run<S, B, R> {
    pub(crate) fn new<T>(
        shared: Arc<Shared<S>>,
        request: &Request<T>,
        snapshot: Option<Snapshot<B, R>>,
    ) -> Result<Self, Error> {
        let (pool, extensions) = (&shared.pool, request.extensions());
        let context = RequestContext::of(request);
        let is_harmless = snapshot
            .as_ref()
            .is_some_and(|snapshot| pool.config.replayable || snapshot.is_harmless());
        let mut tracker = AttemptTracker::new(context);
        if !is_harmless {
            tracker.put_effects_first();
        }
        let Deadline(give_up) = Deadline::at_most(request, Instant::now(), pool.config.max_wait);
        let (route, affinity) = (pool.route_of(request)?, pool.affinity_of(request));
        let facts = CallFacts::of(request);
        let mut endpoints = EndpointAttempts::new(pool.clone(), route, affinity, facts, give_up);
        endpoints.note_attempts(tracker.ledger().attempts());
        let partition = extensions.get().copied().unwrap_or_default();
        Ok(Self {
            partition: credentials::caller_partition(partition, request),
            bytes: snapshot.as_ref().map_or(0, Snapshot::size),
            deadline: CallDeadline::of(request),
            max_attempts: pool.cap(context),
            tracker,
            endpoints,
            flights: Flights { all: Vec::new(), workload: facts.workload(), is_harmless },
            unready: Vec::new(),
            service_error: None,
            place: None,
            full: FullEndpoints::new(Waiter::new(request)),
            has_failed: false,
            is_overriding: false,
            request: None,
            snapshot,
            shared,
        })
    }

    /// For a request that has yet to be sent at all.
    pub(crate) fn starting_with(self, request: Request<B>) -> Self {
        Self { bytes: request.body().size_hint().lower(), request: Some(request), ..self }
    }

    /// Sees the request through, from the end of its `first` attempt if it has had one.
    pub(crate) async fn finish(
        mut self,
        first: Option<EndedAttempt<Attempted<S::Body>>>,
    ) -> Outcome<S::Body> {
        let Break(outlook) = self.drive(first).await;
        self.tracker.set_skipped(self.endpoints.skipped(Instant::now()));
        if let Err(stop) = outlook {
            tracing::debug!(attempts = self.tracker.attempts(), "not failing over: {stop}");
        }
        self.tracker.finish(outlook)
    }

    async fn drive(&mut self, first: Option<EndedAttempt<Attempted<S::Body>>>) -> Flow<Infallible> {
        if let Some(landing) = first {
            self.land(landing)?;
        }
        loop {
            while self.flights.all.is_empty() {
                self.advance().await?;
            }
            // A caller who leaves soon after its turn has wasted that turn.
            let departure = self.departure(self.place.as_ref().map(QueueSlot::line));
            let next = self.flights.next(&self.shared.pool, |index| {
                self.place = None;
                self.full.note_sent(index);
            });
            let next = departure.during(self.tracker.during_attempt(next));
            let event = match self.deadline.filter(|deadline| !deadline.is_enforced) {
                Some(deadline) => timeout_at(deadline.at, next).await,
                None => Ok(next.await),
            };
            match event {
                Ok(Event::Landed(landing)) => self.land(landing)?,
                Ok(Event::Overdue) => self.hedge(),
                Err(_elapsed) => {
                    self.end_flights(deadline_passed);
                    return Break(Err(Stop::WaitTooLong));
                }
            }
        }
    }

    /// With nothing under way, starts an attempt or waits for the chance of one.
    async fn advance(&mut self) -> Flow {
        if let Err(stop) = self.apply_resend_rules() {
            return Break(Err(stop));
        }
        if self.deadline.is_some_and(|deadline| deadline.at <= Instant::now()) {
            return match self.has_failed {
                true => Break(Err(Stop::WaitTooLong)),
                false => self.refuse(deadline_passed()),
            };
        }
        if !self.has_failed
            && !self.is_overriding
            && self.full.granted.is_none()
            && self.would_jump_the_line()
        {
            self.join_line().await?;
        }
        if self.launch_any() {
            return Continue(());
        }
        self.rest_after_unused_permit().await;
        if !self.unready.is_empty() {
            self.launch_when_ready().await
        } else if self.has_failed {
            Break(self.endpoints.outlook(Instant::now()))
        } else if !self.full.is_empty() {
            self.wait_for_permit().await
        } else {
            self.wait().await
        }
    }

    /// Narrows where the request may go next, or says why it may go nowhere.
    fn apply_resend_rules(&mut self) -> Result<(), Stop> {
        match self.snapshot.as_ref().filter(|snapshot| snapshot.is_intact()) {
            None if self.request.is_none() => return Err(Stop::BodyNotKept),
            Some(snapshot) if !self.flights.is_harmless => {
                match snapshot.resend_scope(self.tracker.ledger()) {
                    ResendScope::Anywhere => {}
                    ResendScope::SameEndpoint => self.endpoints.pin(),
                    ResendScope::Nowhere => return Err(Stop::NotReplayable),
                }
            }
            _ => {}
        }
        let (made, cap) = (self.tracker.attempts(), self.max_attempts);
        self.endpoints.leaves_trials = made > 0 && made + 1 >= cap;
        if self.has_failed && made >= cap { Err(Stop::AttemptsSpent) } else { Ok(()) }
    }

    /// Takes in an attempt's result.
    fn land(
        &mut self,
        EndedAttempt { index, sent, mut result }: EndedAttempt<Attempted<S::Body>>,
    ) -> Flow {
        let member = self.shared.pool.members[index].clone();
        if let Ok(response) = &mut result {
            member.sign(response);
        }
        let has_response = result.as_ref().err().is_none_or(|error| error.response().is_some());
        if has_response && self.endpoints.is_backup(index) {
            Verdict::revise(&mut result, Verdict::at_backup);
        }
        match &result {
            Err(error) if error.kind().is_refusal() => {
                error.permits().into_iter().for_each(|permits| self.full.add(index, permits));
            }
            _ => self.full.note_sent(index),
        }
        let class = Verdict::of(result.as_ref()).class();
        if !class.try_elsewhere() {
            self.end_flights(|| Error::new(ErrorKind::Cancelled, Class::Unsuitable));
        }
        let step = self.tracker.record(sent, Some(member.gate.name()), result);
        self.endpoints.note_attempts(self.tracker.ledger().attempts());
        self.endpoints.set_busy(index, false);

        if class == Class::Success {
            return Break(Ok(step.verdict));
        } else if !class.try_elsewhere() {
            return Break(Err(Stop::NotRetryable));
        } else if let Some(kind) = step.refusal {
            let until = step.verdict.wait().map(|wait| time::after(Instant::now(), wait));
            let refusal = Refusal { kind, until, is_worth_waiting: class.retry_here() };
            self.endpoints.refuse(index, refusal);
        } else {
            let endpoint = &**member.gate.name();
            tracing::debug!(endpoint, class = class.as_str(), "an attempt failed");
            (self.has_failed, self.place) = (true, None);
        }
        // If a hedge has failed, the call that it was for is still overdue.
        let others = &self.flights.all;
        if !others.is_empty() && others.iter().all(|flight| flight.patience.is_none()) {
            self.hedge();
        }
        Continue(())
    }

    /// Drops the attempts that are under way, and logs each as having ended in `error`.
    fn end_flights(&mut self, error: impl Fn() -> Error) {
        for flight in self.flights.all.drain(..) {
            let endpoint = self.shared.pool.members[flight.index].gate.name();
            self.tracker.record(flight.sent, Some(endpoint), Err(error()));
        }
    }
}

fn deadline_passed() -> Error {
    Error::new(ErrorKind::Deadline, Class::CallerError)
}
