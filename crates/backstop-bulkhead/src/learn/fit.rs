//! How slowness grows with load: a straight line through their logarithms.
//!
//! The slow calls are the last to be answered, so a line through the answers alone would be too
//! flat. The others count as being at least as slow as they are now, as in a Tobit regression.

use super::sample::Point;

/// Calls that seem more alike than this are not trusted to be.
const LEAST_NOISE: f64 = 0.03;

/// How often the unanswered calls are weighed again, against the line so far.
const PASSES: usize = 5;

/// A slope near 1 is a queue, and one near 0 is a server whose pace has nothing to do with its load.
pub(super) struct Fit {
    pub(super) slope: f64,
    /// The standard error of the slope.
    pub(super) error: f64,
    /// The answers, less one for each workload and one for the slope.
    freedom: f64,
}

/// A point as the line is drawn through it.
#[derive(Clone, Copy, Default)]
struct Weighted {
    load: f64,
    slowness: f64,
    weight: f64,
}

impl Fit {
    /// Each workload has a line of its own, so a batch of another kind of call shows no slope.
    pub(super) fn of(points: &[Point]) -> Option<Self> {
        let mut workloads = Vec::new();
        for point in points.iter().filter(|point| point.is_answered()) {
            if !workloads.contains(&point.sample.workload) {
                workloads.push(point.sample.workload);
            }
        }
        let line_of =
            |point: &Point| workloads.iter().position(|&each| each == point.sample.workload);
        let mut rows: Vec<_> = points
            .iter()
            .filter_map(|point| {
                let weight = f64::from(point.is_answered());
                Some((
                    point,
                    line_of(point)?,
                    Weighted { load: point.load, slowness: point.slowness, weight },
                ))
            })
            .collect();
        let freedom =
            rows.iter().map(|(.., at)| at.weight).sum::<f64>() - workloads.len() as f64 - 1.0;
        if freedom < 3.0 {
            return None;
        }
        let mut fit = None;
        for _ in 0..PASSES {
            let mut centres = vec![Weighted::default(); workloads.len()];
            rows.iter().for_each(|&(_, line, at)| centres[line].add(at));
            let (mut xx, mut xy) = (0.0, 0.0);
            for &(_, line, at) in &rows {
                let x = at.load - centres[line].load;
                xx += at.weight * x * x;
                xy += at.weight * x * (at.slowness - centres[line].slowness);
            }
            let slope = Some(xy / xx).filter(|_| xx > 1e-6)?;
            let predict = |line: usize, load: f64| {
                centres[line].slowness + slope * (load - centres[line].load)
            };
            let squares = rows.iter().map(|&(point, line, _)| {
                let residual = point.slowness - predict(line, point.load);
                if point.is_answered() { residual.powi(2) } else { residual.max(0.0).powi(2) }
            });
            let noise = (squares.sum::<f64>() / freedom).sqrt().max(LEAST_NOISE);
            fit = Some(Self { slope, error: noise / xx.sqrt(), freedom });
            for (point, line, at) in rows.iter_mut().filter(|(point, ..)| !point.is_answered()) {
                *at = Weighted::at_least(point, predict(*line, point.load), noise);
            }
        }
        fit
    }

    /// How far the slope is from being chance, as a number of standard deviations.
    pub(super) fn significance(&self) -> f64 {
        let ratio = self.slope.max(0.0) / self.error;
        (self.freedom * (ratio * ratio / self.freedom).ln_1p()).sqrt()
    }
}

impl Weighted {
    /// What stands in for an unanswered call. One that is well short of the prediction weighs
    /// nothing, and one that is well past it counts as if it had just been answered.
    fn at_least(point: &Point, predicted: f64, noise: f64) -> Self {
        let z = ((point.slowness - predicted) / noise).max(-6.0);
        // The inverse Mills ratio of the normal distribution, to within a few hundredths.
        let mills = match z < 0.0 {
            true => 0.8 * (z * (1.0 - z) / 2.0).exp(),
            false => z.midpoint((z * z + 2.56).sqrt()),
        };
        let weight = if z < 0.0 { mills * (mills - z) } else { (z * z + 1.8) / (z * z + 2.8) };
        Self { load: point.load, slowness: predicted + noise * mills / weight, weight }
    }

    /// Makes this the mean of what it was and `other`.
    fn add(&mut self, other: Self) {
        self.weight += other.weight;
        if self.weight > 0.0 {
            self.load += (other.load - self.load) * other.weight / self.weight;
            self.slowness += (other.slowness - self.slowness) * other.weight / self.weight;
        }
    }
}
