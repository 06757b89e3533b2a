//! How slowness grows with load: a straight line through their logarithms.

use backstop_core::evidence::Workload;

use super::sample::Point;

/// Calls that seem more alike than this are not trusted to be.
const LEAST_NOISE: f64 = 0.03;

/// A slope near 1 is a queue, and one near 0 is a server whose pace has nothing to do with its load.
pub(super) struct Fit {
    pub(super) slope: f64,
    /// The standard error of the slope.
    pub(super) error: f64,
    /// The points, less one for each workload and one for the slope.
    freedom: f64,
    /// Each workload has a line of its own, so a batch of another kind of call shows no slope.
    centres: Vec<Centre>,
}

struct Centre {
    workload: Workload,
    count: f64,
    load: f64,
    slowness: f64,
}

impl Fit {
    /// Fits the calls that have been answered, and those that are already slower than that predicts.
    pub(super) fn of(points: &[Point]) -> Option<Self> {
        let first = Self::through(points.iter().filter(|point| point.is_answered()))?;
        let is_late = |point: &Point| first.predict(point).is_some_and(|it| it < point.slowness);
        // One that has timed out was cut short, and so would flatten the line.
        let is_used =
            |point: &&Point| point.is_answered() || point.sample.ended.is_none() && is_late(point);
        Self::through(points.iter().filter(is_used))
    }

    fn through<'a>(points: impl Iterator<Item = &'a Point> + Clone) -> Option<Self> {
        let mut centres = Vec::<Centre>::new();
        for &Point { sample, load, slowness } in points.clone() {
            match centres.iter_mut().find(|centre| centre.workload == sample.workload) {
                Some(centre) => {
                    centre.count += 1.0;
                    centre.load += (load - centre.load) / centre.count;
                    centre.slowness += (slowness - centre.slowness) / centre.count;
                }
                None => {
                    centres.push(Centre { workload: sample.workload, count: 1.0, load, slowness })
                }
            }
        }
        let (mut xx, mut xy, mut yy, mut freedom) = (0.0, 0.0, 0.0, -1.0 - centres.len() as f64);
        for point in points {
            let centre = centres.iter().find(|centre| centre.workload == point.sample.workload)?;
            let (x, y) = (point.load - centre.load, point.slowness - centre.slowness);
            (xx, xy, yy, freedom) = (xx + x * x, xy + x * y, yy + y * y, freedom + 1.0);
        }
        (freedom >= 2.0 && xx > 1e-6).then(|| {
            let variance = ((yy - xy * xy / xx) / freedom).max(LEAST_NOISE * LEAST_NOISE);
            Self { slope: xy / xx, error: (variance / xx).sqrt(), freedom, centres }
        })
    }

    fn predict(&self, point: &Point) -> Option<f64> {
        let centre = self.centres.iter().find(|centre| centre.workload == point.sample.workload)?;
        Some(centre.slowness + self.slope.max(0.0) * (point.load - centre.load))
    }

    /// How far the slope is from being chance, as a number of standard deviations.
    pub(super) fn significance(&self) -> f64 {
        let ratio = self.slope.max(0.0) / self.error;
        (self.freedom * (ratio * ratio / self.freedom).ln_1p()).sqrt()
    }
}
