use std::time::Duration;

use backstop_core::{
    ErrorKind,
    rate_limit::{Quota, Resource},
    time,
};
use tokio::time::Instant;

use crate::bucket::Bucket;

/// Why a call must wait, and for how long.
///
/// A queue takes a `RateLimited` wait for the time between turns, and a `CoolingDown` one for a
/// pause that all its waiters share.
pub(crate) type Delay = (ErrorKind, Duration);

/// Some calls, and their total weight.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub(crate) calls: u64,
    pub(crate) weight: u64,
}

impl Cost {
    pub(crate) fn one(weight: u64) -> Self {
        Self { calls: 1, weight }
    }

    /// What they take from a limit. Output cannot be known in advance.
    fn cost(self, resource: Resource) -> u64 {
        if is_by_weight(resource) { self.weight.max(self.calls) } else { self.calls }
    }
}

fn is_by_weight(resource: Resource) -> bool {
    matches!(resource, Resource::Tokens | Resource::InputTokens)
}

/// One limit that a server has stated.
#[derive(Debug)]
pub(crate) struct Limit {
    resource: Resource,
    allowance: Allowance,
    /// When it stops being believed, so that one wild header cannot shut a lane for good.
    pub(crate) expires: Instant,
}

#[derive(Debug)]
enum Allowance {
    Refills(Bucket),
    /// With no size stated there is no rate, only what is left until the reset.
    Left(i128),
}

impl Limit {
    /// The limit as it must be now, given its state when a call arrived at `then`.
    pub(crate) fn new(
        quota: &Quota,
        then: Instant,
        since: Cost,
        earlier: &[Self],
        good_for: Duration,
        now: Instant,
    ) -> Option<Self> {
        // Weights can be far too high, as for a cached prompt, so they hold nobody back until the
        // server itself says that half of the limit is used.
        if is_by_weight(quota.resource)
            && quota.limit.is_some_and(|limit| quota.remaining > limit / 2)
        {
            return None;
        }
        let spent = since.cost(quota.resource);
        let earlier = earlier.iter().find_map(|limit| match &limit.allowance {
            Allowance::Refills(bucket) if limit.resource == quota.resource => Some(bucket),
            _ => None,
        });
        let (allowance, good_for) = match quota.limit {
            Some(1..) => {
                (Allowance::Refills(Bucket::mirror(quota, then, spent, earlier, now)?), good_for)
            }
            _ if quota.reset.is_zero() => return None,
            _ => {
                let left = i128::from(quota.remaining) - i128::from(spent);
                (Allowance::Left(left), good_for.min(quota.reset))
            }
        };
        Some(Self { resource: quota.resource, allowance, expires: time::after(now, good_for) })
    }

    /// Whether its wait is this layer's reckoning, and not the server's own word.
    pub(crate) fn is_estimate(&self) -> bool {
        matches!(self.allowance, Allowance::Refills(_)) || is_by_weight(self.resource)
    }

    /// Whether calls can only wait for it to expire.
    pub(crate) fn is_used_up(&self) -> bool {
        matches!(self.allowance, Allowance::Left(..=0))
    }

    pub(crate) fn hold(&mut self, load: Cost, now: Instant) -> Delay {
        let (cost, believed) = (load.cost(self.resource), self.expires - now);
        match &mut self.allowance {
            Allowance::Left(..=0) => (ErrorKind::CoolingDown, believed),
            Allowance::Left(_) => (ErrorKind::RateLimited, Duration::ZERO),
            Allowance::Refills(bucket) => {
                let wait = bucket.wait(cost, now).min(believed);
                match bucket.is_overdrawn(cost) {
                    true => (ErrorKind::CoolingDown, wait),
                    false => (ErrorKind::RateLimited, wait),
                }
            }
        }
    }

    pub(crate) fn take(&mut self, load: Cost) {
        let cost = load.cost(self.resource);
        match &mut self.allowance {
            Allowance::Refills(bucket) => bucket.take(cost),
            Allowance::Left(left) => *left -= i128::from(cost),
        }
    }

    pub(crate) fn refund(&mut self, load: Cost) {
        let cost = load.cost(self.resource);
        match &mut self.allowance {
            Allowance::Refills(bucket) => bucket.refund(cost),
            Allowance::Left(left) => *left += i128::from(cost),
        }
    }
}
