//! Watches an endpoint that has no limit, for evidence of a queue.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::{
    MAX_SAMPLES,
    fit::Fit,
    sample::{Point, Sample},
    usual::{Usual, WAITS},
};

/// A call is slow at about 1.2 times the usual.
const SLOW: f64 = 0.18;

/// A queue's slope is over this, and so far from chance that a healthy endpoint all but never shows it.
const QUEUE_SLOPE: f64 = 0.5;
const SIGNIFICANCE: f64 = 5.0;

/// Less will do once the slowness itself is beyond chance, and only its cause is in question.
const SIGNIFICANCE_IF_SLOW: f64 = 3.0;

/// The usual is not trusted to vary less than this.
const LEAST_VARIANCE: f64 = 0.01;

/// The loads that are compared differ by about 1.4 times.
const SPREAD: f64 = 0.33;

/// It takes this many calls to show anything.
const FEWEST: usize = 6;

/// What is left of the usual rate after each further call.
const DECAY: f64 = 0.98;

#[derive(Default)]
pub(super) struct Detector {
    /// The calls before this one were in no queue.
    pub(super) cleared: u64,
    last_cleared: Option<Instant>,
    /// The calls that came while there was no queue, and the seconds that they came in.
    arrivals: (f64, f64),
    /// Kept, so that a healthy call allocates nothing.
    points: Vec<Point>,
}

impl Detector {
    /// Takes quick calls into the usual. If the rest show a queue, returns the capacity.
    pub(super) fn review(
        &mut self,
        samples: &mut VecDeque<Sample>,
        usual: &mut Usual,
        now: Instant,
    ) -> Option<f64> {
        let mut points = std::mem::take(&mut self.points);
        points.extend(points_of(samples, usual, now));
        let capacity = self.judge(&mut points, samples, usual);
        points.clear();
        self.points = points;
        capacity
    }

    fn judge(
        &mut self,
        points: &mut Vec<Point>,
        samples: &mut VecDeque<Sample>,
        usual: &mut Usual,
    ) -> Option<f64> {
        if let Some(number) = end_of_quick_calls(mostly_ended(points, 0.8), usual) {
            self.clear(number, samples, usual);
            points.retain(|point| {
                samples.front().is_some_and(|first| point.sample.number >= first.number)
            });
        }
        if points.len() < FEWEST {
            return None;
        }
        let fit = Fit::of(points);
        // Timeouts cut the slowest calls short, which flattens the slope.
        let is_cut = points.iter().filter(|point| point.has_timed_out()).count() >= FEWEST;
        let least_slope = if is_cut { QUEUE_SLOPE / 2.0 } else { QUEUE_SLOPE };
        let needed =
            if is_clearly_slow(points, usual) { SIGNIFICANCE_IF_SLOW } else { SIGNIFICANCE };
        let is_queue = |fit: &Fit| fit.slope > least_slope && fit.significance() > needed;
        let capacity =
            fit.as_ref().filter(|fit| is_queue(fit)).and_then(|_| capacity(points, usual));
        let capacity = capacity.or_else(|| self.capacity_by_timeouts(points, usual));
        if capacity.is_none() {
            self.settle(points, fit, samples, usual);
        }
        capacity
    }

    /// Makes slow calls the usual once they are known to be no queue, and keeps the samples bounded.
    fn settle(
        &mut self,
        points: &[Point],
        fit: Option<Fit>,
        samples: &mut VecDeque<Sample>,
        usual: &mut Usual,
    ) {
        let ended = mostly_ended(points, 0.9);
        let is_flat = |fit: Fit| fit.slope + 2.0 * fit.error < QUEUE_SLOPE;
        let answered = ended.iter().filter(|point| point.is_answered()).count();
        if answered >= 2 * FEWEST
            && 5 * answered >= 4 * ended.len()
            && Fit::of(ended).is_some_and(is_flat)
        {
            self.clear(ended[ended.len() - 1].sample.number, samples, usual);
        } else if samples.len() >= MAX_SAMPLES {
            let middle = samples[MAX_SAMPLES / 2].number;
            let loads = || points.iter().map(|point| point.load);
            let rise = loads().fold(0.0, f64::max) - loads().take(FEWEST).fold(0.0, f64::max);
            let is_rising = |fit: Fit| fit.slope > QUEUE_SLOPE / 2.0 && fit.slope > 2.0 * fit.error;
            if rise > SPREAD * usual.first_share()
                || fit.is_some_and(is_rising)
                || 4 * answered < MAX_SAMPLES
            {
                // A queue that grows slowly shows only beside its beginning.
                let mut is_kept = false;
                samples.retain(|sample| {
                    is_kept = !is_kept;
                    is_kept || sample.number > middle
                });
            } else {
                self.clear(middle, samples, usual);
            }
        }
    }

    /// Takes the calls up to `number` into the usual.
    fn clear(&mut self, number: u64, samples: &mut VecDeque<Sample>, usual: &mut Usual) {
        for sample in samples.iter_mut().take_while(|sample| sample.number <= number) {
            sample.learn(usual);
            if sample.number >= self.cleared {
                let (calls, seconds) = self.arrivals;
                if let Some(last) = self.last_cleared.replace(sample.sent) {
                    self.arrivals = (
                        calls * DECAY + (sample.number + 1 - self.cleared) as f64,
                        seconds * DECAY + (sample.sent - last).as_secs_f64(),
                    );
                }
                self.cleared = sample.number + 1;
            }
        }
        // The quick calls at the head of a burst stay, since the rest of it may all be equally slow.
        let next = samples.iter().find(|sample| sample.number > number).map(|sample| sample.sent);
        let moment = Duration::from_secs_f64(usual.hold() / 16.0);
        let is_old = |sample: &Sample| {
            sample.number <= number && next.is_none_or(|next| next - sample.sent > moment)
        };
        let old = samples.partition_point(is_old);
        let cleared = samples.partition_point(|sample| sample.number <= number);
        samples.drain(..old.max(cleared.saturating_sub(MAX_SAMPLES / 4)));
    }

    /// A spike can be so steep that no call is answered. A hang looks the same, but for the spike.
    fn capacity_by_timeouts(&self, points: &[Point], usual: &Usual) -> Option<f64> {
        let first = points.iter().position(Point::has_timed_out)?;
        let last = points.iter().rposition(Point::has_timed_out)?;
        let timeouts = points.iter().filter(|point| point.has_timed_out()).count();
        let (earliest, latest) = (points[first].sample, points[last].sample);
        let rate = Some(self.arrivals.0 / self.arrivals.1).filter(|rate| rate.is_finite())?;
        let expected = rate * (latest.sent - earliest.sent).as_secs_f64();
        let excess = (latest.number - earliest.number) as f64 - expected;
        let is_spike = excess > (expected / 2.0).max(SIGNIFICANCE * (expected + 1.0).sqrt());
        (timeouts >= FEWEST && 2 * timeouts > last - first && is_spike).then(|| rate * usual.hold())
    }
}

pub(super) fn points_of(
    samples: &VecDeque<Sample>,
    usual: &mut Usual,
    now: Instant,
) -> impl Iterator<Item = Point> {
    samples.iter().filter_map(move |sample| sample.point(usual, now))
}

/// The longest run from the first call in which this share of the waits have ended. The quick
/// calls end first, so any longer run would look too quick.
pub(super) fn mostly_ended(points: &[Point], share: f64) -> &[Point] {
    let (mut ended, mut length) = (0.0, 0);
    for (index, _) in points.iter().enumerate().filter(|(_, point)| point.sample.ended.is_some()) {
        ended += 1.0;
        if ended >= share * (index + 1) as f64 {
            length = index + 1;
        }
    }
    &points[..length]
}

/// The number of the last call of the run from the first that is quickest on the whole.
fn end_of_quick_calls(points: &[Point], usual: &Usual) -> Option<u64> {
    let (mut sum, mut least, mut end) = (0.0, 0.0, None);
    for point in points {
        let excess = point.slowness - SLOW * usual.first_share();
        sum += if point.is_answered() { excess } else { excess.max(0.0) };
        if sum < least {
            (least, end) = (sum, Some(point.sample.number));
        }
    }
    end
}

fn is_clearly_slow(points: &[Point], usual: &Usual) -> bool {
    let (mut count, mut sum, mut variance) = (0.0, 0.0, 0.0);
    for point in points.iter().filter(|point| point.is_answered()) {
        if let Some(own) = usual.variance(point.sample.workload) {
            (count, sum, variance) = (
                count + 1.0,
                sum + point.slowness,
                variance + own.max(LEAST_VARIANCE * usual.first_share().powi(2)),
            );
        }
    }
    // The usual is itself taken from a few calls.
    sum > SIGNIFICANCE * (variance * (1.0 + 2.0 * count / WAITS as f64)).sqrt()
}

/// The median over the slow calls, if they were sent at loads that differ enough.
fn capacity(points: &[Point], usual: &Usual) -> Option<f64> {
    let answered = || points.iter().filter(|point| point.is_answered());
    let least = answered().map(|point| point.load).reduce(f64::min)?;
    let (slow, spread) = (SLOW * usual.first_share(), SPREAD * usual.first_share());
    let slow = answered().filter(|point| point.slowness > slow && point.load > least + spread);
    let mut capacities: Vec<_> = slow.map(Point::capacity).collect();
    capacities.sort_by(f64::total_cmp);
    capacities.get(capacities.len() / 2).copied()
}
