//! Learns an endpoint's capacity from how its calls slow down. These rules are given the time.
//!
//! Each call that is followed gives the number that were under way when it was sent, and its wait
//! for first output over the usual for its workload. Where the one grows in step with the other,
//! the server is queueing.

mod control;
mod detect;
mod fit;
mod sample;
mod usual;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use backstop_core::{Partition, evidence::Workload};
use tokio::time::Instant;

pub(crate) use self::sample::Ending;
use self::{
    control::{Controller, Round},
    detect::{Detector, points_of},
    sample::{Point, Sample, mean},
    usual::Usual,
};

const MAX_SAMPLES: usize = 128;

/// Under a steady load, this many calls are followed in the time of one usual wait, and no more
/// than one in `LEAST_SPACING`. So is each that raises the load by `RISE`.
const SAMPLES_PER_WAIT: f64 = 16.0;
const LEAST_SPACING: f64 = 0.005;
const RISE: f64 = 1.03;

/// A limit is raised once no permit has been freed for this many times the usual call.
const BLOCKED: f64 = 8.0;

/// A limit is dropped once no request has met it for this long, and for this many usual calls.
const UNNEEDED: f64 = 60.0;
const UNNEEDED_CALLS: f64 = 20.0;

/// The most partitions that are let past the limit.
const MAX_EXEMPT: usize = 1024;

/// A call that the learner wants to hear of.
#[derive(Clone, Copy)]
pub(crate) struct Tracked {
    workload: Workload,
    /// `None` for one that is exempt from the limit.
    number: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Learner {
    usual: Usual,
    /// In the order sent.
    samples: VecDeque<Sample>,
    calls: u64,
    /// When a call was last followed for its time alone, and the highest load since.
    last_followed: Option<(Instant, f64)>,
    detector: Detector,
    limited: Option<Limited>,
}

struct Limited {
    controller: Controller,
    last_needed: Instant,
    last_admitted: Instant,
    /// The partitions whose calls are answered sooner than others get through the queue.
    exempt: HashSet<Partition>,
}

impl Learner {
    #[inline]
    pub(crate) fn limit(&self) -> Option<usize> {
        self.limited.as_ref().map(|limited| limited.controller.limit())
    }

    /// Notes a call that has its permit.
    #[inline]
    pub(crate) fn begin(
        &mut self,
        workload: Workload,
        in_flight: usize,
        now: Instant,
        is_telling: impl FnOnce() -> bool,
    ) -> Option<Tracked> {
        let (number, in_flight) = (self.calls, in_flight as f64);
        self.calls += 1;
        if let Some(limited) = &mut self.limited {
            limited.last_admitted = now;
            let unneeded = (now - limited.last_needed).as_secs_f64();
            if unneeded > UNNEEDED.max(UNNEEDED_CALLS * self.usual.hold()) {
                (self.limited, self.detector) = (None, Detector::default());
            }
        }
        let spacing = (self.usual.first() / SAMPLES_PER_WAIT).max(LEAST_SPACING);
        match &mut self.last_followed {
            Some((at, highest)) if (now - *at).as_secs_f64() < spacing => {
                if in_flight < *highest * RISE {
                    return None;
                }
                *highest = in_flight;
            }
            last => *last = Some((now, in_flight)),
        }
        is_telling().then(|| {
            self.follow(Sample {
                number,
                workload,
                in_flight,
                sent: now,
                ended: None,
                is_learned: false,
            })
        })
    }

    fn follow(&mut self, sample: Sample) -> Tracked {
        if self.samples.len() >= MAX_SAMPLES {
            self.review(sample.sent);
        }
        // Where nothing is known yet, nothing can be concluded. The first calls then tell the most.
        if self.samples.len() >= MAX_SAMPLES {
            self.samples.remove(fastrand::usize(MAX_SAMPLES / 4..MAX_SAMPLES));
        }
        self.samples.push_back(sample);
        Tracked { workload: sample.workload, number: Some(sample.number) }
    }

    /// Notes a request that has found no permit, and returns it if it may go all the same.
    pub(crate) fn note_full(&mut self, workload: Workload, now: Instant) -> Option<Tracked> {
        let limited = self.limited.as_mut()?;
        if limited.exempt.contains(&workload.partition()) {
            return Some(Tracked { workload, number: None });
        }
        (limited.last_needed, limited.controller.is_needed) = (now, true);
        if (now - limited.last_admitted).as_secs_f64() > BLOCKED * self.usual.hold() {
            limited.last_admitted = now;
            limited.controller.unblock(&self.usual);
            self.samples.clear();
        }
        None
    }

    pub(crate) fn end_wait(
        &mut self,
        call: Tracked,
        ending: Ending,
        waited: Duration,
        now: Instant,
    ) {
        // The floor keeps the logarithms finite.
        let (workload, waited) = (call.workload, waited.as_secs_f64().max(1e-6));
        let Some(number) = call.number else { return self.check_exempt(workload, waited) };
        let Ok(index) = self.samples.binary_search_by_key(&number, |sample| sample.number) else {
            if ending == Ending::Answered
                && self.limited.is_none()
                && number < self.detector.cleared
            {
                self.usual.add(workload, waited);
            }
            return;
        };
        let is_late = |slowness: f64| slowness > 0.0;
        let sample = &mut self.samples[index];
        sample.ended = Some((ending, waited));
        if ending == Ending::Answered && !self.usual.knows(workload) {
            let controller = self.limited.as_ref().map(|limited| &limited.controller);
            let stretch = controller.map_or(1.0, |controller| controller.stretch(sample.in_flight));
            self.usual.add(workload, waited / stretch);
            sample.is_learned = true;
        } else if ending == Ending::Answered && sample.in_flight == 1.0 {
            sample.learn(&mut self.usual);
        } else if ending == Ending::Failed
            || ending != Ending::Answered
                && !self.usual.slowness(workload, waited).is_some_and(is_late)
        {
            self.samples.remove(index);
            return;
        }
        self.review(now);
    }

    /// Notes a call whose body has ended `rest` after its first output.
    pub(crate) fn end_body(&mut self, call: Tracked, rest: Duration) {
        if call.number.is_some() {
            self.usual.add_rest(call.workload, rest.as_secs_f64());
        }
    }

    fn review(&mut self, now: Instant) {
        let (samples, usual) = (&mut self.samples, &mut self.usual);
        let points: Vec<_>;
        let limited = match &mut self.limited {
            None => {
                let Some(capacity) = self.detector.review(samples, usual, now) else { return };
                points = points_of(samples, usual, now).collect();
                self.limited.insert(Limited {
                    controller: Controller::new(capacity, usual),
                    last_needed: now,
                    last_admitted: now,
                    exempt: HashSet::new(),
                })
            }
            Some(limited) => {
                points = points_of(samples, usual, now).collect();
                let Some(round) =
                    Round::of(&points, limited.controller.limit(), samples.len() >= MAX_SAMPLES)
                else {
                    return;
                };
                limited.controller.end_round(round, usual);
                limited
            }
        };
        let room = MAX_EXEMPT - limited.exempt.len();
        limited.exempt.extend(outside_the_queue(&points, usual).take(room));
        for mut sample in samples.drain(..) {
            if limited.controller.is_light(sample.in_flight) {
                sample.learn(usual);
            }
        }
    }

    fn check_exempt(&mut self, workload: Workload, waited: f64) {
        if let Some(limited) = &mut self.limited
            && self.usual.slowness(workload, waited).is_none_or(|slowness| slowness.exp() > 2.0)
        {
            limited.exempt.remove(&workload.partition());
        }
    }
}

/// The partitions whose answers all came in under half of the others' delay, at loads as high.
fn outside_the_queue(points: &[Point], usual: &Usual) -> impl Iterator<Item = Partition> + use<> {
    let answered = || points.iter().filter(|point| point.is_answered());
    let load = mean(answered().map(|point| point.load)).unwrap_or_default();
    let busy = || answered().filter(|point| point.load >= load - 0.05);
    let slowness = mean(busy().map(|point| point.slowness)).unwrap_or_default();
    let delay = slowness.exp_m1() * usual.hold();
    let mut quick = HashMap::<Partition, Option<u32>>::new();
    for point in busy() {
        let is_quick =
            point.slowness < slowness / 4.0 && point.sample.answered() < Some(delay / 2.0);
        let count = quick.entry(point.sample.workload.partition()).or_insert(Some(0));
        *count = count.filter(|_| is_quick).map(|count| count + 1);
    }
    quick.into_iter().filter(|&(_, count)| count >= Some(2)).map(|(partition, _)| partition)
}
