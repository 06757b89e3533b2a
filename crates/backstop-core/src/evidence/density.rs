//! Tells bad calls that crowd together from those that are scattered.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::trouble::Symptom;

const MAX_MARKS: usize = 64;

/// Five bad calls in a row reach this, and each other call between them takes off its `discount`.
const THRESHOLD: f64 = 5.0;

/// With this discount, an endpoint that fails under a tenth of its calls stays clear.
pub(super) const DISCOUNT: f64 = 0.1;

/// A call that is lost cannot be sent again, so a fiftieth of them is already too many.
pub(super) const LOST_DISCOUNT: f64 = 0.02;

/// An overdue call is often lost, but not always.
pub(super) const OVERDUE_DISCOUNT: f64 = 0.05;

/// A bad call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    /// Its place among the calls that are compared, and among its partition's.
    pub(super) number: u64,
    pub(super) number_in_partition: u64,
    pub(super) sent: Instant,
    pub(super) discount: f64,
    /// The bit of its workload.
    pub(super) workload: u64,
}

/// One density for each symptom.
#[derive(Debug, Default)]
pub(super) struct Densities([Density; 2]);

impl Densities {
    /// Adds or replaces a mark, and returns those that crowd around it if they are too many.
    pub(super) fn add(&mut self, symptom: Symptom, mark: Mark) -> Option<Vec<Mark>> {
        self.0[symptom as usize].add(mark)
    }
}

/// A cumulative sum over calls in the order in which they were sent. Only the bad ones are kept, so
/// a call that is still under way counts as good, however long answers take.
#[derive(Debug, Default)]
struct Density(VecDeque<Mark>);

impl Density {
    fn add(&mut self, mark: Mark) -> Option<Vec<Mark>> {
        self.0.retain(|known| known.number != mark.number);
        if self.0.len() == MAX_MARKS {
            self.0.pop_front();
        }
        self.0.push_back(mark);
        let mut marks = Vec::from(self.0.clone());
        marks.sort_unstable_by_key(|mark| mark.number);
        let (mut sum, mut start) = (1.0, 0);
        for at in 1..marks.len() {
            let between = marks[at].number - marks[at - 1].number - 1;
            sum -= between as f64 * marks[at].discount;
            if sum <= 0.0 {
                (sum, start) = (0.0, at);
            }
            sum += 1.0 - (marks[at].discount - DISCOUNT).clamp(0.0, 1.0);
            if sum >= THRESHOLD {
                return Some(marks.drain(start..=at).collect());
            }
        }
        None
    }
}
