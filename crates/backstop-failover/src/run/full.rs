//! A run that has found endpoints full waits for the first permit that any of them frees.

use std::{ops::ControlFlow::Continue, time::Duration};

use backstop_core::{
    HttpService, Resend,
    permits::{Permit, Permits, Waiter},
};
use http_body::Body;
use tokio::time::Instant;

use super::{Flow, Run};

/// A request waits at this many endpoints at most, so that a large pool costs no more.
const MAX_LINES: usize = 16;

/// However soon another endpoint may be free, it is not asked more often than this.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

pub(super) struct FullEndpoints {
    waiter: Waiter,
    /// Those that have refused the request since it last waited.
    latest: Vec<(usize, Permits)>,
    /// The one that it would have gone to.
    first: Option<(usize, Permits)>,
    pub(super) granted: Option<(usize, Permit)>,
}

impl FullEndpoints {
    pub(super) fn new(waiter: Waiter) -> Self {
        Self { waiter, latest: Vec::new(), first: None, granted: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.latest.is_empty()
    }

    pub(super) fn add(&mut self, index: usize, permits: &Permits) {
        self.first.get_or_insert_with(|| (index, permits.clone()));
        if self.latest.len() < MAX_LINES {
            self.latest.push((index, permits.clone()));
        }
    }

    /// Notes that an attempt at this endpoint is really under way.
    pub(super) fn note_sent(&mut self, index: usize) {
        self.waiter.leave();
        if let Some((_, permits)) = self.first.take().filter(|&(first, _)| first != index) {
            permits.note_spill();
        }
    }
}

impl<S: HttpService<B>, B: Body, R: Resend<B>> Run<S, B, R> {
    pub(super) async fn wait_for_permit(&mut self) -> Flow {
        // Those behind it in a line for something else can wait for a permit too.
        self.place = None;
        let (full, now) = (&mut self.full, Instant::now());
        let lines = std::mem::take(&mut full.latest);
        lines.iter().for_each(|(_, permits)| full.waiter.join(permits, self.bytes));
        let other = self.endpoints.soonest_stated(now).and_then(|refusal| refusal.wait(now));
        match full.waiter.wait(other.map_or(Duration::MAX, |wait| wait.max(LOOK_AGAIN))).await {
            Ok(granted) => {
                full.granted = granted.and_then(|(from, permit)| {
                    Some((lines.iter().find(|(_, permits)| *permits == from)?.0, permit))
                });
                self.endpoints.forget_refusals();
                Continue(())
            }
            Err(error) => self.refuse(error),
        }
    }
}
