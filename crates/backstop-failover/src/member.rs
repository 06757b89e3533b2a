//! One endpoint as failover sees it, and a call's use of it.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use backstop_core::{
    Class, Error, Gate, SERVED_BY,
    body::ReadAhead,
    observe::{End, ObservedBody, Observer},
    sync::Mutex,
};
use http::{HeaderValue, Response};
use tokio::time::Instant;

use crate::balance::{LoadEstimate, Stamp};

/// No canary goes to a degraded endpoint this soon after a bad call.
const CANARY_PAUSE: Duration = Duration::from_millis(500);

/// A canary that this many requests have passed by no longer holds the next one back.
const CANARY_PASSES: u32 = 50;

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) gate: Gate,
    pub(crate) weight: u32,
    /// Only under least-loaded balancing.
    pub(crate) load: Option<LoadEstimate>,
    header: Option<HeaderValue>,
    canaries: Mutex<Canaries>,
    /// The calls in flight that their affinity key has brought here.
    keyed_calls: AtomicUsize,
}

#[derive(Debug, Default)]
struct Canaries {
    /// It wraps, which at worst lets one canary go early.
    latest: u8,
    is_out: bool,
    passes: u32,
}

impl Member {
    pub(crate) fn new(gate: Gate, weight: u32, load: Option<LoadEstimate>) -> Self {
        Self {
            header: HeaderValue::from_str(gate.name()).ok(),
            gate,
            weight,
            load,
            canaries: Mutex::default(),
            keyed_calls: AtomicUsize::default(),
        }
    }

    /// Lets a request find out whether a degraded endpoint has recovered, if it is time for one.
    pub(crate) fn canary(self: &Arc<Self>, now: Instant) -> Option<InFlightCall> {
        let is_paused = self.gate.last_bad_call().is_some_and(|at| now < at + CANARY_PAUSE);
        let mut canaries = self.canaries.lock();
        canaries.passes = canaries.passes.saturating_add(1);
        if is_paused || canaries.is_out && canaries.passes <= CANARY_PASSES {
            return None;
        }
        *canaries = Canaries { latest: canaries.latest.wrapping_add(1), is_out: true, passes: 0 };
        Some(InFlightCall::new(self, Some(canaries.latest)))
    }

    /// `None` where there is nothing to keep track of.
    #[inline]
    pub(crate) fn in_flight_call(self: &Arc<Self>) -> Option<InFlightCall> {
        self.load.is_some().then(|| InFlightCall::new(self, None))
    }

    /// Counts a call as one that its affinity key has brought here, until it ends.
    pub(crate) fn keyed(self: &Arc<Self>, call: Option<InFlightCall>) -> InFlightCall {
        let mut call = call.unwrap_or_else(|| InFlightCall::new(self, None));
        self.keyed_calls.fetch_add(1, Relaxed);
        call.is_keyed = true;
        call
    }

    pub(crate) fn has_keyed_calls(&self) -> bool {
        self.keyed_calls.load(Relaxed) > 0
    }

    #[inline]
    pub(crate) fn sign<B>(&self, response: &mut Response<B>) {
        if let Some(name) = &self.header {
            let _too_many_headers = response.headers_mut().try_insert(SERVED_BY, name.clone());
        }
    }
}

/// The body of a response from [`Failover`](crate::Failover).
pub type FailoverBody<B> = ReadAhead<ObservedBody<B, InFlightCall>>;

pub(crate) type Outcome<B> = Result<Response<FailoverBody<B>>, Error>;

/// A call's use of an endpoint of a [`Failover`](crate::Failover). It moves from the future into
/// the body.
// Kept to two words, since it is moved with the response through every layer above.
pub struct InFlightCall {
    member: Arc<Member>,
    started: Stamp,
    canary: Option<u8>,
    failed: Option<bool>,
    is_keyed: bool,
}

impl InFlightCall {
    fn new(member: &Arc<Member>, canary: Option<u8>) -> Self {
        let started = member.load.as_ref().map(LoadEstimate::begin).unwrap_or_default();
        Self { member: member.clone(), started, canary, failed: None, is_keyed: false }
    }
}

impl Observer for InFlightCall {
    fn output(&mut self) {
        if let Some(load) = &self.member.load {
            load.output(self.started);
        }
    }

    fn end(mut self, end: End) {
        self.failed = match end {
            End::Success => Some(false),
            End::Failure(verdict, _)
                if verdict.class().blames_endpoint() || verdict.class() == Class::Throttled =>
            {
                Some(true)
            }
            _ => None,
        };
    }
}

/// A pick can be dropped before it is ever sent, so the release is here and not in `end`.
impl Drop for InFlightCall {
    fn drop(&mut self) {
        if let Some(load) = &self.member.load {
            load.end(self.failed);
        }
        if self.is_keyed {
            self.member.keyed_calls.fetch_sub(1, Relaxed);
        }
        if let Some(canary) = self.canary {
            let mut canaries = self.member.canaries.lock();
            canaries.is_out &= canaries.latest != canary;
        }
    }
}

impl fmt::Debug for InFlightCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlightCall").field("endpoint", &self.member.gate).finish_non_exhaustive()
    }
}
