//! Chooses an endpoint for a run's next attempt, and starts it.

use std::{
    future::poll_fn,
    ops::ControlFlow::{Break, Continue},
    task::{Context, Poll},
    time::Duration,
};

use backstop_core::{
    Class, Error, ErrorKind, HttpService, RequestContext, Resend, observe::Observed,
    permits::Handover, resend::Snapshot,
};
use http_body::Body;
use tokio::time::{Instant, timeout_at};

use super::{Flow, Run};
use crate::{
    flights::Flight,
    pool::{Pick, Tolerance, Turn},
    services::readiness,
};

/// While only services that are not ready are left, the others are looked at again this often.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

impl<S: HttpService<B>, B: Body, R: Resend<B>> Run<S, B, R> {
    /// Starts an attempt at the best endpoint whose service is ready, if there is one.
    pub(super) fn launch_any(&mut self) -> bool {
        while let Some((pick, is_last_resort)) = self.choose() {
            if !self.reserve(pick.index) {
                continue;
            }
            let mut service = self.shared.service(pick.index);
            self.endpoints.set_busy(pick.index, true);
            match readiness(&mut service) {
                Poll::Ready(Ok(())) => {
                    self.launch(pick, service, is_last_resort);
                    return true;
                }
                Poll::Ready(Err(error)) => self.discard(pick.index, error),
                Poll::Pending => self.unready.push((pick, service)),
            }
        }
        false
    }

    /// Gives up an endpoint whose service has failed in `poll_ready`. That costs no attempt.
    pub(crate) fn discard(&mut self, index: usize, error: Error) {
        let endpoint = &**self.shared.pool.members[index].gate.name();
        tracing::debug!(endpoint, %error, "an endpoint's service has failed");
        self.endpoints.set_broken(index);
        self.service_error = Some(error);
    }

    /// Waits a while for any of the services that were not ready, and starts an attempt there.
    pub(super) async fn launch_when_ready(&mut self) -> Flow {
        self.full.leave();
        let until = self.endpoints.give_up.min(Instant::now() + LOOK_AGAIN);
        let any_ready = poll_fn(|cx| poll_any_ready(&mut self.unready, cx));
        match self.tracker.during(timeout_at(until, any_ready)).await {
            Ok((pick, Ok(service))) => {
                self.launch(pick, service, false);
                Continue(())
            }
            Ok((pick, Err(error))) => {
                self.discard(pick.index, error);
                Continue(())
            }
            Err(_elapsed) => self.none_became_ready(),
        }
    }

    /// Starts one more attempt beside an overdue one, if that is allowed and can be done at once.
    pub(super) fn hedge(&mut self) {
        let pool = &self.shared.pool;
        // A call that is slow at a crowded endpoint is only queued, and a copy would add to the load.
        let is_crowded = |index: usize| {
            pool.members[index]
                .gate
                .permits()
                .is_some_and(|permits| permits.occupancy().is_crowded())
        };
        if self.attempts_begun() >= self.max_attempts
            || !self.full.is_empty()
            || self.flights.all.iter().any(|flight| is_crowded(flight.index))
            || !self.snapshot.as_ref().is_some_and(Snapshot::is_complete)
        {
            return;
        }
        let Some(pick) = self.endpoints.pick(Tolerance::Untroubled, false, Instant::now()) else {
            return;
        };
        let mut service = self.shared.service(pick.index);
        match readiness(&mut service) {
            Poll::Ready(Ok(())) if pool.hedges.withdraw() => {
                let endpoint = &**pool.members[pick.index].gate.name();
                tracing::debug!(endpoint, "hedging an overdue call");
                self.endpoints.set_busy(pick.index, true);
                self.launch(pick, service, false);
            }
            Poll::Ready(Err(error)) => self.discard(pick.index, error),
            _ => {}
        }
    }

    /// The next endpoint, and whether it is a last resort.
    fn choose(&mut self) -> Option<(Pick, bool)> {
        let now = Instant::now();
        if let Some(&(index, _)) = self.full.granted.as_ref() {
            match self.endpoints.pick_granted(index, now) {
                Some((pick, is_last_resort)) => {
                    return Some((pick, is_last_resort || self.is_overriding));
                }
                None => self.full.granted = None,
            }
        }
        // To look at every endpoint again after each refusal would take quadratic time.
        if self.endpoints.has_begun_last_resorts()
            && let Some(pick) = self.pick_last_resort(now)
        {
            return Some((pick, true));
        }
        match self.pick_usual(now) {
            Some(pick) if !self.full.may_ask(&pick) => None,
            Some(pick) => Some((pick, self.is_overriding)),
            None => Some((self.pick_last_resort(now)?, true)),
        }
    }

    fn pick_usual(&self, now: Instant) -> Option<Pick> {
        let pick = |tolerance| self.endpoints.pick(tolerance, !self.has_failed, now);
        // With no snapshot, even a refusal would use up the request.
        let safest = if self.snapshot.is_none() { pick(Tolerance::Untroubled) } else { None };
        let tolerance =
            if self.tracker.attempts() == 0 { Tolerance::Canaries } else { Tolerance::Trials };
        safest.or_else(|| pick(tolerance))
    }

    fn pick_last_resort(&mut self, now: Instant) -> Option<Pick> {
        if self.has_failed || !self.unready.is_empty() || !self.full.is_empty() {
            return None;
        }
        self.endpoints.pick_last_resort(now)
    }

    fn none_became_ready(&mut self) -> Flow {
        let now = Instant::now();
        self.endpoints.forget_refusals();
        if self.has_failed && self.endpoints.can_repeat() {
            Break(self.endpoints.outlook(now))
        } else if now >= self.endpoints.give_up {
            let error = Error::new(ErrorKind::QueueFull, Class::Unsuitable);
            self.refuse(error.with_reason("no endpoint became ready"))
        } else {
            Continue(())
        }
    }

    fn launch(&mut self, pick: Pick, mut service: S, is_last_resort: bool) {
        let request = self.request.take().or_else(|| self.snapshot.as_ref()?.request());
        // An earlier attempt may have read past the cap meanwhile. The resend rules then end the run.
        let Some(mut request) = request else { return };
        for (passed_over, _) in self.unready.drain(..) {
            self.endpoints.set_busy(passed_over.index, false);
        }
        let pool = &self.shared.pool;
        let gate = &pool.members[pick.index].gate;
        let turn = Turn {
            index: pick.index,
            made: self.attempts_begun(),
            untried: self.endpoints.untried(),
            is_harmless: self.flights.is_harmless,
            is_body_kept: self.snapshot.as_ref().is_some_and(|kept| !kept.is_too_large()),
            is_last_resort,
        };
        let context = RequestContext::of_mut(&mut request);
        pool.place(context, turn);
        let granted = self.full.granted.take().filter(|&(index, _)| index == pick.index);
        context.permit = granted.map(|(_, permit)| Handover::new(permit));
        let flight = Flight {
            index: pick.index,
            sent: self.tracker.send(&mut request, Some(gate.name())),
            patience: (pool.config.hedge && self.flights.is_harmless)
                .then(|| pool.patience(pick.index, self.flights.workload))
                .flatten(),
            future: Box::pin(Observed::new(service.call(request), pick.in_flight_call)),
        };
        self.flights.all.push(flight);
    }

    fn attempts_begun(&self) -> u32 {
        self.tracker.attempts() + self.flights.all.len() as u32
    }
}

/// Takes out the first service that is ready, or has failed.
fn poll_any_ready<S: HttpService<B>, B>(
    unready: &mut Vec<(Pick, S)>,
    cx: &mut Context<'_>,
) -> Poll<(Pick, Result<S, Error>)> {
    for (position, (_, service)) in unready.iter_mut().enumerate() {
        if let Poll::Ready(readiness) = service.poll_ready(cx).map_err(Error::wrap) {
            let (pick, service) = unready.remove(position);
            return Poll::Ready((pick, readiness.map(|()| service)));
        }
    }
    Poll::Pending
}
