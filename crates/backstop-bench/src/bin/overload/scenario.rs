//! Who calls which server, when, and for how much work.

use std::{ops::Range, time::Duration};

use backstop_test::Work;
use fastrand::Rng;

use crate::server::Server;

/// The standard deviation of the logarithm of a call's length.
const SPREAD: f64 = 0.3;

pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) seed: u64,
    pub(crate) server: Server,
    /// How long each caller waits for the last byte of its answer.
    pub(crate) deadline: Duration,
    /// The share of a call's work that comes after its first output.
    streamed: f64,
    flows: Vec<Flow>,
}

/// Calls that arrive at random, whether or not earlier ones have been answered.
struct Flow {
    per_second: f64,
    /// The mean seconds of work in a call.
    length: f64,
    seconds: Range<f64>,
}

impl Scenario {
    fn new(name: &'static str, server: Server, deadline: u64) -> Self {
        let deadline = Duration::from_secs(deadline);
        Self { name, seed: 0, server, deadline, streamed: 0.0, flows: Vec::new() }
    }

    fn flow(mut self, per_second: f64, length: f64, seconds: Range<f64>) -> Self {
        self.flows.push(Flow { per_second, length, seconds });
        self
    }

    /// The calls in the order of their arrival, which is the same for every contender.
    pub(crate) fn arrivals(&self) -> Vec<(Duration, Work)> {
        let mut luck = Rng::with_seed(self.seed);
        let mut arrivals = Vec::new();
        for Flow { per_second, length, seconds } in &self.flows {
            let span = seconds.end - seconds.start;
            for _ in 0..(per_second * span).round() as usize {
                let at = Duration::from_secs_f64(seconds.start + luck.f64() * span);
                let length = Duration::from_secs_f64(length * log_normal(&mut luck));
                let rest = length.mul_f64(self.streamed);
                arrivals.push((at, Work { first: length - rest, rest }));
            }
        }
        arrivals.sort_by_key(|(at, _)| *at);
        arrivals
    }
}

/// A factor whose mean is 1.
fn log_normal(luck: &mut Rng) -> f64 {
    let radius = (-2.0 * (1.0 - luck.f64()).ln()).sqrt();
    let normal = radius * (std::f64::consts::TAU * luck.f64()).cos();
    (SPREAD * normal - SPREAD * SPREAD / 2.0).exp()
}

pub(crate) fn all(seed: u64) -> Vec<Scenario> {
    use Server::{Brownout, Queueing, Sharing, Unlimited};

    let (new, secs) = (Scenario::new, Duration::from_secs);
    let mut scenarios = vec![
        // The server does 40 a second, so it clears the backlog within the deadline.
        new("surge", Queueing(8), 10).flow(24.0, 0.2, 0.0..20.0).flow(75.0, 0.2, 4.0..6.0),
        // The server does 80 a second, and is asked for 160.
        new("double", Queueing(4), 1).flow(40.0, 0.05, 0.0..15.0).flow(120.0, 0.05, 4.0..12.0),
        // The server falls from 16 a second to 4.
        new("brownout", Brownout { workers: 16, lost: 12, after: secs(20), lasting: secs(20) }, 10)
            .flow(12.0, 1.0, 0.0..80.0),
        // The load is 75% of the capacity, and triples for 15 s.
        new("504s", Sharing { workers: 20, gateway_timeout: secs(8) }, 30)
            .flow(15.0, 1.0, 0.0..90.0)
            .flow(30.0, 1.0, 30.0..45.0),
        // One call in ten is a hundred times as long, and the load triples from 55% for 60 s.
        new("mixed", Queueing(16), 60)
            .flow(3.6, 0.2, 0.0..200.0)
            .flow(0.4, 20.0, 0.0..200.0)
            .flow(7.2, 0.2, 80.0..140.0)
            .flow(0.8, 20.0, 80.0..140.0),
        // The server does 5 a second, and is asked for 10.
        Scenario { streamed: 0.95, ..new("streams", Queueing(100), 60) }
            .flow(3.0, 20.0, 0.0..300.0)
            .flow(7.0, 20.0, 100.0..200.0),
        // In these two, any limit can only do harm.
        new("burst", Unlimited, 10).flow(5.0, 2.0, 0.0..30.0).flow(600.0, 2.0, 15.0..16.0),
        new("slower", Unlimited, 5).flow(30.0, 0.2, 0.0..8.0).flow(30.0, 1.2, 8.0..30.0),
    ];
    let mut seeds = Rng::with_seed(seed);
    scenarios.iter_mut().for_each(|scenario| scenario.seed = seeds.u64(..));
    scenarios
}
