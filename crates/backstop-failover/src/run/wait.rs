//! A run that no endpoint will take yet waits in line, unless that would be in vain.

use std::{
    ops::ControlFlow::{Break, Continue},
    time::Duration,
};

use backstop_core::{Class, Error, ErrorKind, HttpService, Resend, Stop, time};
use http_body::Body;
use tokio::time::Instant;

use super::{Flow, Run};

/// When to ask again after a refusal that names no wait.
const UNSTATED_WAIT: Duration = Duration::from_millis(100);

impl<S: HttpService<B>, B: Body, R: Resend<B>> Run<S, B, R> {
    /// Gets to the front of its line or, once there, waits for the soonest endpoint.
    pub(super) async fn wait(&mut self) -> Flow {
        let now = Instant::now();
        if let Some(refusal) = self.endpoints.soonest(now) {
            let wait = refusal.wait(now).unwrap_or(UNSTATED_WAIT);
            let has_waited = match &self.place {
                _ if !refusal.is_worth_waiting => false,
                Some(place) => place.pause(refusal.kind, wait).await,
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
        let line = self.line();
        match self.shared.pool.queue.join(line, self.bytes, self.give_up).await {
            Ok(place) => {
                self.place = Some(place);
                Continue(())
            }
            Err(error) => self.refuse(error),
        }
    }

    /// Ends the run with a refusal of failover's own.
    pub(super) fn refuse(&mut self, error: Error) -> Flow {
        let is_worth_waiting = error.verdict().class().retry_here();
        self.tracker.record(self.tracker.unsent(), None, Err(error));
        Break(Err(if is_worth_waiting { Stop::WaitTooLong } else { Stop::NotRetryable }))
    }

    fn line(&self) -> u64 {
        self.endpoints.line(self.partition, Instant::now())
    }
}
