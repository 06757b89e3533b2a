//! A bulkhead's permits, which the bulkhead hands out and failover can wait for.
//!
//! A permit that is freed goes straight to a waiting request, so no newcomer can take it first.

mod line;
mod timing;
mod waiter;

use std::{fmt, sync::Arc, time::Duration};

use tokio::time::Instant;

use self::{line::Line, timing::Timing};
pub use self::{line::Priority, waiter::Waiter};
use crate::sync::Mutex;

/// A handle on the permits of one bulkhead.
#[derive(Clone, Default)]
pub struct Permits(Arc<Mutex<State>>);

/// The most calls that may be under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The user has set it.
    Fixed(usize),
    /// It is an estimate, and may soon rise.
    Learned(usize),
}

/// The bounds on the requests that wait for a permit.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueLimits {
    /// The most requests.
    pub requests: usize,
    /// The most bytes of their bodies.
    pub bytes: u64,
    /// The longest wait. With `None`, a request waits until its deadline, or else for 60 s.
    pub wait: Option<Duration>,
}

/// How a bulkhead stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occupancy {
    /// The most calls that may be under way, if there is a limit.
    pub limit: Option<usize>,
    /// The permits that are out.
    pub in_use: usize,
    /// The requests that are waiting for one.
    pub queued: usize,
    /// The requests so far that found it full, and went to another endpoint.
    pub spilled: u64,
    /// The requests so far that found it full, and were refused.
    pub shed: u64,
}

#[derive(Default)]
struct State {
    limit: Option<Limit>,
    in_use: usize,
    line: Line,
    timing: Timing,
    spilled: u64,
    shed: u64,
}

impl Limit {
    fn calls(self) -> usize {
        let (Self::Fixed(calls) | Self::Learned(calls)) = self;
        calls
    }
}

impl Occupancy {
    /// Whether there are more requests than the limit allows.
    pub fn is_crowded(&self) -> bool {
        self.limit.is_some_and(|limit| self.in_use + self.queued > limit)
    }
}

impl State {
    fn has_room(&self) -> bool {
        self.limit.is_none_or(|limit| self.in_use < limit.calls())
    }
}

impl Permits {
    /// Takes a permit if one is free.
    #[inline]
    pub fn try_acquire(&self) -> Option<Permit> {
        let mut state = self.0.lock();
        state.has_room().then(|| {
            state.in_use += 1;
            Permit { permits: self.clone(), in_flight: state.in_use, times: None }
        })
    }

    /// Changes the limit. Calls that are under way go on.
    pub fn set_limit(&self, limit: Option<Limit>) {
        let mut state = self.0.lock();
        state.limit = limit;
        self.grant(&mut state);
    }

    /// Changes the bounds, for the requests that join the queue from now on.
    pub fn set_queue_limits(&self, limits: QueueLimits) {
        self.0.lock().line.limits = limits;
    }

    /// How the bulkhead stands.
    pub fn occupancy(&self) -> Occupancy {
        let State { limit, in_use, ref line, spilled, shed, .. } = *self.0.lock();
        Occupancy { limit: limit.map(Limit::calls), in_use, queued: line.len(), spilled, shed }
    }

    /// Counts a request that has gone elsewhere for want of a permit.
    pub fn note_spill(&self) {
        self.0.lock().spilled += 1;
    }

    #[inline]
    fn grant(&self, state: &mut State) {
        while state.line.len() > 0 && state.has_room() {
            let now = Instant::now();
            let Some(ticket) = state.line.pop(state.timing.forecast(state.limit, now), now) else {
                return;
            };
            if ticket.offer(|| Permit {
                permits: self.clone(),
                in_flight: state.in_use + 1,
                times: None,
            }) {
                state.in_use += 1;
            }
        }
    }
}

/// Handles are equal if they are on the same permits.
impl PartialEq for Permits {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Permits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permits").finish_non_exhaustive()
    }
}

/// The right to make one call. Dropping it lets the next request through.
#[derive(Debug)]
pub struct Permit {
    permits: Permits,
    in_flight: usize,
    times: Option<(Instant, Duration)>,
}

impl Permit {
    /// How many permits were out once this one was.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Whether it is one of `permits`.
    pub fn is_from(&self, permits: &Permits) -> bool {
        self.permits == *permits
    }

    /// Notes when its call was sent, and how long that waited for its first output. The queue
    /// foretells its waits from these.
    pub fn set_times(&mut self, sent: Instant, waited: Duration) {
        self.times = Some((sent, waited));
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        let mut state = self.permits.0.lock();
        state.in_use -= 1;
        if let Some((sent, waited)) = self.times {
            let among = state.limit.map_or(0, Limit::calls).max(self.in_flight);
            state.timing.add(sent, waited, among, Instant::now());
        }
        self.permits.grant(&mut state);
    }
}

/// A permit that travels with a request. Of the request's copies, only one can take it.
#[derive(Clone, Debug)]
pub struct Handover(Arc<Mutex<Option<Permit>>>);

impl Handover {
    /// Sends `permit` on its way.
    pub fn new(permit: Permit) -> Self {
        Self(Arc::new(Mutex::new(Some(permit))))
    }

    /// Takes the permit, if it is one of `permits`.
    pub fn take(&self, permits: &Permits) -> Option<Permit> {
        self.0.lock().take_if(|permit| permit.is_from(permits))
    }
}
