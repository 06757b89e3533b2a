//! One request's wait for a permit, at one bulkhead or at several.

use std::{fmt, mem, sync::Arc, time::Duration};

use http::Request;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{
    Permit, Permits,
    line::{Entry, Place, Priority},
};
use crate::{Class, Deadline, Error, ErrorKind, RequestContext, Verdict, sync::Mutex, time};

/// The longest wait of a request that has no deadline, unless the user has set one.
const DEFAULT_WAIT: Duration = Duration::from_secs(60);

/// A wait is broken off this often, or once in the time of an answer, since limits are learned
/// only when a request asks.
const ASK_AGAIN: Duration = Duration::from_secs(1);

/// A request that waits for the first permit of any bulkhead that it has [joined](Self::join).
pub struct Waiter {
    rank: usize,
    deadline: Option<Instant>,
    /// Its place in line, which a resend keeps.
    arrived: Option<Instant>,
    /// When it first joined a line.
    since: Option<Instant>,
    ask_again: Duration,
    ticket: Option<Arc<Ticket>>,
    places: Vec<(Permits, Place, Instant)>,
    /// The first bulkhead that has turned it away, and why.
    refusal: Option<(Permits, ErrorKind)>,
}

/// Where a bulkhead leaves the permit.
#[derive(Default)]
pub(super) struct Ticket {
    permit: Mutex<Option<Permit>>,
    bell: Notify,
}

impl Ticket {
    /// Returns whether the permit was taken, which it is not if another has come first.
    pub(super) fn offer(&self, permit: impl FnOnce() -> Permit) -> bool {
        let mut slot = self.permit.lock();
        let is_wanted = slot.is_none();
        slot.get_or_insert_with(permit);
        self.ring();
        is_wanted
    }

    pub(super) fn ring(&self) {
        self.bell.notify_one();
    }
}

impl Waiter {
    /// Reads the request's [`Priority`] and deadline. This allocates nothing.
    pub fn new<B>(request: &Request<B>) -> Self {
        Self {
            rank: request.extensions().get::<Priority>().copied().unwrap_or_default().rank(),
            deadline: Deadline::of(request).map(|Deadline(at)| at),
            arrived: RequestContext::of(request).arrived,
            since: None,
            ask_again: ASK_AGAIN,
            ticket: None,
            places: Vec::new(),
            refusal: None,
        }
    }

    /// Joins the line for `permits` with a body of this size, if there is room and time.
    pub fn join(&mut self, permits: &Permits, bytes: u64) {
        if self.places.iter().any(|(joined, ..)| joined == permits) {
            return;
        }
        let (state, now) = (&mut *permits.0.lock(), Instant::now());
        let since = *self.since.get_or_insert(now);
        // A turn that leaves no time for the answer would be wasted. That time is an estimate, so
        // it takes at most half of what there is.
        let by_deadline =
            self.deadline.map(|at| at - state.timing.answer_time().min((at - since) / 2));
        let by_limit = state.line.limits.wait.map(|wait| time::after(since, wait));
        let give_up = by_deadline.into_iter().chain(by_limit).min();
        let give_up = give_up.unwrap_or_else(|| time::after(since, DEFAULT_WAIT));
        state.timing.forget_best(give_up - since, now);
        self.ask_again = self.ask_again.max(state.timing.answer_time());
        let since = self.arrived.unwrap_or(since);
        let ticket = self.ticket.get_or_insert_default().clone();
        let (entry, forecast) =
            (Entry { ticket, bytes, since, give_up }, state.timing.forecast(state.limit, now));
        match state.line.push(self.rank, entry, forecast, now) {
            Ok(place) => self.places.push((permits.clone(), place, give_up)),
            Err(kind) => _ = self.refusal.get_or_insert_with(|| (permits.clone(), kind)),
        }
        permits.grant(state);
    }

    /// Waits for a permit. Returns `None` after at most `limit`, and then keeps its places. Fails
    /// once every bulkhead has shed the request.
    pub async fn wait(&mut self, limit: Duration) -> Result<Option<Permit>, Error> {
        let until = Instant::now() + limit.min(self.ask_again);
        loop {
            let now = Instant::now();
            self.places.retain(|(permits, place, give_up)| {
                let line = &mut permits.0.lock().line;
                if *give_up <= now {
                    line.remove(*place);
                }
                let is_waiting = line.contains(*place);
                if !is_waiting {
                    self.refusal.get_or_insert_with(|| (permits.clone(), ErrorKind::Overloaded));
                }
                is_waiting
            });
            let Some(ticket) = self.ticket.clone() else { return Err(self.shed()) };
            if ticket.permit.lock().is_some() {
                return Ok(self.leave());
            }
            let Some(give_up) = self.places.iter().map(|&(.., give_up)| give_up).min() else {
                return Err(self.shed());
            };
            if now >= until {
                return Ok(None);
            }
            let _timed_out = timeout_at(until.min(give_up), ticket.bell.notified()).await;
        }
    }

    /// Leaves every line, and returns the permit if one has come.
    pub fn leave(&mut self) -> Option<Permit> {
        for (permits, place, _) in mem::take(&mut self.places) {
            permits.0.lock().line.remove(place);
        }
        self.refusal = None;
        // It is in no line now, so no other permit can come.
        self.ticket.take()?.permit.lock().take()
    }

    fn shed(&mut self) -> Error {
        let (kind, wait) = match self.refusal.take() {
            Some((permits, kind)) => {
                let mut state = permits.0.lock();
                state.shed += 1;
                let forecast = state.timing.forecast(state.limit, Instant::now());
                (kind, Some(forecast.wait(state.line.ahead_of(self.rank))))
            }
            None => (ErrorKind::Overloaded, None),
        };
        // This class tells a retry layer outside not to put the request back in line.
        Error::new(kind, Verdict::new(Class::Unsuitable).with_wait(wait))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        for (permits, place, _) in &self.places {
            permits.0.lock().line.note_departure(*place, Instant::now());
        }
        self.leave();
    }
}

impl fmt::Debug for Waiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiter").finish_non_exhaustive()
    }
}
