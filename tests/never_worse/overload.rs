//! Endpoints that have a capacity, and a surge of traffic that may exceed it.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

use fastrand::Rng;

use crate::world::{World, log_uniform};

#[derive(Debug)]
pub(crate) struct Overload {
    /// How many calls each endpoint can work on at once, if not any number.
    pub(crate) workers: Vec<Option<usize>>,
    /// Whether the delay is shared out in proportion to the calls' lengths, and is no wait in line.
    slows: bool,
    /// The mean length of a call.
    mean: f64,
    /// When a proxy in front answers 504. The work is done all the same.
    pub(crate) gateway_timeout: Option<f64>,
    /// The further traffic, as a multiple of the usual.
    pub(crate) surge: f64,
    pub(crate) during: Range<f64>,
}

impl Overload {
    pub(crate) fn new(rng: &mut Rng, world: &World) -> Self {
        let models = &world.models;
        let work = models
            .iter()
            .map(|model| model.share * model.median * (model.sigma.powi(2) / 2.0).exp());
        let mean = work.sum::<f64>() / models.iter().map(|model| model.share).sum::<f64>();
        let workers = (0..world.endpoints.len()).map(|index| {
            let count = (world.per_second * mean / log_uniform(rng, 0.3, 0.9)).ceil() as usize;
            (index == 0 || rng.bool()).then_some(count)
        });
        let workers: Vec<_> = workers.collect();
        let begins = if rng.f64() < 0.2 { 0.0 } else { world.seconds * rng.f64() * 0.7 };
        let longest = models.iter().map(|model| model.p99()).fold(0.0, f64::max);
        // The surge is measured against the capacity, which one worker can put far above the load.
        let capacity = workers[0].unwrap_or(1) as f64 / mean / world.per_second;
        let surge = (capacity * log_uniform(rng, 1.1, 4.0) - 1.0).min(20.0);
        Self {
            workers,
            mean,
            slows: rng.bool(),
            gateway_timeout: rng.bool().then(|| longest * log_uniform(rng, 2.0, 10.0)),
            surge,
            during: begins..begins + world.seconds * log_uniform(rng, 0.1, 2.0) / surge.max(2.0),
        }
    }
}

/// When each of an endpoint's busy workers will be free, in microseconds.
#[derive(Clone, Default)]
pub(crate) struct Backlog(BinaryHeap<Reverse<u64>>);

impl Backlog {
    /// Takes a call, and returns how long it needs until its first output and from then on.
    pub(crate) fn add(
        &mut self,
        overload: &Overload,
        endpoint: usize,
        (first, rest): (f64, f64),
        now: f64,
    ) -> (f64, f64) {
        let Some(workers) = overload.workers[endpoint] else { return (first, rest) };
        let seconds = |Reverse(micros): Reverse<u64>| micros as f64 / 1e6;
        while self.0.peek().is_some_and(|&end| seconds(end) <= now) {
            self.0.pop();
        }
        let free = (self.0.len() >= workers).then(|| self.0.pop()).flatten();
        let wait = free.map_or(0.0, |end| seconds(end) - now);
        self.0.push(Reverse(((now + wait + first + rest) * 1e6) as u64));
        let stretch = 1.0 + wait / overload.mean;
        if overload.slows { (first * stretch, rest * stretch) } else { (wait + first, rest) }
    }
}
