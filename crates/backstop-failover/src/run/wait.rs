//! A run that no endpoint will take yet waits in line, unless that would be in vain.

use std::{
    mem,
    ops::ControlFlow::{Break, Continue},
    time::Duration,
};

use backstop_core::{Class, Error, ErrorKind, HttpService, Resend, Stop, evidence::Evidence, time};
use http_body::Body;
use tokio::time::Instant;

use super::{Flow, Run};
use crate::pool::Pool;

/// When to ask again after a refusal that names no wait.
const UNSTATED_WAIT: Duration = Duration::from_millis(100);

impl<S: HttpService<B>, B: Body, R: Resend<B>> Run<S, B, R> {
    /// Gets to the front of its line or, once there, waits for the soonest endpoint.
    pub(super) async fn wait(&mut self) -> Flow {
        let now = Instant::now();
        if let Some(refusal) = self.endpoints.soonest(now) {
            // What is left of a rate limit is better spent on a request that has not failed.
            if refusal.kind != ErrorKind::CircuitOpen && self.tracker.ledger().may_be_poison() {
                self.tracker.record(self.tracker.unsent(), None, Err(refusal.error(now)));
                return Break(Err(Stop::FailsEverywhere));
            }
            let wait = refusal.wait(now).unwrap_or(UNSTATED_WAIT);
            let has_waited = match &self.place {
                _ if !refusal.is_worth_waiting || self.is_overriding => false,
                Some(place) => {
                    let departure = Departure { pool: &self.shared.pool, line: place.line() };
                    departure.during(place.pause(refusal.kind, wait)).await
                }
                None if time::after(now, wait) >= self.give_up => false,
                None => {
                    self.join_line().await?;
                    true
                }
            };
            if !has_waited {
                let error = match self.service_error.take_if(|_| refusal.kind == ErrorKind::Connect)
                {
                    Some(cause) => {
                        refusal.error(now).with_reason("the service has failed").with_source(cause)
                    }
                    None => refusal.error(now),
                };
                return self.refuse(error);
            }
        } else if !self.endpoints.has_any() {
            let error = Error::new(ErrorKind::NoEndpoint, Class::Unsuitable);
            return self.refuse(error.with_reason("its route allows none"));
        }
        self.endpoints.forget_refusals();
        Continue(())
    }

    /// Whether others are already waiting for the same endpoints.
    pub(super) fn would_jump_the_line(&self) -> bool {
        let queue = &self.shared.pool.queue;
        // Naming the line takes a look at every endpoint, which an empty queue makes needless.
        self.place.is_none() && !queue.is_empty() && queue.has_line(self.line())
    }

    pub(super) async fn join_line(&mut self) -> Flow {
        let (pool, line) = (&*self.shared.pool, self.line());
        let joined = pool.queue.join(line, self.bytes, self.latest_turn());
        match (Departure { pool, line }).during(joined).await {
            Ok(place) => {
                self.place = Some(place);
                Continue(())
            }
            Err(error) => self.refuse(error),
        }
    }

    /// Ends the run with a refusal of failover's own.
    pub(super) fn refuse(&mut self, error: Error) -> Flow {
        let is_paced = matches!(error.kind(), ErrorKind::RateLimited | ErrorKind::CoolingDown);
        if is_paced && !std::mem::replace(&mut self.is_overriding, true) {
            self.place = None;
            self.endpoints.forget_refusals();
            return Continue(());
        }
        let is_worth_waiting = error.verdict().class().retry_here();
        self.tracker.record(self.tracker.unsent(), None, Err(error));
        Break(Err(if is_worth_waiting { Stop::WaitTooLong } else { Stop::NotRetryable }))
    }

    fn line(&self) -> u64 {
        self.endpoints.line(self.partition, Instant::now())
    }

    /// A turn that leaves no time for the answer would be wasted. That time is an estimate, so it
    /// takes at most half of what is left.
    fn latest_turn(&self) -> Instant {
        let Some(deadline) = self.deadline else { return self.give_up };
        let left = deadline.at.saturating_duration_since(Instant::now());
        self.give_up.min(deadline.at - self.endpoints.answer_time().min(left / 2))
    }
}

/// Reports a caller who leaves while its request is waiting.
struct Departure<'a> {
    pool: &'a Pool,
    line: u64,
}

impl Departure<'_> {
    async fn during<T>(self, wait: impl Future<Output = T>) -> T {
        let result = wait.await;
        mem::forget(self);
        result
    }
}

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        self.pool.queue.note_departure(self.line);
        let all = self.pool.members.iter().map(|member| member.gate.evidence());
        all.filter(|evidence| evidence.may_have_failures()).for_each(Evidence::note_departure);
    }
}
