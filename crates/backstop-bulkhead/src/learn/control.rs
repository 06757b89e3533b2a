//! Keeps the limit of an endpoint that has shown a queue a little above its capacity.
//!
//! It goes by rounds of calls. Each round corrects the capacity by how slow its calls were. Every
//! third is let run a little higher, which shows whether a lower limit is costing any throughput.

use super::{
    detect::mostly_ended,
    sample::{Point, mean},
    usual::Usual,
};

/// The limit lets the wait for first output grow by this share.
const HEADROOM: f64 = 0.5;

/// A round ends once its mean slowness is known to within about this.
const PRECISION: f64 = 0.15;
const FEWEST: usize = 4;
const MOST: usize = 24;

const PROBE: f64 = 1.3;
const PROBE_EVERY: u32 = 3;

/// Under this slope, more calls at once would get more done.
const FULL_SLOPE: f64 = 0.8;

/// No one comparison of two rounds is taken to give the slope better than this.
const LEAST_SLOPE_ERROR: f64 = 0.25;

/// What is left of earlier comparisons after each further one.
const DECAY: f64 = 0.9;

pub(super) struct Controller {
    capacity: f64,
    limit: usize,
    rounds: u32,
    /// The rounds in a row that have filled the limit and shown no queue.
    quick_rounds: u32,
    /// The slowness that has been shown not to be a queue.
    excused: f64,
    last: Option<Round>,
    slopes: Slopes,
    /// Whether a request has found no permit during this round.
    pub(super) is_needed: bool,
}

/// The means over one round of calls.
#[derive(Clone, Copy)]
pub(super) struct Round {
    load: f64,
    slowness: f64,
    variance: f64,
    is_answered: bool,
    /// Whether over a quarter of its calls have timed out.
    is_cut: bool,
}

/// The slope of slowness against load, from rounds whose loads differed.
#[derive(Default)]
struct Slopes {
    weight: f64,
    sum: f64,
    gentle_in_a_row: u32,
    /// The load from which the limit was lowered, to no avail.
    highest_load: f64,
}

impl Round {
    /// `None` until enough of the calls have ended, which is at least one for each permit.
    pub(super) fn of(points: &[Point], limit: usize, must_end: bool) -> Option<Self> {
        let points = if must_end { points } else { mostly_ended(points, 0.75) };
        let answered =
            || points.iter().filter(|point| point.is_answered()).map(|point| point.slowness);
        let is_answered = 2 * answered().count() >= points.len();
        // A few calls that hang are no queue, so none counts as slower than the slowest answer.
        let (least, most) = match mean(answered()).filter(|_| is_answered) {
            Some(usual) => (usual, answered().fold(usual, f64::max)),
            None => (0.0, f64::INFINITY),
        };
        let each = || {
            points.iter().map(|point| match point.is_answered() {
                true => point.slowness,
                false => point.slowness.clamp(least, most),
            })
        };
        let slowness = mean(each())?;
        let variance = mean(each().map(|each| (each - slowness).powi(2)))? / points.len() as f64;
        let is_known = points.len() >= MOST
            || points.len() >= limit.max(FEWEST) && variance < PRECISION.powi(2);
        let is_cut = 4 * points.iter().filter(|point| point.has_timed_out()).count() > points.len();
        let load = mean(points.iter().map(|point| point.load))?;
        (is_known || must_end).then_some(Self { load, slowness, variance, is_answered, is_cut })
    }
}

impl Controller {
    pub(super) fn new(capacity: f64, usual: &Usual) -> Self {
        let mut controller = Self {
            capacity,
            limit: 0,
            rounds: 0,
            quick_rounds: 0,
            excused: 0.0,
            last: None,
            slopes: Slopes::default(),
            is_needed: false,
        };
        controller.set_limit(1.0, usual);
        controller
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    /// Whether a call that was sent with this many under way was well clear of any queue.
    pub(super) fn is_light(&self, in_flight: f64) -> bool {
        in_flight <= (0.8 * self.capacity).max(1.0)
    }

    /// How many times slower than usual a call is taken to be at this load.
    pub(super) fn stretch(&self, in_flight: f64) -> f64 {
        (in_flight / self.capacity).max(1.0)
    }

    pub(super) fn end_round(&mut self, round: Round, usual: &Usual) {
        let (in_flight, is_needed) = (round.load.exp(), std::mem::take(&mut self.is_needed));
        if self.is_light(in_flight) {
            // These calls have become the usual.
            (self.excused, self.last, self.quick_rounds) = (0.0, None, 0);
            return self.set_limit(1.0, usual);
        }
        self.compare(round);
        if round.slowness + 2.0 * round.variance.sqrt() + PRECISION < self.excused {
            self.excused = self.excused.midpoint(round.slowness);
        }
        let stretch = (round.slowness - self.excused).exp();
        if round.is_cut && round.slowness > 0.0 {
            // How slow they would have been is not known.
            self.capacity = self.capacity.min(in_flight) / 2.0;
            (self.excused, self.quick_rounds) = (0.0, 0);
        } else if stretch - 1.0 < (headroom(usual) + 1.0 / self.capacity) / 3.0 {
            let growth = (1.0 + 0.25 * f64::from(self.quick_rounds)).min(2.0);
            self.capacity = self.capacity.max(in_flight / stretch.max(1.0) * growth);
            self.quick_rounds = if is_needed { self.quick_rounds + 1 } else { 0 };
        } else {
            let estimate = (in_flight / stretch).max(self.capacity / 4.0);
            (self.capacity, self.quick_rounds) = ((self.capacity * estimate).sqrt(), 0);
        }
        self.rounds = self.rounds.wrapping_add(1);
        let probes = is_needed && self.rounds.is_multiple_of(PROBE_EVERY);
        self.set_limit(if probes { PROBE } else { 1.0 }, usual);
    }

    /// Excuses slowness that does not go away with the load.
    fn compare(&mut self, round: Round) {
        // The server may still be at work on calls that have timed out, and their load is not seen.
        if !round.is_answered || round.is_cut {
            (self.last, self.slopes) = (None, Slopes::default());
            return;
        }
        let Some(last) = self.last.replace(round) else { return };
        let change = round.load - last.load;
        if change.abs() < PROBE.ln() / 2.0 {
            return;
        }
        let slope = (round.slowness - last.slowness) / change;
        let variance = (round.variance + last.variance) / (change * change);
        let slopes = &mut self.slopes;
        let weight = 1.0 / variance.max(LEAST_SLOPE_ERROR * LEAST_SLOPE_ERROR);
        (slopes.weight, slopes.sum) =
            (slopes.weight * DECAY + weight, slopes.sum * DECAY + weight * slope);
        (slopes.gentle_in_a_row, slopes.highest_load) = match slope < FULL_SLOPE {
            true => (slopes.gentle_in_a_row + 1, slopes.highest_load.max(last.load)),
            false => (0, 0.0),
        };
        let mean_slope = slopes.sum / slopes.weight;
        let is_gentle = mean_slope + 2.0 / slopes.weight.sqrt() < FULL_SLOPE;
        if slopes.gentle_in_a_row >= 2 && is_gentle {
            self.excused = self.excused.max(round.slowness.min(last.slowness));
            self.capacity = self.capacity.max(slopes.highest_load.exp() / PROBE);
            slopes.gentle_in_a_row = 0;
        } else if mean_slope > FULL_SLOPE.midpoint(1.0) && self.excused > 0.0 {
            self.excused *= DECAY;
        }
    }

    /// Makes room when every permit is held by a call that may never end.
    pub(super) fn unblock(&mut self, usual: &Usual) {
        self.capacity = self.limit as f64;
        self.last = None;
        self.set_limit(1.0, usual);
    }

    fn set_limit(&mut self, probe: f64, usual: &Usual) {
        self.capacity = self.capacity.max(1.0);
        let limit = (self.capacity * (1.0 + headroom(usual)) + 1.0).floor();
        self.limit = (limit * probe).ceil() as usize;
    }
}

fn headroom(usual: &Usual) -> f64 {
    HEADROOM * usual.first_share()
}
