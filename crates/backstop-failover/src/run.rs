//! A request that did not simply succeed at the first endpoint: it fails over, waits or is hedged.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use backstop_core::{
    BoxError, CallKind, Class, Error, ErrorKind, Partition, Resend, Stop, Verdict,
    kit::{
        self, Effort, LastResort, Latitude, Observed, ObservedBody, Place, ResponseBody, Scope,
        Sent, Snapshot,
    },
};
use http::{Request, Response};
use http_body::Body;
use tokio::time::{Instant, timeout_at};
use tower_service::Service;

use crate::{
    FailoverBody, Usage,
    flights::{Event, Flight, Flights},
    pool::{Daring, Pick},
    service::{Shared, is_ready_now},
    standings::{Refusal, Standings},
};

/// While only services that are not ready are left, the others are looked at again this often.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// When to ask again after a refusal that names no wait.
const UNSTATED_WAIT: Duration = Duration::from_millis(100);

pub(crate) type Attempted<B> = Result<Response<ObservedBody<B, Usage>>, Error>;

/// What to tell a retry layer outside.
type Outlook = Result<Verdict, Stop>;

pub(crate) struct Run<S: Service<Request<B>>, B, R: Resend<B>, ResBody: ResponseBody> {
    shared: Arc<Shared<S>>,
    /// The request to send next; later ones come from the snapshot.
    request: Option<Request<B>>,
    snapshot: Option<Snapshot<B, R>>,
    partition: Partition,
    bytes: u64,
    give_up: Instant,
    effort: Effort<ObservedBody<ResBody, Usage>>,
    standings: Standings,
    flights: Flights<Observed<S::Future, Usage>>,
    unready: Vec<(Pick, S)>,
    place: Option<Place>,
    has_sent: bool,
}

impl<S, B, R, ResBody> Run<S, B, R, ResBody>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError> + 'static> + Clone,
    B: Body,
    R: Resend<B>,
    ResBody: ResponseBody,
{
    pub(crate) fn new(
        shared: Arc<Shared<S>>,
        request: Request<B>,
        snapshot: Option<Snapshot<B, R>>,
    ) -> Self {
        let (pool, extensions) = (&shared.pool, request.extensions());
        let is_harmless = snapshot
            .as_ref()
            .is_some_and(|snapshot| pool.config.replayable || snapshot.is_harmless());
        Self {
            partition: kit::caller_partition(
                extensions.get().copied().unwrap_or_default(),
                &request,
            ),
            bytes: request.body().size_hint().lower(),
            give_up: pool.give_up(Instant::now()),
            effort: Effort::new(extensions.get()),
            standings: Standings::new(pool.clone(), extensions.get().cloned()),
            flights: Flights { all: Vec::new(), kind: CallKind::of(&request), is_harmless },
            unready: Vec::new(),
            place: None,
            has_sent: false,
            request: Some(request),
            snapshot,
            shared,
        }
    }

    /// Sees the request through, from the event that its first attempt ended in, if it had one.
    pub(crate) async fn finish(
        mut self,
        mut event: Option<Event<Attempted<ResBody>>>,
    ) -> Result<Response<FailoverBody<ResBody>>, Error> {
        self.standings.take_in(self.effort.ledger().attempts());
        if !self.flights.is_harmless {
            self.effort.put_effects_first();
        }
        // What has been sent once is sent again only by the rules of a snapshot.
        self.request.take_if(|_| event.is_some() && self.snapshot.is_none());
        let outlook = loop {
            let carries_on = match event.take() {
                None => Ok(()),
                Some(Event::Overdue) => {
                    self.hedge();
                    Ok(())
                }
                Some(Event::Landed(index, sent, result)) => self.land(index, sent, result),
            };
            if let Err(outlook) = carries_on {
                break outlook;
            }
            if self.flights.all.is_empty()
                && let Err(outlook) = self.send_next().await
            {
                break outlook;
            }
            event = Some(
                self.effort.during(self.flights.next(&self.shared.pool, &mut self.place)).await,
            );
        };
        self.effort.set_skipped(self.standings.skipped(Instant::now()));
        if let Err(stop) = outlook {
            tracing::debug!(attempts = self.effort.attempts(), "not failing over: {stop}");
        }
        self.effort.finish(outlook)
    }

    /// Takes in an attempt's result. An `Err` ends the run.
    fn land(
        &mut self,
        index: usize,
        sent: Sent,
        mut result: Attempted<ResBody>,
    ) -> Result<(), Outlook> {
        let member = self.shared.pool.members[index].clone();
        if let Ok(response) = &mut result {
            member.sign(response);
        }
        let is_final = !Verdict::of(result.as_ref()).class().try_elsewhere();
        if is_final {
            for loser in self.flights.all.drain(..) {
                let cancelled = Error::new(ErrorKind::Cancelled, Class::Unsuitable);
                self.effort.record(
                    loser.sent,
                    Some(self.shared.pool.members[loser.index].gate.name()),
                    Err(cancelled),
                );
            }
        }
        let step = self.effort.record(sent, Some(member.gate.name()), result);
        self.standings.take_in(self.effort.ledger().attempts());
        self.standings.set_busy(index, false);
        match (step.verdict.class(), step.refusal) {
            (Class::Success, _) => return Err(Ok(step.verdict)),
            _ if is_final => return Err(Err(Stop::NotRetryable)),
            (class, Some(kind)) => {
                let until = step.verdict.wait().map(|wait| kit::after(Instant::now(), wait));
                self.standings
                    .refuse(index, Refusal { kind, until, is_worth_waiting: class.retry_here() });
            }
            (class, None) => {
                tracing::debug!(
                    endpoint = &**member.gate.name(),
                    class = class.as_str(),
                    "an attempt failed"
                );
                (self.has_sent, self.place) = (true, None);
            }
        }
        // If a hedge has failed, the call that it was for is still overdue.
        if !self.flights.all.is_empty()
            && self.flights.all.iter().all(|flight| flight.patience.is_none())
        {
            self.hedge();
        }
        Ok(())
    }

    /// Starts an attempt, waiting for an endpoint if none has been tried yet. An `Err` ends the run.
    async fn send_next(&mut self) -> Result<(), Outlook> {
        loop {
            self.check_may_send().map_err(Err)?;
            let pool = self.shared.pool.clone();
            if !self.has_sent
                && self.place.is_none()
                && !pool.queue.is_empty()
                && pool.queue.has_line(self.line())
            {
                self.join_line().await?;
            }
            if self.launch_any() {
                return Ok(());
            }
            match (self.unready.is_empty(), self.has_sent) {
                (true, true) => {
                    return Err(self.standings.outlook(Instant::now()).ok_or(Stop::NotRetryable));
                }
                (true, false) => self.wait().await?,
                (false, _) => self.launch_when_ready().await?,
            }
            if !self.flights.all.is_empty() {
                return Ok(());
            }
        }
    }

    fn check_may_send(&mut self) -> Result<(), Stop> {
        let scope = Scope::current();
        let (made, cap) = (self.effort.attempts(), self.shared.pool.cap(&scope));
        let latitude =
            self.snapshot.as_ref().map(|snapshot| snapshot.latitude(self.effort.ledger()));
        match latitude {
            None if self.request.is_none() => return Err(Stop::BodyNotKept),
            _ if self.flights.is_harmless => {}
            Some(Latitude::Nowhere) => return Err(Stop::NotReplayable),
            Some(Latitude::SameEndpoint) => self.standings.pin(),
            _ => {}
        }
        self.standings.leaves_trials_until = (made > 0 && made + 1 >= cap).then_some(self.give_up);
        match self.has_sent {
            true if made >= cap => Err(Stop::AttemptsSpent),
            true if scope.has_expired() => Err(Stop::WaitTooLong),
            _ => Ok(()),
        }
    }

    /// The endpoint to try next, and whether it is a last resort.
    fn choose(&mut self) -> Option<(Pick, bool)> {
        let (now, allows_repeat) = (Instant::now(), !self.has_sent);
        let may_resort = !self.has_sent && self.unready.is_empty();
        // To look at every endpoint again after each refusal would take quadratic time.
        if may_resort
            && self.standings.has_begun_last_resorts()
            && let Some(pick) = self.standings.pick_last_resort(now)
        {
            return Some((pick, true));
        }
        let daring = if self.effort.attempts() == 0 { Daring::Canaries } else { Daring::Trials };
        let safest = self
            .snapshot
            .is_none()
            .then(|| self.standings.pick(Daring::Untroubled, allows_repeat, now));
        match safest.flatten().or_else(|| self.standings.pick(daring, allows_repeat, now)) {
            None if may_resort => Some((self.standings.pick_last_resort(now)?, true)),
            pick => Some((pick?, false)),
        }
    }

    fn launch_any(&mut self) -> bool {
        while let Some((pick, is_last_resort)) = self.choose() {
            let mut service = self.shared.service(pick.index);
            self.standings.set_busy(pick.index, true);
            if is_ready_now(&mut service) {
                self.launch(pick, service, is_last_resort);
                return true;
            }
            self.unready.push((pick, service));
        }
        false
    }

    async fn launch_when_ready(&mut self) -> Result<(), Outlook> {
        let until = self.give_up.min(Instant::now() + LOOK_AGAIN);
        let first_ready = poll_fn(|cx: &mut Context<'_>| {
            let mut polls = self
                .unready
                .iter_mut()
                .map(|(_, service)| service.poll_ready(cx).map_err(Error::wrap))
                .enumerate();
            polls
                .find(|(_, poll)| poll.is_ready())
                .map_or(Poll::Pending, |(position, poll)| poll.map(|result| (position, result)))
        });
        let Ok((position, readiness)) = self.effort.during(timeout_at(until, first_ready)).await
        else {
            return self.none_became_ready();
        };
        let (pick, service) = self.unready.remove(position);
        if let Err(error) = readiness {
            let error = Error::new(ErrorKind::Connect, Class::Unusable)
                .with_reason("the service has failed")
                .with_source(error);
            return self.land(pick.index, self.effort.unsent(), Err(error));
        }
        self.launch(pick, service, false);
        Ok(())
    }

    fn none_became_ready(&mut self) -> Result<(), Outlook> {
        let now = Instant::now();
        self.standings.forget_refusals();
        if self.has_sent && self.standings.can_repeat() {
            Err(self.standings.outlook(now).ok_or(Stop::NotRetryable))
        } else if now >= self.give_up {
            Err(self.refuse(
                Error::new(ErrorKind::QueueFull, Class::Unsuitable)
                    .with_reason("no endpoint became ready"),
            ))
        } else {
            Ok(())
        }
    }

    fn launch(&mut self, pick: Pick, mut service: S, is_last_resort: bool) {
        let Some(mut request) =
            self.request.take().or_else(|| self.snapshot.as_ref().map(Snapshot::request))
        else {
            return;
        };
        for (waiting, _) in self.unready.drain(..) {
            self.standings.set_busy(waiting.index, false);
        }
        let (pool, kind) = (&self.shared.pool, self.flights.kind);
        let gate = &pool.members[pick.index].gate;
        pool.lend_patience(pick.index, kind);
        if is_last_resort {
            request.extensions_mut().insert(LastResort);
        }
        self.flights.all.push(Flight {
            index: pick.index,
            sent: self.effort.send(&mut request, Some(gate.name())),
            made: self.effort.attempts() + self.flights.all.len() as u32,
            untried: self.standings.untried(),
            patience: gate.patience(kind).filter(|_| pool.config.hedge && self.flights.is_harmless),
            future: Box::pin(Observed::new(service.call(request), pick.usage)),
        });
    }

    fn hedge(&mut self) {
        let pool = &self.shared.pool;
        let has_attempts =
            self.effort.attempts() + (self.flights.all.len() as u32) < pool.cap(&Scope::current());
        let Some(pick) = has_attempts
            .then(|| self.standings.pick(Daring::Untroubled, false, Instant::now()))
            .flatten()
        else {
            return;
        };
        let mut service = self.shared.service(pick.index);
        if is_ready_now(&mut service) && pool.hedges.withdraw() {
            tracing::debug!(
                endpoint = &**pool.members[pick.index].gate.name(),
                "hedging an overdue call"
            );
            self.standings.set_busy(pick.index, true);
            self.launch(pick, service, false);
        }
    }

    /// No endpoint would take the request, so it waits in line for the soonest.
    async fn wait(&mut self) -> Result<(), Outlook> {
        let now = Instant::now();
        if let Some(refusal) = self.standings.soonest(now) {
            let wait = refusal.wait(now).unwrap_or(UNSTATED_WAIT);
            let may_wait = match &self.place {
                _ if !refusal.is_worth_waiting => false,
                Some(place) => place.pause(refusal.kind, wait).await,
                None if kit::after(now, wait) >= self.give_up => false,
                None => self.join_line().await.map(|()| true)?,
            };
            if !may_wait {
                return Err(self.refuse(refusal.error(now)));
            }
        } else if !self.standings.has_any() {
            return Err(self.refuse(
                Error::new(ErrorKind::NoEndpoint, Class::Unsuitable)
                    .with_reason("its route allows none"),
            ));
        }
        self.standings.forget_refusals();
        Ok(())
    }

    async fn join_line(&mut self) -> Result<(), Outlook> {
        let line = self.line();
        let joined = self.shared.pool.queue.join(line, self.bytes, self.give_up).await;
        self.place = Some(joined.map_err(|error| self.refuse(error))?);
        Ok(())
    }

    fn line(&self) -> u64 {
        self.standings.line(self.partition, Instant::now())
    }

    fn refuse(&mut self, error: Error) -> Outlook {
        let is_worth_waiting = error.verdict().class().retry_here();
        self.effort.record(self.effort.unsent(), None, Err(error));
        Err(if is_worth_waiting { Stop::WaitTooLong } else { Stop::NotRetryable })
    }
}
