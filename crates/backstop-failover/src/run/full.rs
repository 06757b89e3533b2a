//! A run that has found endpoints full waits for the first permit that any of them frees.

use std::{ops::ControlFlow::Continue, time::Duration};

use backstop_core::{
    ErrorKind, HttpService, Resend,
    permits::{Permit, Permits, Waiter},
    time,
};
use http_body::Body;
use tokio::time::{Instant, sleep};

use super::{Flow, Run};
use crate::{pool::Pick, refusal::Refusal};

/// A request waits at this many endpoints at most, so that a large pool costs no more.
const MAX_LINES: usize = 16;

/// However soon another endpoint may be free, one request does not ask it more often than this,
/// nor a whole line more often than that.
const LOOK_AGAIN: Duration = Duration::from_millis(100);
const LOOK_AGAIN_EACH: Duration = Duration::from_millis(2);

const REST: Duration = Duration::from_millis(10);

pub(super) struct FullEndpoints {
    waiter: Waiter,
    /// Those that have refused the request since it last waited.
    latest: Vec<(usize, Permits)>,
    /// The one that it would have gone to.
    first: Option<(usize, Permits)>,
    pub(super) granted: Option<(usize, Permit)>,
    /// Whether it has been given a permit, and has yet to send anything with it.
    was_granted: bool,
    /// Whether the endpoint that is being asked is sound, and whether any of `latest` is.
    is_asked_sound: bool,
    has_sound: bool,
}

impl FullEndpoints {
    pub(super) fn new(waiter: Waiter) -> Self {
        Self {
            waiter,
            latest: Vec::new(),
            first: None,
            granted: None,
            was_granted: false,
            is_asked_sound: true,
            has_sound: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.latest.is_empty()
    }

    /// A wait for a sound endpoint is better than a call that may never be answered.
    pub(super) fn may_ask(&mut self, pick: &Pick) -> bool {
        self.is_asked_sound = !pick.may_lose_answer;
        self.is_asked_sound || !self.has_sound
    }

    pub(super) fn add(&mut self, index: usize, permits: &Permits) {
        self.has_sound |= self.is_asked_sound;
        self.first.get_or_insert_with(|| (index, permits.clone()));
        if self.latest.len() < MAX_LINES {
            self.latest.push((index, permits.clone()));
        }
    }

    /// A permit that came during a wait for something else would lie idle.
    pub(super) fn leave(&mut self) {
        self.waiter.leave();
    }

    /// Notes that an attempt at this endpoint is really under way.
    pub(super) fn note_sent(&mut self, index: usize) {
        self.waiter.leave();
        self.was_granted = false;
        if let Some((_, permits)) = self.first.take().filter(|&(first, _)| first != index) {
            permits.note_spill();
        }
    }
}

impl<S: HttpService<B>, B: Body, R: Resend<B>> Run<S, B, R> {
    /// A refusal would use up a request whose body is not kept, so that takes its permit first.
    /// Returns `false` if the endpoint is full.
    pub(super) fn reserve(&mut self, index: usize) -> bool {
        let is_needed = self.snapshot.is_none() && self.full.granted.is_none();
        let gate = &self.shared.pool.members[index].gate;
        let Some(permits) = is_needed.then(|| gate.permits()).flatten() else { return true };
        self.full.granted = permits.try_acquire().map(|permit| (index, permit));
        if self.full.granted.is_none() {
            self.full.add(index, &permits);
            let refusal =
                Refusal { kind: ErrorKind::Overloaded, until: None, is_worth_waiting: true };
            self.endpoints.refuse(index, refusal);
        }
        self.full.granted.is_some()
    }

    /// The wait for a permit has a limit of its own, and so uses none of `max_wait`.
    fn renew_patience(&mut self) {
        let own = time::after(Instant::now(), self.shared.pool.config.max_wait);
        self.endpoints.give_up = self.deadline.map_or(own, |deadline| deadline.at.min(own));
    }

    /// A layer inside the bulkhead may refuse a request that has its permit. If it asked again at
    /// once, the permit would go round the waiting requests without end.
    pub(super) async fn rest_after_unused_permit(&mut self) {
        if std::mem::take(&mut self.full.was_granted) {
            sleep(REST).await;
        }
    }

    pub(super) async fn wait_for_permit(&mut self) -> Flow {
        // Those behind it in a line for something else can wait for a permit too.
        self.place = None;
        let (full, now) = (&mut self.full, Instant::now());
        let lines = std::mem::take(&mut full.latest);
        full.has_sound = false;
        lines.iter().for_each(|(_, permits)| full.waiter.join(permits, self.bytes));
        let queued = lines[0].1.occupancy().queued.try_into().unwrap_or(u32::MAX);
        let pause = LOOK_AGAIN.max(LOOK_AGAIN_EACH.saturating_mul(queued));
        let other = self.endpoints.soonest_stated(now).and_then(|refusal| refusal.wait(now));
        match full.waiter.wait(other.map_or(Duration::MAX, |wait| wait.max(pause))).await {
            Ok(granted) => {
                full.granted = granted.and_then(|permit| {
                    Some((lines.iter().find(|(_, permits)| permit.is_from(permits))?.0, permit))
                });
                full.was_granted = full.granted.is_some();
                if !full.was_granted {
                    self.endpoints.forget_refusals();
                }
                self.renew_patience();
                Continue(())
            }
            Err(error) => self.refuse(error),
        }
    }
}
