//! Draws a world from a seed: its endpoints, traffic and faults. All times are in seconds.

use std::ops::Range;

use fastrand::Rng;

use crate::overload::Overload;

/// The official SDKs wait this long, and so does a caller with no limit of its own.
pub(crate) const PATIENT: f64 = 600.0;

const STACK_DEADLINE: f64 = 30.0;

#[derive(Debug)]
pub(crate) struct World {
    pub(crate) seed: u64,
    /// `Stack`, whose default limits are for answers within 10 s, or else `llm::Client`.
    pub(crate) is_plain: bool,
    pub(crate) is_balanced: bool,
    /// How many times longer each endpoint takes than the first.
    pub(crate) endpoints: Vec<f64>,
    pub(crate) models: Vec<Model>,
    pub(crate) per_second: f64,
    pub(crate) seconds: f64,
    pub(crate) stream_share: f64,
    pub(crate) callers: Callers,
    pub(crate) poison: Poison,
    /// The first endpoint's stated limit, in requests a second, and as many seconds of them as it saves up.
    pub(crate) limit: Option<(f64, f64)>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) overload: Option<Overload>,
}

#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) share: f64,
    pub(crate) median: f64,
    pub(crate) sigma: f64,
    pub(crate) longest: f64,
}

#[derive(Debug)]
pub(crate) struct Callers {
    /// The share who wait only for some multiple of their model's 99th percentile.
    pub(crate) limited: f64,
    pub(crate) patience: f64,
    /// Whether they say so with a `Deadline`, or just leave.
    pub(crate) bring_deadlines: bool,
    /// The share who leave at any moment. They are not counted.
    pub(crate) fickle: f64,
}

/// One tenant's requests, which get a 500 wherever they go.
#[derive(Debug, PartialEq)]
pub(crate) enum Poison {
    None,
    Burst { at: f64, count: usize },
    Loop { per_second: f64 },
}

#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) endpoint: usize,
    pub(crate) kind: FaultKind,
    /// `None` for all of them.
    pub(crate) model: Option<usize>,
    pub(crate) share: f64,
    pub(crate) during: Range<f64>,
    pub(crate) fails_probes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FaultKind {
    Status(u16),
    Refuse,
    Hang,
    /// A stream goes silent after its first token.
    Stall,
    /// A stream breaks after its first token.
    Cut,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) id: u64,
    pub(crate) at: f64,
    pub(crate) model: usize,
    pub(crate) is_stream: bool,
    pub(crate) is_poison: bool,
    pub(crate) is_fickle: bool,
    /// How long its caller waits for the whole answer, if not for as long as output keeps coming.
    pub(crate) patience: Option<f64>,
}

pub(crate) fn log_uniform(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

fn any<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

impl Model {
    pub(crate) fn latency(&self, rng: &mut Rng) -> f64 {
        let normal =
            (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
        (self.median * (self.sigma * normal).exp()).clamp(0.01, self.longest)
    }

    pub(crate) fn p99(&self) -> f64 {
        (self.median * (2.33 * self.sigma).exp()).min(self.longest)
    }
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        // Most worlds are small, so that there can be many. One in a hundred can hold the top rate.
        let most_requests = match rng.u8(..100) {
            0 => 30_000.0,
            1..10 => 4000.0,
            _ => 600.0,
        };
        let (per_second, median, seconds) = loop {
            let per_second = log_uniform(rng, most_requests / 18_000.0, 2000.0);
            let median = log_uniform(rng, 0.01, 120.0);
            let seconds = most_requests * (0.5 + rng.f64() / 2.0) / per_second;
            if seconds >= (10.0 * median).max(10.0) {
                break (per_second, median, seconds);
            }
        };
        let is_plain = median < 0.5 && rng.bool();
        let longest = if is_plain { 4.0 } else { 300.0 };
        let has_many_models = rng.u8(..20) == 0;
        let models: Vec<_> = (0..rng.usize(if has_many_models { 5..=50 } else { 1..=4 }))
            .map(|rank| Model {
                share: if has_many_models {
                    1.0 / (rank + 1) as f64
                } else {
                    0.3_f64.powi(rank as i32)
                },
                median: (median * if rank == 0 { 1.0 } else { log_uniform(rng, 0.1, 10.0) })
                    .clamp(0.01, longest / 2.0),
                sigma: 0.1 + 1.1 * rng.f64(),
                longest,
            })
            .collect();
        let endpoints: Vec<_> = (0..rng.usize(1..=4))
            .map(|index| if index == 0 { 1.0 } else { log_uniform(rng, 0.5, 1.5) })
            .collect();
        // A balancer is told to use every replica, so the bare client has no fault of theirs to compare.
        let is_balanced = rng.f64() < 0.2;
        let faulty = if is_balanced { 1 } else { endpoints.len() };
        let is_troubled = rng.f64() < 0.75;
        let faults = (0..if is_troubled { rng.usize(1..=2) } else { 0 })
            .map(|_| Fault::new(rng, faulty, models.len(), seconds));
        let mut world = Self {
            seed,
            overload: None,
            is_plain,
            faults: faults.collect(),
            is_balanced,
            endpoints,
            models,
            per_second,
            seconds,
            stream_share: any(rng, [0.0, 0.05, 0.5, 1.0]),
            callers: Callers {
                limited: any(rng, [0.0, 0.1, 1.0]),
                patience: log_uniform(rng, 2.0, 10.0),
                bring_deadlines: rng.bool(),
                fickle: any(rng, [0.0, 0.0, 0.05, 0.6]),
            },
            poison: match rng.u8(..10) {
                0 => Poison::Burst { at: seconds * rng.f64(), count: rng.usize(5..50) },
                1 => Poison::Loop { per_second: per_second * log_uniform(rng, 0.05, 2.0) },
                _ => Poison::None,
            },
            limit: (rng.f64() < 0.2)
                .then(|| (per_second * log_uniform(rng, 0.5, 20.0), log_uniform(rng, 5.0, 60.0))),
        };
        world.overload = (rng.f64() < 0.15).then(|| Overload::new(rng, &world));
        world
    }

    pub(crate) fn arrivals(&self) -> Vec<Arrival> {
        let rng = &mut Rng::with_seed(self.seed);
        let mut poisson = |per_second: f64| {
            let gaps = std::iter::repeat_with(|| -(1.0 - rng.f64()).ln() / per_second);
            let times = gaps.scan(0.0, |at, gap| Some(std::mem::replace(at, *at + gap)));
            times.take_while(|&at| at < self.seconds).collect::<Vec<_>>()
        };
        let mut good = poisson(self.per_second);
        if let Some(Overload { surge, during, .. }) = &self.overload {
            good.extend(
                poisson(self.per_second * surge).into_iter().filter(|at| during.contains(at)),
            );
        }
        let poison = match self.poison {
            Poison::None => Vec::new(),
            Poison::Burst { at, count } => vec![at; count],
            Poison::Loop { per_second } => poisson(per_second),
        };
        let mut times: Vec<_> = good
            .into_iter()
            .map(|at| (at, false))
            .chain(poison.into_iter().map(|at| (at, true)))
            .collect();
        times.sort_by(|a, b| a.0.total_cmp(&b.0));
        let arrival = |(id, (at, is_poison)): (u64, (f64, bool))| {
            let mut draw = rng.f64() * self.models.iter().map(|model| model.share).sum::<f64>();
            let is_drawn = |model: &Model| {
                draw -= model.share;
                draw < 0.0
            };
            let model = self.models.iter().position(is_drawn).unwrap_or(0);
            let (is_fickle, usual) = (rng.f64() < self.callers.fickle, &self.models[model]);
            let patience = match is_fickle {
                true => Some(usual.median * rng.f64()),
                false => (rng.f64() < self.callers.limited)
                    .then(|| (usual.p99() * self.callers.patience).min(PATIENT)),
            };
            // `Stack` has a deadline of its own, which a queue at the server could outlast.
            let has_deadline = self.is_plain && self.overload.is_some();
            let patience =
                patience.into_iter().chain(has_deadline.then_some(STACK_DEADLINE)).reduce(f64::min);
            // Timers count in milliseconds.
            let at = (at * 1e3).ceil() / 1e3;
            Arrival {
                id,
                at,
                model,
                is_stream: rng.f64() < self.stream_share,
                is_poison,
                is_fickle,
                patience,
            }
        };
        (0..).zip(times).map(arrival).collect()
    }

    /// Whether some endpoint never has a fault, a limit or a capacity.
    pub(crate) fn has_healthy_endpoint(&self) -> bool {
        let is_healthy = |index: usize| {
            self.faults.iter().all(|fault| fault.endpoint != index)
                && (index > 0 || self.limit.is_none())
                && self.overload.as_ref().is_none_or(|overload| overload.workers[index].is_none())
        };
        (0..self.endpoints.len()).any(is_healthy)
    }

    pub(crate) fn has_faulty_backup(&self) -> bool {
        self.faults.iter().any(|fault| fault.endpoint > 0)
    }

    /// Whether one fault is on within the ten seconds after another has ended.
    pub(crate) fn has_faults_in_a_row(&self) -> bool {
        let follows = |first: &Fault, next: &Fault| {
            next.during.start < first.during.end + 10.0 && next.during.end > first.during.end
        };
        matches!(&self.faults[..], [a, b] if follows(a, b) || follows(b, a))
    }

    /// Whether there is no fault, poison or overload, and no limit that the traffic could reach.
    pub(crate) fn is_calm(&self) -> bool {
        let is_roomy = |(per_second, saved): (f64, f64)| {
            per_second > 3.0 * self.per_second && per_second * saved > 20.0
        };
        self.faults.is_empty()
            && self.overload.is_none()
            && self.poison == Poison::None
            && self.limit.is_none_or(is_roomy)
    }
}

impl Fault {
    fn new(rng: &mut Rng, endpoints: usize, models: usize, seconds: f64) -> Self {
        use FaultKind::*;
        let kind = any(
            rng,
            [Status(503), Status(503), Status(500), Status(502), Refuse, Hang, Hang, Stall, Cut],
        );
        let begins = if rng.f64() < 0.2 { 0.0 } else { seconds * rng.f64() * 0.7 };
        let lasts = if rng.f64() < 0.3 {
            log_uniform(rng, 0.2, 5.0)
        } else {
            seconds * log_uniform(rng, 0.05, 1.0)
        };
        let model = (kind != Refuse && rng.f64() < 0.3).then(|| rng.usize(..models));
        let share = if rng.f64() < 0.2 { log_uniform(rng, 0.02, 0.5) } else { 1.0 };
        Self {
            endpoint: if rng.f64() < 0.75 { 0 } else { rng.usize(..endpoints) },
            fails_probes: model.is_none()
                && share == 1.0
                && (kind == Refuse || !matches!(kind, Stall | Cut) && rng.bool()),
            kind,
            model,
            share,
            during: begins..begins + lasts,
        }
    }
}
