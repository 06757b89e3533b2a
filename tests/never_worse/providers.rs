//! What the endpoints do with each call. Both clients meet the same luck.

use fastrand::Rng;

use crate::{
    overload::Backlog,
    world::{Arrival, FaultKind, World},
};

/// The gaps in a stream after its first token.
pub(crate) const GAPS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Behaviour {
    /// The first output comes after `first`, and the end of a stream after `rest` more.
    Answer {
        first: f64,
        rest: f64,
    },
    Fault {
        kind: FaultKind,
        after: f64,
    },
    Throttle {
        wait: f64,
    },
}

/// The first endpoint's rate limit, as its headers state it.
#[derive(Clone, Copy)]
pub(crate) struct Quota {
    pub(crate) limit: f64,
    pub(crate) remaining: f64,
    pub(crate) reset: f64,
}

pub(crate) struct Providers {
    /// What the limit's bucket lacks, and since when.
    used: (f64, f64),
    /// Whether the stated limit was ever all but used up.
    pub(crate) has_run_out: bool,
    /// How many calls each request has made to each endpoint.
    calls: Vec<[u8; 4]>,
    backlogs: [Backlog; 4],
}

impl Providers {
    pub(crate) fn new(requests: usize) -> Self {
        Self {
            used: (0.0, 0.0),
            has_run_out: false,
            calls: vec![[0; 4]; requests],
            backlogs: Default::default(),
        }
    }

    pub(crate) fn repeats(&self) -> usize {
        self.calls.iter().map(|calls| usize::from(calls.iter().sum::<u8>().saturating_sub(1))).sum()
    }

    /// The requests that have been sent to any endpoint but the first.
    pub(crate) fn moved(&self) -> usize {
        self.calls.iter().filter(|calls| calls[1..] != [0; 3]).count()
    }

    pub(crate) fn call(
        &mut self,
        world: &World,
        arrival: &Arrival,
        endpoint: usize,
        now: f64,
    ) -> (Behaviour, Option<Quota>) {
        let earlier = &mut self.calls[arrival.id as usize][endpoint];
        let own = world.seed << 24 ^ arrival.id;
        let mut luck = Rng::with_seed(own ^ (u64::from(*earlier) << 2 | endpoint as u64) << 56);
        *earlier += 1;

        // The length of the answer is the request's own, wherever it goes.
        let (model, length) = (&world.models[arrival.model], &mut Rng::with_seed(!own));
        let total = (model.latency(length) * world.endpoints[endpoint]).min(model.longest);
        let first = if arrival.is_stream { total * (0.02 + 0.2 * length.f64()) } else { total };
        let quickly = (0.005 + 0.1 * luck.f64()).min(first);

        let fault = world.faults.iter().find(|fault| {
            fault.endpoint == endpoint
                && fault.during.contains(&now)
                && fault.model.is_none_or(|model| model == arrival.model)
                && (arrival.is_stream || !matches!(fault.kind, FaultKind::Stall | FaultKind::Cut))
                && luck.f64() < fault.share
        });
        if let Some(fault) = fault {
            let after = if matches!(fault.kind, FaultKind::Stall | FaultKind::Cut) {
                first
            } else {
                quickly
            };
            return (Behaviour::Fault { kind: fault.kind, after }, None);
        }
        let (wait, quota) = self.take_token(world, endpoint, now).unzip();
        let behaviour = match wait.flatten() {
            Some(wait) => Behaviour::Throttle { wait },
            None if arrival.is_poison => {
                Behaviour::Fault { kind: FaultKind::Status(500), after: quickly }
            }
            None => self.answer(world, endpoint, (first, total - first), now),
        };
        (behaviour, quota)
    }

    fn answer(&mut self, world: &World, endpoint: usize, work: (f64, f64), now: f64) -> Behaviour {
        let Some(overload) = &world.overload else {
            return Behaviour::Answer { first: work.0, rest: work.1 };
        };
        let (first, rest) = self.backlogs[endpoint].add(overload, endpoint, work, now);
        match overload.gateway_timeout.filter(|&limit| first > limit) {
            Some(after) => Behaviour::Fault { kind: FaultKind::Status(504), after },
            None => Behaviour::Answer { first, rest },
        }
    }

    fn take_token(
        &mut self,
        world: &World,
        endpoint: usize,
        now: f64,
    ) -> Option<(Option<f64>, Quota)> {
        let (per_second, saved) = world.limit.filter(|_| endpoint == 0)?;
        let limit = (per_second * saved).ceil().max(2.0);
        let used = (self.used.0 - (now - self.used.1) * per_second).max(0.0);
        let wait = (used + 1.0 > limit).then(|| ((used + 1.0 - limit) / per_second).ceil());
        let used = used + f64::from(wait.is_none());
        self.used = (used, now);
        self.has_run_out |= used + 1.0 > 0.9 * limit;
        Some((wait, Quota { limit, remaining: (limit - used).floor(), reset: used / per_second }))
    }
}
