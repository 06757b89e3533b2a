//! Under least-loaded balancing, tells which members are in too poor a state for their keys.
//!
//! A warm cache is worth some waiting, so only a wide gap counts.

use crate::balance::{LoadEstimate, LoadState};

/// How many times the others' cost makes a member [`Strain::Lagging`], and [`Strain::Swamped`].
const LAGGING: f64 = 2.0;
const SWAMPED: f64 = 4.0;

/// Added to the calls in flight of a member of mean weight, so that a few by chance are no gap.
const CHANCE_CALLS: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strain {
    Normal,
    /// It keeps its keys, and gets no new ones.
    Lagging,
    /// Its keys go elsewhere while this lasts.
    Swamped,
}

/// Compares each member of a group with the others.
#[derive(Debug, Default)]
pub(super) struct Strains {
    /// Both are empty under any other balance.
    each: Vec<Strain>,
    readings: Vec<(LoadState, f64)>,
}

impl Strains {
    pub(super) fn of(&self, place: usize) -> Strain {
        self.each.get(place).copied().unwrap_or(Strain::Normal)
    }

    pub(super) fn measure<'a>(&mut self, loads: impl Iterator<Item = &'a LoadEstimate> + Clone) {
        self.readings.clear();
        self.readings.extend(loads.clone().map(|load| (load.state(), load.weight)));
        let count = self.readings.len() as f64;
        let mean_weight = self.readings.iter().map(|(_, weight)| weight).sum::<f64>() / count;
        // One that has yet to answer is taken to be as quick as any.
        let quickest = self.readings.iter().filter_map(|(state, _)| state.latency).reduce(f64::min);
        let cost = |&(state, weight): &(LoadState, f64)| {
            let calls = f64::from(state.in_flight) / weight + CHANCE_CALLS / mean_weight;
            state.latency_or(quickest.unwrap_or_default()) * calls
        };
        let total: f64 = self.readings.iter().map(cost).sum();
        self.each.clear();
        for (reading, load) in self.readings.iter().zip(loads) {
            let others = (total - cost(reading)) / (count - 1.0);
            let strain = if reading.0.is_benched() || cost(reading) > SWAMPED * others {
                Strain::Swamped
            } else if cost(reading) > LAGGING * others {
                Strain::Lagging
            } else {
                Strain::Normal
            };
            if strain != Strain::Normal {
                load.pass_over();
            }
            self.each.push(strain);
        }
    }
}
