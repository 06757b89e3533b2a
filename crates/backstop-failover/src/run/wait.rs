//! A run that no endpoint will take yet waits in line, unless that would be in vain.

use std::{
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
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
        self.full.leave();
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
                    self.departure(Some(place.line())).during(place.pause(refusal.kind, wait)).await
                }
                None if time::after(now, wait) >= self.endpoints.give_up => false,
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
        self.full.leave();
        let line = self.line();
        let joined = self.shared.pool.queue.join(line, self.bytes, self.latest_turn());
        match self.departure(Some(line)).during(joined).await {
            Ok(place) => {
                self.place = Some(place);
                Continue(())
            }
            Err(error) => self.refuse(error),
        }
    }

    /// Ends the run with a refusal of failover's own.
    pub(super) fn refuse(&mut self, error: Error) -> Flow {
        let is_paced = error.kind().is_paced();
        if is_paced || matches!(error.kind(), ErrorKind::Overloaded | ErrorKind::QueueFull) {
            self.endpoints.note_shed();
        }
        if is_paced && !std::mem::replace(&mut self.is_overriding, true) {
            self.place = None;
            self.endpoints.forget_refusals();
            return Continue(());
        }
        let is_worth_waiting = error.verdict().class().retry_here();
        self.tracker.record(self.tracker.unsent(), None, Err(error));
        Break(Err(if is_worth_waiting { Stop::WaitTooLong } else { Stop::NotRetryable }))
    }

    pub(super) fn departure(&self, line: Option<u64>) -> Departure {
        let waited = line.map(|line| (self.shared.pool.clone(), line));
        Departure { endpoint: waited.as_ref().and_then(|_| self.endpoints.first_open()), waited }
    }

    fn line(&self) -> u64 {
        self.endpoints.line(self.partition, Instant::now())
    }

    /// A turn that leaves no time for the answer would be wasted. That time is an estimate, so it
    /// takes at most half of what is left.
    fn latest_turn(&self) -> Instant {
        let Some(deadline) = self.deadline else { return self.endpoints.give_up };
        let left = deadline.at.saturating_duration_since(Instant::now());
        self.endpoints.give_up.min(deadline.at - self.endpoints.answer_time().min(left / 2))
    }
}

/// Reports a caller who leaves a request that has had to wait in `line`.
pub(super) struct Departure {
    waited: Option<(Arc<Pool>, u64)>,
    endpoint: Option<usize>,
}

impl Departure {
    pub(super) async fn during<T>(mut self, wait: impl Future<Output = T>) -> T {
        let result = wait.await;
        self.waited = None;
        result
    }
}

impl Drop for Departure {
    fn drop(&mut self) {
        let Some((pool, line)) = &self.waited else { return };
        let is_paced = pool.queue.note_departure(*line).is_some_and(ErrorKind::is_paced);
        if let Some(index) = self.endpoint.filter(|_| is_paced) {
            pool.members[index].gate.evidence().note_shed();
        }
        let all = pool.members.iter().map(|member| member.gate.evidence());
        all.filter(|evidence| evidence.may_have_failures()).for_each(Evidence::note_departure);
    }
}
