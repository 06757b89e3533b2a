//! A request's attempts that are under way: one, or more if it is hedged.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use backstop_core::{attempts::AttemptStart, evidence::Workload, time};
use tokio::time::{Instant, timeout_at};

use crate::pool::Pool;

pub(crate) struct Flight<F> {
    pub(crate) index: usize,
    pub(crate) sent: AttemptStart,
    pub(crate) future: Pin<Box<F>>,
    /// The endpoint's patience when it left, while it may still start a hedge.
    pub(crate) patience: Option<Duration>,
}

/// An attempt that has ended.
pub(crate) struct EndedAttempt<T> {
    pub(crate) index: usize,
    pub(crate) sent: AttemptStart,
    pub(crate) result: T,
}

pub(crate) enum Event<T> {
    Landed(EndedAttempt<T>),
    Overdue,
}

pub(crate) struct Flights<F> {
    pub(crate) all: Vec<Flight<F>>,
    pub(crate) workload: Workload,
    pub(crate) is_harmless: bool,
}

impl<F> Flight<F> {
    /// As in the health layer, patience that has grown since the call left applies too.
    fn overdue_at(&self, pool: &Pool, workload: Workload) -> Option<Instant> {
        let patience = self.patience?.max(pool.patience(self.index, workload)?);
        Some(time::after(self.sent.started(), patience))
    }
}

impl<F: Future> Flights<F> {
    /// `under_way` is told the endpoint once an attempt is really under way, and not merely being
    /// refused.
    pub(crate) async fn next(
        &mut self,
        pool: &Pool,
        mut under_way: impl FnMut(usize),
    ) -> Event<F::Output> {
        loop {
            let due =
                self.all.iter().filter_map(|flight| flight.overdue_at(pool, self.workload)).min();
            let landing = poll_fn(|cx| {
                let landed = self.poll_landing(cx);
                if let Some(flight) = self.all.last().filter(|_| landed.is_pending()) {
                    under_way(flight.index);
                }
                landed
            });
            let landed = match due {
                None => return landing.await,
                Some(due) => timeout_at(due, landing).await,
            };
            if let Ok(event) = landed {
                return event;
            }
            let (workload, now) = (self.workload, Instant::now());
            if let Some(flight) = self
                .all
                .iter_mut()
                .find(|flight| flight.overdue_at(pool, workload).is_some_and(|at| at <= now))
            {
                flight.patience = None;
                return Event::Overdue;
            }
        }
    }

    fn poll_landing(&mut self, cx: &mut Context<'_>) -> Poll<Event<F::Output>> {
        for (position, flight) in self.all.iter_mut().enumerate() {
            if let Poll::Ready(result) = flight.future.as_mut().poll(cx) {
                let Flight { index, sent, .. } = self.all.remove(position);
                return Poll::Ready(Event::Landed(EndedAttempt { index, sent, result }));
            }
        }
        Poll::Pending
    }
}
