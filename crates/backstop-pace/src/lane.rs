//! The pacing rules for one partition of one endpoint. They are given the time.

use std::{sync::Weak, time::Duration};

use backstop_core::{ErrorKind, rate_limit::Quota, time};
use tokio::{sync::Notify, time::Instant};

use crate::{
    limit::{Cost, Delay, Limit},
    ramp::Ramp,
};

/// A 429 that names no wait holds others back only from the third in a row.
const UNEXPLAINED_IN_A_ROW: u32 = 3;
const UNEXPLAINED_PAUSE: Duration = Duration::from_millis(250);
const MAX_UNEXPLAINED_PAUSE: Duration = Duration::from_secs(10);

/// A call's place in its lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Admission {
    number: u64,
    sent: Instant,
    /// The lane's totals, this call included.
    totals: Totals,
}

/// The calls that were let through and not refunded.
#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    calls: u64,
    weight: u128,
}

#[derive(Debug, Default)]
pub(crate) struct Lane {
    admitted: u64,
    totals: Totals,
    /// The latest call whose response has been read for limits.
    mirrored: u64,
    limits: Vec<Limit>,
    ramp: Option<Ramp>,
    unexplained: u32,
    /// The first waiter's, to ring when its wait may have become shorter.
    pub(crate) bell: Weak<Notify>,
}

impl Lane {
    /// Notes a cooldown, which may have come from another replica.
    pub(crate) fn cool(&mut self, ends: Instant, now: Instant) {
        self.ramp = Some(Ramp::after(self.ramp, ends, now));
    }

    /// What a call of this weight must wait for, if anything.
    pub(crate) fn hold(
        &mut self,
        weight: u64,
        heeds_estimates: bool,
        now: Instant,
    ) -> Option<Delay> {
        let expired = self.limits.extract_if(.., |limit| limit.expires <= now);
        if let Some(reset) = expired.filter(Limit::is_used_up).map(|limit| limit.expires).max() {
            // The other limits do not say what this one allows after its reset.
            self.limits.retain(Limit::is_used_up);
            self.cool(reset, now);
        }
        self.ramp.take_if(|ramp| ramp.is_over(now));
        let holds = self
            .limits
            .iter_mut()
            .filter(|limit| heeds_estimates || !limit.is_estimate())
            .map(|limit| limit.hold(Cost::one(weight), now));
        holds
            .max_by_key(|&(_, wait)| wait)
            .or_else(|| {
                Some((ErrorKind::CoolingDown, self.ramp.filter(|_| heeds_estimates)?.wait(now)))
            })
            .filter(|(_, wait)| !wait.is_zero())
    }

    pub(crate) fn admit(&mut self, weight: u64, now: Instant) -> Admission {
        self.limits.iter_mut().for_each(|limit| limit.take(Cost::one(weight)));
        if let Some(ramp) = &mut self.ramp {
            ramp.admit();
        }
        self.admitted += 1;
        self.totals.calls += 1;
        self.totals.weight += u128::from(weight);
        Admission { number: self.admitted, sent: now, totals: self.totals }
    }

    /// Gives back what a call took, and has not used.
    pub(crate) fn refund(&mut self, unused: Cost) {
        self.limits.iter_mut().for_each(|limit| limit.refund(unused));
        self.totals.calls = self.totals.calls.saturating_sub(unused.calls);
        self.totals.weight = self.totals.weight.saturating_sub(unused.weight.into());
        self.ring();
    }

    /// Takes the server's word for its limits, unless a later call has brought newer.
    pub(crate) fn mirror(
        &mut self,
        admission: &Admission,
        quotas: &[Quota],
        good_for: Duration,
        now: Instant,
    ) {
        // A number that has yet to be given out is from before the lane was last forgotten.
        if !(self.mirrored..=self.admitted).contains(&admission.number) {
            return;
        }
        self.mirrored = admission.number;
        let weight = self.totals.weight.saturating_sub(admission.totals.weight);
        let since = Cost {
            calls: self.totals.calls.saturating_sub(admission.totals.calls),
            weight: weight.try_into().unwrap_or(u64::MAX),
        };
        let limit = |quota| Limit::new(quota, admission.sent, since, &self.limits, good_for, now);
        self.limits = quotas.iter().filter_map(limit).collect();
        self.ring();
    }

    fn ring(&self) {
        if let Some(bell) = self.bell.upgrade() {
            bell.notify_one();
        }
    }

    pub(crate) fn served(&mut self) {
        self.unexplained = 0;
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
        let doublings = self.unexplained.checked_sub(UNEXPLAINED_IN_A_ROW)?;
        Some(time::doubled(UNEXPLAINED_PAUSE, doublings, MAX_UNEXPLAINED_PAUSE))
    }
}
