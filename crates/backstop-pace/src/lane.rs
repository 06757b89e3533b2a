//! The pacing rules for one partition of one endpoint. They are given the time.

use std::time::Duration;

use backstop_core::{
    ErrorKind,
    kit::{self, Quota, Resource},
};
use tokio::time::Instant;

use crate::{bucket::Bucket, ramp::Ramp};

/// A 429 that names no wait holds others back only from the third in a row.
const UNEXPLAINED_IN_A_ROW: u32 = 3;
const UNEXPLAINED_PAUSE: Duration = Duration::from_millis(250);
const MAX_UNEXPLAINED_PAUSE: Duration = Duration::from_secs(10);

/// A call's place in its lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(crate) weight: u64,
    sent: Instant,
    /// The lane's totals, this call included.
    totals: Totals,
}

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    calls: u64,
    weight: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Lane {
    totals: Totals,
    /// The latest call whose response has been read for limits.
    mirrored: u64,
    buckets: Vec<(Resource, Bucket)>,
    /// When the buckets stop being believed, so that one wild header cannot shut the lane for good.
    buckets_expire: Option<Instant>,
    ramp: Option<Ramp>,
    unexplained: u32,
    unexplained_pauses: u32,
    pub(crate) last_used: Option<Instant>,
}

/// What some calls of this total weight take from a limit. Output cannot be known in advance.
fn cost(resource: Resource, calls: u64, weight: u64) -> u64 {
    match resource {
        Resource::Tokens | Resource::InputTokens => weight.max(calls),
        _ => calls,
    }
}

impl Lane {
    /// Notes a cooldown, which may have come from another replica.
    pub(crate) fn cool(&mut self, ends: Instant, now: Instant) {
        self.ramp = Some(Ramp::after(self.ramp, ends, now));
    }

    /// Why, and for how long, a call of this weight must wait, if it must.
    pub(crate) fn wait(&mut self, weight: u64, now: Instant) -> Option<(ErrorKind, Duration)> {
        self.ramp.take_if(|ramp| ramp.is_over(now));
        let believed =
            self.buckets_expire.map_or(Duration::ZERO, |at| at.saturating_duration_since(now));
        if believed.is_zero() {
            self.buckets.clear();
        }
        let waits = self
            .buckets
            .iter_mut()
            .map(|(resource, bucket)| bucket.wait(cost(*resource, 1, weight), now));
        let paced = waits.max().map(|wait| (ErrorKind::RateLimited, wait.min(believed)));
        paced
            .or_else(|| Some((ErrorKind::CoolingDown, self.ramp?.wait(now))))
            .filter(|(_, wait)| !wait.is_zero())
    }

    pub(crate) fn admit(&mut self, weight: u64, now: Instant) -> Ticket {
        for (resource, bucket) in &mut self.buckets {
            bucket.take(cost(*resource, 1, weight));
        }
        if let Some(ramp) = &mut self.ramp {
            ramp.admit();
        }
        self.totals = Totals {
            calls: self.totals.calls + 1,
            weight: self.totals.weight.wrapping_add(weight),
        };
        Ticket { weight, sent: now, totals: self.totals }
    }

    /// Gives back what a call took, since it was never sent.
    pub(crate) fn refund(&mut self, ticket: &Ticket) {
        for (resource, bucket) in &mut self.buckets {
            bucket.refund(cost(*resource, 1, ticket.weight));
        }
    }

    /// Takes the server's word for its limits, unless a later call has brought newer.
    pub(crate) fn mirror(
        &mut self,
        ticket: &Ticket,
        quotas: &[Quota],
        good_for: Duration,
        now: Instant,
    ) {
        // A ticket from beyond the totals is from before the lane was last forgotten.
        if !(self.mirrored..=self.totals.calls).contains(&ticket.totals.calls) {
            return;
        }
        self.mirrored = ticket.totals.calls;
        let calls = self.totals.calls - ticket.totals.calls;
        let weight = self.totals.weight.wrapping_sub(ticket.totals.weight);
        self.buckets_expire = Some(kit::after(now, good_for));
        self.buckets.clear();
        self.buckets.extend(quotas.iter().filter_map(|quota| {
            let spent = cost(quota.resource, calls, weight);
            Some((quota.resource, Bucket::mirror(quota, ticket.sent, spent, now)?))
        }));
    }

    pub(crate) fn served(&mut self) {
        (self.unexplained, self.unexplained_pauses) = (0, 0);
    }

    /// Notes a throttled call, and returns how long to hold the others back.
    pub(crate) fn throttled(
        &mut self,
        stated: Option<Duration>,
        is_cooling: bool,
        now: Instant,
    ) -> Option<Duration> {
        if let Some(ramp) = &mut self.ramp {
            ramp.throttled(now);
        }
        if stated.is_some() || is_cooling {
            return stated;
        }
        self.unexplained = self.unexplained.saturating_add(1);
        (self.unexplained >= UNEXPLAINED_IN_A_ROW).then(|| {
            self.unexplained_pauses = self.unexplained_pauses.saturating_add(1);
            kit::doubled(UNEXPLAINED_PAUSE, self.unexplained_pauses - 1, MAX_UNEXPLAINED_PAUSE)
        })
    }
}
